//! `oshcc`, `oshc++` and `oshfort`: the user's compiler, with the flags that find symheap.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::{Arg, ArgAction};

use crate::error::Error;
use crate::program;
use crate::stdout::print;

/// Each wrapper adds a character to this variable, to notice a "compiler" that is a wrapper again.
const NESTED: &str = "SYMHEAP_INSIDE_WRAPPER";

/// Options with which the compiler stops before linking, or links only objects into one (`-r`).
const NO_LINK: &[&str] = &["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only", "--compile", "-r"];

/// Options that link libc into the program.
const STATIC: &[&str] = &["-static", "--static", "-static-pie", "--static-pie"];

/// The endings of inputs that are precompiled, and never linked.
const HEADERS: &[&str] = &[".h", ".hh", ".hpp", ".hxx"];

/// The options with which nvcc stops before linking. Each takes one hyphen or two.
const NVCC_NO_LINK: &[&str] =
    &["dc", "dw", "device-c", "device-w", "ptx", "cubin", "fatbin", "cuda", "lib", "preprocess"];

/// Options whose value is the next word, which is therefore neither an input nor an option.
#[rustfmt::skip]
const TAKES_VALUE: &[&str] = &[
    "-o", "-I", "-L", "-D", "-U", "-MF", "-MT", "-MQ", "-include", "-isystem", "-ccbin", "-J",
    "-Xlinker", "-Xcompiler", "-Xpreprocessor", "-Xassembler", "-Xclang", "-Xptxas",
];

/// How the options start that change the size of Fortran's default types, in GNU's, LLVM's, Intel's
/// and NVIDIA's compilers.
#[rustfmt::skip]
const RESIZING: &[&str] = &[
    "-fdefault-integer-", "-fdefault-real-", "-finteger-4-", "-freal-4-", "-freal-8-",
    "-i2", "-i8", "-r8", "-r16", "-autodouble", "-integer-size", "-real-size", "-Mr8",
];

/// What differs between the wrappers.
pub struct Language {
    wrapper: &'static str,
    /// The environment variables that name the compiler: ours, Open MPI's, and Sandia's two. The
    /// first that is not blank counts.
    settings: [&'static str; 4],
    default: &'static str,
    /// The include folders, relative to the install tree.
    headers: &'static [&'static str],
}

impl Language {
    pub const C: Self = Self {
        wrapper: "oshcc",
        settings: ["SYMHEAP_CC", "OSHMEM_CC", "SHMEM_CC", "SMA_CC"],
        default: "cc",
        headers: &["include"],
    };
    pub const CXX: Self = Self {
        wrapper: "oshc++",
        settings: ["SYMHEAP_CXX", "OSHMEM_CXX", "SHMEM_CXX", "SMA_CXX"],
        default: "c++",
        headers: &["include", "include/symheap/compat"],
    };
    pub const FORTRAN: Self = Self {
        wrapper: "oshfort",
        settings: ["SYMHEAP_FC", "OSHMEM_FC", "SHMEM_FC", "SMA_FC"],
        default: "gfortran",
        headers: &["include"],
    };

    /// Describes the wrapper for its man page. clap does not parse the wrapper's arguments, since
    /// most are the compiler's.
    pub fn command(&self) -> clap::Command {
        let Self { wrapper, settings, default, .. } = *self;
        let settings = settings.join(", ");
        let flag = |name, help| Arg::new(name).long(name).help(help).action(ArgAction::SetTrue);
        clap::Command::new(wrapper)
            .about("Compile and link OpenSHMEM programs")
            .long_about(format!(
                "Runs `{default}` with symheap's include folder. When it links, it adds \
                 libsymheap.so and an rpath, so the program needs no LD_LIBRARY_PATH. The first \
                 of these that is set names another compiler: {settings}."
            ))
            .disable_help_flag(true)
            .arg(flag("showme", "Print the command instead of running it (also -show)"))
            .arg(flag("showme:compile", "Print the flags that compiling needs"))
            .arg(flag("showme:link", "Print the flags that linking needs (also -showlibs)"))
            .arg(flag("showme:incdirs", "Print the folders of the headers"))
            .arg(flag("showme:libdirs", "Print the folder of the library"))
            .arg(flag("showme:libs", "Print the names of the libraries"))
            .arg(flag("showme:command", "Print the compiler"))
            .arg(flag("showme:version", "Print symheap's version"))
            .arg(flag("showme:help", "Print these options"))
            .arg(Arg::new("ARGUMENT").num_args(1..).help("The compiler's options and files"))
    }

