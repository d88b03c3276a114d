//! Loads the library's own kernels: the service kernel, the reducer's, and those behind calls on
//! streams. `device/kernels/regenerate.py` makes their PTX, and the driver compiles it for
//! whichever GPU is there.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use symheap_base::{Error, Result};
use symheap_job::settings::Settings;

use super::driver::{Context, Function, Global, Module, Resources};

const PTX: &[&str] = &[
    include_str!("../../kernels/inbox.ptx"),
    include_str!("../../kernels/stream.ptx"),
    include_str!("../../kernels/transfer.ptx"),
];
/// What `platform_cuda.hpp` calls a module's copy of the state.
pub const STATE: &CStr = c"symheap_state";

struct Kernel {
    name: CString,
    function: Function,
    argument_bytes: usize,
}

/// Some of the library's modules, loaded in one context.
#[derive(Default)]
pub struct Modules {
    kernels: Vec<Kernel>,
    /// The modules' copies of the state.
    pub states: Vec<Global>,
}

/// Each kernel's name, and the size of its one parameter.
fn entries(ptx: &str) -> impl Iterator<Item = (&str, usize)> {
    ptx.split(".entry ").skip(1).map(|entry| {
        let (name, rest) = entry.split_once('(').expect("a kernel has parameters");
        let (parameter, _) = rest.split_once(')').expect("the parameters end");
        // A struct is an array of bytes. Anything else here is a pointer.
        let bytes = parameter.split(['[', ']']).nth(1).map_or(Ok(8), str::parse);
        (name, bytes.expect("an array has a length"))
    })
}

fn ptx_files_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "ptx") {
            texts.push(fs::read_to_string(path)?);
        }
    }
    let is_ptx = |text: &String| text.contains(".entry ") && !text.contains('\0');
    if texts.is_empty() || !texts.iter().all(is_ptx) {
        return Err(io::Error::other("it must hold .ptx files, each with a kernel"));
    }
    Ok(texts)
}

/// The embedded PTX, unless a setting names a rebuild of it.
fn chosen_ptx() -> Result<Vec<String>> {
    let Some(folder) = Settings::from_environment()?.gpu_kernels else {
        return Ok(PTX.iter().map(|&ptx| ptx.into()).collect());
    };
    ptx_files_in(&folder).map_err(|error| {
        Error::Device(format!(
            "SYMHEAP_GPU_KERNELS={folder:?} cannot be used: {error}; unset it to use the library's \
             own kernels"
        ))
    })
}

fn compile(context: &Context, owner: &Arc<Resources>, ptx: &str) -> Result<Module> {
    let text = CString::new(ptx).expect("PTX is text");
    Module::compile(owner, &text).map_err(|(failure, log)| {
        let needs =
            ptx.lines().filter(|line| line.starts_with(".version") || line.starts_with(".target"));
        Error::Device(format!(
            "{failure} {log:?}: the library's kernels are PTX ({}), and the driver supports {}; \
             check that the GPU is new enough, and that libnvidia-ptxjitcompiler is installed",
            Vec::from_iter(needs).join(", "),
            context.driver
        ))
    })
}

impl Modules {
    /// Loads the modules whose PTX is `wanted`. The context must be current.
    pub fn load(
        context: &Context,
        owner: &Arc<Resources>,
        wanted: fn(&str) -> bool,
    ) -> Result<Self> {
        let mut modules = Self::default();
        for ptx in chosen_ptx()?.iter().filter(|ptx| wanted(ptx)) {
            let module = compile(context, owner, ptx)?;
            // Every kernel is loaded now, because a lazy load at its launch may wait for running
            // ones.
            for (name, argument_bytes) in entries(ptx) {
                let name = CString::new(name).expect("PTX is text");
                let function = module.function(&name)?;
                modules.kernels.push(Kernel { name, function, argument_bytes });
            }
            if ptx.contains(&*STATE.to_string_lossy()) {
                modules.states.push(module.global(STATE)?);
            }
        }
        Ok(modules)
    }

    /// The kernel of that name whose one parameter has the size of `argument`.
    pub fn kernel(&self, name: &CStr, argument: &[u8]) -> Result<&Function> {
        let fits =
            |kernel: &&Kernel| *kernel.name == *name && kernel.argument_bytes == argument.len();
        self.kernels.iter().find(fits).map(|kernel| &kernel.function).ok_or_else(|| {
            Error::Device(format!(
                "the library has no kernel {name:?} that takes {} bytes, so the program's headers \
                 are of another version; rebuild it with this library's oshc++",
                argument.len()
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_and_their_arguments_are_read_from_the_text() {
        let ptx = ".func f(.param .b8 p[4])\n.visible .entry a(\n.param .u64 a_param_0\n)\n\
                   { ld.param.u64 %rd1, [a_param_0]; }\n\
                   .visible .entry b(\n.param .align 8 .b8 b_param_0[72]\n)\n.maxntid 256, 1, 1";
        assert_eq!(Vec::from_iter(entries(ptx)), [("a", 8), ("b", 72)]);
    }
}
