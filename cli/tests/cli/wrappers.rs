//! `oshcc` and `oshc++`, in an install tree of their own.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::*;

const PRINT_ARGUMENTS: &str = "#!/bin/sh\nprintf '%s\\n' \"$@\"";

struct Tree(tempfile::TempDir);

impl Tree {
    fn new() -> Self {
        let tree = Self(scratch());
        for folder in ["bin", "include", "lib"] {
            std::fs::create_dir(tree.path(folder)).unwrap();
        }
        std::fs::write(tree.path("include/shmem.h"), "int shmem_n_pes(void);\n").unwrap();
        run(command("cp").arg(env!("CARGO_BIN_EXE_oshcc")).arg(tree.path("bin"))).quiet(0);
        tree
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn command(&self, program: &str, args: &str) -> Command {
        let mut command = command(self.path(program));
        command.args(args.split_whitespace()).current_dir(&self.0);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    /// What oshcc passes to the compiler at `compiler`, with this tree's path as `@`.
    fn arguments(&self, compiler: &str, args: &str) -> String {
        let compiler = write_program(&self.path(compiler), PRINT_ARGUMENTS);
        let done = run(self.command("bin/oshcc", args).env("SYMHEAP_CC", compiler)).quiet(0);
        done.lines().join(" ").replace(self.path("").to_str().unwrap(), "@")
    }
}

#[test]
fn a_program_built_through_a_link_runs_without_a_library_path() {
    let tree = Tree::new();
    let library = "int shmem_n_pes(void) { return 49; }";
    let program =
        "#include <math.h>\n#include <shmem.h>\nint main(void) { return sqrt(shmem_n_pes()); }";
    std::fs::write(tree.path("library.c"), library).unwrap();
    std::fs::write(tree.path("program.c"), program).unwrap();
    let args = ["-shared", "-fPIC", "library.c", "-o", "lib/libsymheap.so"];
    run(command("cc").args(args).current_dir(&tree.0)).quiet(0);
    std::fs::write(tree.path("lib/libsymheap_nonshared.a"), "!<arch>\n").unwrap();
    symlink(tree.path("bin/oshcc"), tree.path("link")).unwrap();
    run(&mut tree.command("link", "program.c -o program")).quiet(0);
    run(&mut tree.command("program", "")).quiet(7);
}

#[test]
fn link_flags_come_only_when_linking() {
    let tree = Tree::new();
    let link = "-L@lib -Xlinker --wrap=_Fork -Xlinker -rpath -Xlinker @lib -lsymheap -lm";
    let linking = ["a.c", "a.o -o a", "-MD a.c", "-x c -", "-Xlinker -S a.o", "-lmine"];
    for args in linking.into_iter().chain(["-x c a.h", "a.h a.c"]) {
        let link = format!("-lsymheap_nonshared {link}");
        assert_eq!(tree.arguments("cc", args), format!("{args} -I@include -pthread {link}"));
    }
    for args in ["-shared a.o", "a.o -Wl,-shared,-z,defs", "-DSYMHEAP_UNPREFIXED=0 a.c"] {
        assert_eq!(tree.arguments("cc", args), format!("{args} -I@include -pthread {link}"));
    }
    let others = ["-c a.c", "-E a.c", "a.c -S", "-M a.c", "-MM a.c", "--version", "-v", "-o a"];
    for args in others.into_iter().chain(["-r a.o b.o", "a.h -o a.h.gch", "-x c++-header all"]) {
        assert_eq!(tree.arguments("cc", args), format!("{args} -I@include -pthread"));
    }
}

#[test]
fn a_static_link_wraps_fork_and_has_no_rpath() {
    let tree = Tree::new();
    let link =
        "-lsymheap_nonshared -L@lib -Xlinker --wrap=_Fork -Xlinker --undefined=_Fork -lsymheap -lm";
    for args in ["-static a.c", "a.o -static-pie"] {
        assert_eq!(tree.arguments("cc", args), format!("{args} -I@include -pthread {link}"));
    }
    assert!(!tree.arguments("cc", "-static-libgcc a.c").contains("--undefined"));
}

#[test]
fn nvcc_gets_flags_that_it_knows_and_its_own_runtime() {
    let tree = Tree::new();
    write_program(&tree.path("cuda/lib/libcudart_static.a"), "");
    let linking = tree.arguments("cuda/bin/nvcc", "a.cu");
    assert!(linking.contains("-L@cuda/lib") && !linking.contains(" -pthread"), "{linking}");
    assert!(linking.contains(r#"-Xlinker -rpath -Xlinker "@lib""#), "{linking}");
    assert!(!tree.arguments("cuda/bin/nvcc", "-dc a.cu").contains("-lsymheap"));
}

#[test]
fn flang_gets_the_linker_options_in_its_own_form() {
    let linking = Tree::new().arguments("flang-new-19", "a.f90");
    assert!(linking.contains(" -Wl,--wrap=_Fork -Wl,-rpath -Wl,@lib -l"), "{linking}");
}

#[test]
fn resizing_fortrans_default_types_gets_a_warning() {
    let tree = Tree::new();
    for option in ["-fdefault-integer-8", "-fdefault-real-8", "-i8", "-r8"] {
        run(tree.command("bin/oshcc", "-c a.f").arg(option).env("SYMHEAP_CC", "true"))
            .says(0, &format!("warning: {option} resizes"));
    }
}

#[test]
fn icpx_gets_an_rpath_to_its_runtime() {
    let tree = Tree::new();
    write_program(&tree.path("oneapi/lib/libsycl.so"), "");
    let linking = tree.arguments("oneapi/bin/icpx", "-fsycl a.cpp");
    assert!(linking.contains("-Xlinker -rpath -Xlinker @oneapi/lib"), "{linking}");
}

#[test]
fn the_setting_may_have_arguments_quotes_and_stray_spaces() {
    let tree = Tree::new();
    write_program(&tree.path("my cc"), PRINT_ARGUMENTS);
    let oshcc = |setting| run(tree.command("bin/oshcc", "-c a.c").env("SYMHEAP_CC", setting));
    assert_eq!(oshcc("  './my cc'  -O2 ").quiet(0).lines()[..3], ["-O2", "-c", "a.c"]);
    oshcc("'cc").says(2, "unfinished quotation");
    oshcc("no-such-cc -O2").says(127, "\"no-such-cc\": not found; install it, or set SYMHEAP_CC");
}

#[test]
fn other_libraries_variables_name_the_compiler_unless_ours_does() {
    let tree = Tree::new();
    let mut oshcc = tree.command("bin/oshcc", "--showme:command");
    oshcc.env("SYMHEAP_CC", " ");
    for name in ["SMA_CC", "SHMEM_CC", "OSHMEM_CC", "SYMHEAP_CC"] {
        assert_eq!(run(oshcc.env(name, name)).quiet(0).lines(), [name]);
    }
    run(tree.command("bin/oshcc", "a.c").env("SHMEM_CC", "no-such-cc")).says(127, "set SHMEM_CC");
}

#[test]
fn showme_prints_a_command_that_a_shell_can_run() {
    let tree = Tree::new();
    run(command("cp").arg(env!("CARGO_BIN_EXE_oshcxx")).arg(tree.path("bin/oshc++"))).quiet(0);
    let show = |args| run(tree.command("bin/oshc++", args).env("SYMHEAP_CXX", " ")).quiet(0);
    let words = |args| shlex::split(show(args).lines()[0]).unwrap();
    let include = format!("-I{}", tree.path("include").display());
    let compat = format!("{include}/symheap/compat");
    assert_eq!(words("-c a.cpp --showme"), ["c++", "-c", "a.cpp", &include, &compat, "-pthread"]);
    assert_eq!(words("--showme:compile"), [&include, &compat, "-pthread"]);
    assert!(words("--showme").ends_with(&words("--showme:link")));
    assert!(words("--showme:link").contains(&"-lsymheap".to_owned()));
    assert_eq!(words("-show"), words("--showme"));
    assert_eq!(words("-showlibs"), words("--showme:link"));
    assert!(show("-showme:help").lines().iter().any(|line| line.contains("--showme:libdirs")));
    assert_eq!(words("--showme:incdirs"), [&include[2..], &compat[2..]]);
    assert_eq!(words("--showme:libdirs"), [tree.path("lib").to_str().unwrap()]);
    assert_eq!(words("-showme:libs"), ["symheap", "m"]);
    assert_eq!(words("--showme:command"), ["c++"]);
    assert_eq!(words("--showme:version"), ["symheap", env!("CARGO_PKG_VERSION")]);
    run(&mut tree.command("bin/oshc++", "--showme:links")).says(2, "--showme:links is not known");
}

#[test]
fn a_compiler_that_is_the_wrapper_does_not_recurse() {
    let tree = Tree::new();
    let (oshcc, cc) = (tree.path("bin/oshcc"), write_program(&tree.path("cc"), PRINT_ARGUMENTS));
    let compile = |setting| {
        run(tree.command("bin/oshcc", "-c a.c").env(setting, &oshcc).env("PATH", tree.path("")))
    };
    for setting in ["CC", "SYMHEAP_CC"] {
        assert_eq!(compile(setting).quiet(0).lines().len(), 4);
    }
    std::fs::remove_file(&cc).and_then(|()| symlink(&oshcc, &cc)).unwrap();
    compile("CC").says(1, "leads back to oshcc");
}

#[test]
fn a_wrapper_copied_out_of_its_tree_says_so() {
    let tree = Tree::new();
    std::fs::remove_file(tree.path("include/shmem.h")).unwrap();
    run(&mut tree.command("bin/oshcc", "a.c")).says(1, "shmem.h\" is missing");
}