    /// The variable that names the compiler, and its value.
    fn setting(&self) -> (&str, OsString) {
        let set = self.settings.iter().filter_map(|name| Some((*name, std::env::var_os(name)?)));
        let mut named = set.filter(|(_, value)| !value.as_bytes().trim_ascii().is_empty());
        named.next().unwrap_or((self.settings[0], OsString::new()))
    }

    /// The compiler and its leading arguments. Never empty.
    fn compiler(&self) -> Result<Vec<OsString>, Error> {
        let Self { wrapper, default, .. } = self;
        let (setting, value) = self.setting();
        let text = value.as_bytes().trim_ascii();
        let whole = OsStr::from_bytes(text);
        // The path of a compiler needs no quotes, even with spaces in it.
        if Path::new(whole).is_file() {
            return Ok(vec![whole.into()]);
        }
        match shlex::bytes::split(text) {
            Some(words) if words.is_empty() => Ok(vec![default.into()]),
            Some(words) => Ok(words.into_iter().map(OsString::from_vec).collect()),
            None => Err(Error::usage(format!(
                "{wrapper}: {setting}={value:?} has an unfinished quotation; close it"
            ))),
        }
    }
}

/// Replaces this process by the compiler, unless it is only asked to show the command.
pub fn run(language: &Language) -> Result<u8, Error> {
    let Language { wrapper, default, headers, .. } = language;
    let (setting, _) = language.setting();
    let (queries, args): (Vec<_>, Vec<_>) =
        std::env::args_os().skip(1).partition(|arg| query(arg).is_some());

    let mut command = language.compiler()?;
    // With SYMHEAP_CC=oshcc, or a `cc` that leads here, the outer wrapper has added the flags.
    let depth = std::env::var_os(NESTED).unwrap_or_default();
    if depth.len() > 1 {
        return Err(Error::new(format!(
            "{wrapper}: the compiler `{default}` leads back to {wrapper}; set {setting} to a real compiler"
        )));
    }
    if depth.is_empty() {
        let prefix = program::own_tree(wrapper, "include/shmem.h")?;
        let flags = Flags::new(&prefix, headers, &command, &args);
        let shown = queries.first().and_then(|arg| query(arg));
        match shown {
            Some(":compile") => return show(&flags.compile),
            Some(":link") => return show(&flags.link),
            Some(":incdirs") => return show(&values("-I", &flags.compile)),
            Some(":libdirs") => return show(&values("-L", &flags.link)),
            Some(":libs") => return show(&values("-l", &flags.link)),
            Some(":command") => return show(&command),
            Some(":version") => {
                return show(&["symheap", env!("CARGO_PKG_VERSION")].map(Into::into));
            }
            Some(":help") => return print(language.command().render_help().to_string().as_bytes()),
            Some("") | None => {}
            Some(part) => {
                return Err(Error::usage(format!(
                    "{wrapper}: --showme{part} is not known; --showme:help lists its forms"
                )));
            }
        }
        if let Some(option) = command.iter().chain(&args).find(|word| resizes_defaults(word)) {
            eprintln!(
                "symheap: {wrapper}: warning: {} resizes Fortran's default types, but not the \
                 library's, so SHMEM_INTEGER_PUT, SHMEM_REAL_GET and the like move the wrong \
                 number of bytes; call routines with a size in their names, such as SHMEM_PUT64 \
                 and SHMEM_INT8_SWAP, and declare SHMEM_MY_PE, SHMEM_N_PES, SHMEM_TEST_LOCK and \
                 output arguments INTEGER*4",
                option.display()
            );
        }
        let link = links(&args) || (shown.is_some() && args.is_empty());
        let unprefixed = links(&args) && !command.iter().chain(&args).any(|w| bars_unprefixed(w));
        // symheap's flags come last, so that the user's folders are searched first, and the library
        // follows the objects that need it.
        command.extend(args);
        command.extend(flags.compile);
        command.extend(unprefixed.then(|| "-lsymheap_nonshared".into()));
        command.extend(flags.link.into_iter().filter(|_| link));
        if shown.is_some() {
            return show(&command);
        }
    } else {
        command = std::iter::once(default.into()).chain(args).collect();
    }

    let error = Command::new(&command[0]).args(&command[1..]).env(NESTED, join(&depth, "+")).exec();
    let why = match error.kind() {
        io::ErrorKind::NotFound => "not found".to_owned(),
        _ => error.to_string(),
    };
    Err(Error {
        status: program::failure_status(&error),
        message: format!(
            "{wrapper}: cannot run the compiler {:?}: {why}; install it, or set {setting} to another",
            command[0]
        ),
    })
}

