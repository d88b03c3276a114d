//! The library's own kernels. `device/kernels/regenerate.py` makes their PTX, and the driver
//! compiles it for whichever GPU is there.

use std::ffi::{CStr, CString, c_void};
use std::path::Path;
use std::{fs, io, ptr};

use cudarc::driver::sys::CUjit_option::{
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
};
use cudarc::driver::sys::{CUfunction, CUmodule, CUstream};
use symheap_core::settings::Settings;
use symheap_core::{Error, Result};

use super::driver::{Context, call};
use super::resources::{Resource, Resources};

const PTX: &[&str] = &[
    include_str!("../../kernels/inbox.ptx"),
    include_str!("../../kernels/stream.ptx"),
    include_str!("../../kernels/transfer.ptx"),
];
/// What `platform_cuda.hpp` calls a module's copy of the state.
pub const STATE: &CStr = c"symheap_state";

struct Kernel {
    name: CString,
    function: CUfunction,
    argument_bytes: usize,
}

/// Its methods need the context to be current.
#[derive(Default)]
pub struct Modules {
    kernels: Vec<Kernel>,
    /// Where the modules keep their copies of the state.
    pub states: Vec<usize>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Modules {}
// SAFETY: as for `Send`.
unsafe impl Sync for Modules {}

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

fn compile(context: &Context, ptx: &str) -> Result<CUmodule> {
    let text = CString::new(ptx).expect("PTX is text");
    let (mut module, mut log) = (ptr::null_mut(), [0u8; 512]);
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
    let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: the pointers are to locals, and a number is passed in place of its pointer.
    let loaded =
        unsafe { call!(cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), 2, options, values)) };
    loaded.map(|()| module).map_err(|failure| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let needs =
            ptx.lines().filter(|line| line.starts_with(".version") || line.starts_with(".target"));
        Error::Device(format!(
            "{failure} {:?}: the library's kernels are PTX ({}), and the driver supports {}; \
             check that the GPU is new enough, and that libnvidia-ptxjitcompiler is installed",
            log.trim(),
            Vec::from_iter(needs).join(", "),
            context.driver
        ))
    })
}

impl Modules {
    /// Loads the modules whose PTX is `wanted`.
    pub fn load(
        context: &Context,
        resources: &Resources,
        wanted: fn(&str) -> bool,
    ) -> Result<Self> {
        let mut modules = Self::default();
        for ptx in chosen_ptx()?.iter().filter(|ptx| wanted(ptx)) {
            let module = compile(context, ptx)?;
            resources.hold(Resource::Module(module));
            // Under lazy loading this is what loads a kernel, which may wait for running ones.
            for (name, argument_bytes) in entries(ptx) {
                let name = CString::new(name).expect("PTX is text");
                let mut function = ptr::null_mut();
                // SAFETY: the module is loaded, and the pointers are to locals.
                unsafe { call!(cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
                modules.kernels.push(Kernel { name, function, argument_bytes });
            }
            if ptx.contains(&*STATE.to_string_lossy()) {
                let (mut address, mut bytes, name) = (0, 0, STATE.as_ptr());
                // SAFETY: likewise.
                unsafe { call!(cuModuleGetGlobal_v2(&mut address, &mut bytes, module, name)) }?;
                modules.states.push(address as usize);
            }
        }
        Ok(modules)
    }

    /// Queues a kernel, and does nothing else that a graph's capture would have to see.
    pub fn launch(
        &self,
        name: &CStr,
        argument: &[u8],
        blocks: u32,
        threads: u32,
        stream: CUstream,
    ) -> Result<()> {
        let fits =
            |kernel: &&Kernel| *kernel.name == *name && kernel.argument_bytes == argument.len();
        let Kernel { function, .. } = *self.kernels.iter().find(fits).ok_or_else(|| {
            Error::Device(format!(
                "the library has no kernel {name:?} that takes {} bytes, so the program's headers \
                 are of another version; rebuild it with this library's oshc++",
                argument.len()
            ))
        })?;
        let mut parameter = argument.as_ptr() as *mut c_void;
        let (list, extra) = (&raw mut parameter, ptr::null_mut());
        // SAFETY: the driver copies the one parameter, whose size is the kernel's, and returns.
        unsafe {
            call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, list, extra))
        }?;
        Ok(())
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