/// If `arg` is a form of `--showme`, the part that it asks for, or "" for the whole command.
fn query(arg: &OsStr) -> Option<&str> {
    match arg.to_str()? {
        "-show" => Some(""),
        "-showlibs" => Some(":link"),
        text => text.strip_prefix("--showme").or_else(|| text.strip_prefix("-showme")),
    }
}

/// What follows `option` in those of the flags that start with it.
fn values(option: &str, flags: &[OsString]) -> Vec<OsString> {
    let values = flags.iter().filter_map(|flag| flag.as_bytes().strip_prefix(option.as_bytes()));
    values.map(|value| OsStr::from_bytes(value).into()).collect()
}

fn show(words: &[OsString]) -> Result<u8, Error> {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"+,-./:=@_".contains(byte);
    // A word is quoted only if it must be, since `$(oshcc --showme:link)` does not remove quotes.
    let words = words.iter().map(|word| match word.as_bytes() {
        word if !word.is_empty() && word.iter().all(plain) => word.into(),
        word => shlex::bytes::try_quote(word).expect("an argument holds no NUL"),
    });
    print(&[words.collect::<Vec<_>>().join(&b' '), vec![b'\n']].concat())
}

/// The real path of the compiler `name`, if the command runs it (perhaps behind ccache).
fn find(name: &str, command: &[OsString]) -> Option<PathBuf> {
    let word = command.iter().find(|word| Path::new(word).ends_with(name))?;
    let found = program::candidates(word).first().and_then(|path| path.canonicalize().ok());
    Some(found.unwrap_or_else(|| word.into()))
}

/// The `lib` beside a compiler's `bin`, if it holds `library`.
fn runtime(compiler: &Path, library: &str) -> Option<PathBuf> {
    Some(compiler.ancestors().nth(2)?.join("lib")).filter(|folder| folder.join(library).exists())
}

/// Whether the compiler will link: it has an input, and nothing stops it earlier.
fn links(args: &[OsString]) -> bool {
    let mut has_input = false;
    let mut language = Cow::from("none");
    let mut args = args.iter().map(|arg| arg.to_string_lossy());
    while let Some(arg) = args.next() {
        let option = arg.starts_with('-') && arg != "-";
        if NO_LINK.contains(&&*arg) || option && NVCC_NO_LINK.contains(&arg.trim_start_matches('-'))
        {
            return false;
        }
        if arg == "-x" {
            language = args.next().unwrap_or_default();
        } else if TAKES_VALUE.contains(&&*arg) {
            args.next();
        }
        let is_header = match &*language {
            "none" => HEADERS.iter().any(|ending| arg.ends_with(ending)),
            named => named.ends_with("-header"),
        };
        has_input |= !option && !is_header || arg.starts_with("-l");
    }
    has_input
}

/// Whether the word rules out the archive of `my_pe` and its kin. A shared library's `my_pe` may be
/// another module's variable, and a response file may hold `-shared`.
fn bars_unprefixed(word: &OsStr) -> bool {
    let barring = ["-shared", "--shared", "-Bshareable", "-DSYMHEAP_UNPREFIXED=0"];
    word.to_string_lossy().split(',').any(|part| barring.contains(&part) || part.starts_with('@'))
}

fn resizes_defaults(word: &OsStr) -> bool {
    RESIZING.iter().any(|start| word.as_bytes().starts_with(start.as_bytes()))
}

struct Flags {
    compile: Vec<OsString>,
    link: Vec<OsString>,
}

impl Flags {
    fn new(prefix: &Path, headers: &[&str], command: &[OsString], args: &[OsString]) -> Self {
        let lib = prefix.join("lib");
        let mut compile =
            Vec::from_iter(headers.iter().map(|folder| join("-I", prefix.join(folder))));
        let mut link = vec![join("-L", &lib)];
        // -Xlinker rather than -Wl, which splits a path at commas and which nvcc lacks.
        let rpath = ["-Xlinker", "-rpath", "-Xlinker"].map(OsString::from);
        let nvcc = find("nvcc", command);
        // `_Fork` runs no fork handlers. The library wraps it, to give the child a private copy of
        // the static data, which is in shared memory.
        link.extend(["-Xlinker", "--wrap=_Fork"].map(OsString::from));
        if command.iter().chain(args).any(|word| STATIC.iter().any(|option| word == option)) {
            // In a static program libc's variables are in shared memory too, so the wrapper must
            // also catch `fork`'s own call of `_Fork`. An rpath would crash a static PIE as it
            // starts.
            link.extend(["-Xlinker", "--undefined=_Fork"].map(OsString::from));
        } else {
            link.extend(rpath.clone());
            // nvcc pastes this word into a shell command, and keeps only double quotes intact.
            link.push(if nvcc.is_some() { double_quoted(lib.as_os_str()) } else { lib.into() });
        }
        if let Some(nvcc) = nvcc {
            // NVIDIA's Python wheels put the runtime in lib, where their nvcc does not look.
            link.extend(runtime(&nvcc, "libcudart_static.a").map(|folder| join("-L", folder)));
            compile.push("-Xcompiler=-pthread".into());
        } else {
            compile.push("-pthread".into());
        }
        // icpx leaves finding its runtime to the environment that oneAPI's script sets.
        if let Some(folder) = find("icpx", command).and_then(|icpx| runtime(&icpx, "libsycl.so")) {
            link.extend(rpath.into_iter().chain([folder.into()]));
        }
        link.extend(["-lsymheap", "-lm"].map(OsString::from));
        if command.iter().any(|word| is_flang(word)) {
            link = with_wl(link);
        }
        Self { compile, link }
    }
}

/// flang's names vary, as in `flang-new-19` and `amdflang`.
fn is_flang(word: &OsStr) -> bool {
    Path::new(word).file_name().is_some_and(|name| name.to_string_lossy().contains("flang"))
}

/// Rewrites each `-Xlinker` as `-Wl`, for a compiler that knows only that.
fn with_wl(flags: Vec<OsString>) -> Vec<OsString> {
    let mut flags = flags.into_iter();
    let next = || match flags.next()? {
        flag if flag == "-Xlinker" => Some(join("-Wl,", flags.next()?)),
        flag => Some(flag),
    };
    std::iter::from_fn(next).collect()
}

fn join(head: impl AsRef<OsStr>, tail: impl AsRef<OsStr>) -> OsString {
    [head.as_ref(), tail.as_ref()].into_iter().collect()
}

fn double_quoted(text: &OsStr) -> OsString {
    let mut quoted = vec![b'"'];
    for byte in text.as_bytes() {
        if b"\"$`\\".contains(byte) {
            quoted.push(b'\\');
        }
        quoted.push(*byte);
    }
    join(OsString::from_vec(quoted), "\"")
}
