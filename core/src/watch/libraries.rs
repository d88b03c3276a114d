//! Whose code an address is in: the program's, or that of a library which never ends a wait.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// How the file names start. These act only for whoever calls them.
const SYSTEM: &str = "libc.so libc- ld- ld64 libpthread librt libdl libm.so libm- libgcc_s libstdc++ \
                      libc++ libevent libasan libtsan libsymheap [vdso]";
/// These start threads, or catch signals, for ends of their own.
const RUNTIMES: &str = "libgomp libomp libiomp libtbb libopenblas libmkl libgfortran libjemalloc \
                        libprofiler libmpi libopen-pal libopen-rte libpmi pmix_mca_ mca_ libucs \
                        libuct libucp libfabric libpsm libinfinipath libibverbs librdmacm";
const GPU_DRIVERS: &str =
    "libcuda libnvidia libnccl libze_ libur_ libsycl libamdhip libhsa-runtime";
/// A deeper stack is not that of an idle worker.
const DEEPEST_STACK: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    System,
    /// OpenMP, MPI and the like.
    Runtime,
    GpuDriver,
    Program,
}

/// The process's mappings in order, each with an owner if it is code.
pub struct Libraries(Vec<(Range<usize>, Option<Owner>)>);

fn owner_of_file(path: &str) -> Owner {
    let name = path.rsplit('/').next().unwrap_or(path);
    [(SYSTEM, Owner::System), (RUNTIMES, Owner::Runtime), (GPU_DRIVERS, Owner::GpuDriver)]
        .into_iter()
        .find(|(starts, _)| starts.split_whitespace().any(|start| name.starts_with(start)))
        .map_or(Owner::Program, |(_, owner)| owner)
}

impl Libraries {
    pub fn read() -> Self {
        // `/proc/self` shows no memory once the main thread has exited.
        let maps = fs::read("/proc/thread-self/maps").unwrap_or_default();
        let parse = |line: &str| {
            let mut fields = line.splitn(6, ' ');
            let (start, end) = fields.next()?.split_once('-')?;
            let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
            let is_code = fields.next()?.contains('x');
            let path = fields.nth(3).unwrap_or_default().trim();
            Some((start?..end?, is_code.then(|| owner_of_file(path))))
        };
        Self(String::from_utf8_lossy(&maps).lines().filter_map(parse).collect())
    }

    fn around(&self, address: usize) -> Option<&(Range<usize>, Option<Owner>)> {
        let index = self.0.partition_point(|(range, _)| range.end <= address);
        self.0.get(index).filter(|(range, _)| range.contains(&address))
    }

    pub fn owner(&self, address: usize) -> Option<Owner> {
        self.around(address)?.1
    }

    /// The owners of a sleeping thread's frames, innermost first, without the system's. Every word
    /// of the stack that points at code counts as a frame, so there may be too many but never too few.
    pub fn frames(&self, stack_pointer: usize, instruction: usize) -> Option<Vec<Owner>> {
        let len = self.around(stack_pointer)?.0.end - stack_pointer;
        let mut words =
            vec![0; Some(len).filter(|len| *len <= DEEPEST_STACK)? / size_of::<usize>()];
        // The thread may exit meanwhile, which makes this fail where a load would crash.
        let memory = File::open("/proc/thread-self/mem").ok()?;
        memory.read_exact_at(bytemuck::cast_slice_mut(&mut words), stack_pointer as u64).ok()?;
        let owners = [instruction].into_iter().chain(words).filter_map(|word| self.owner(word));
        Some(owners.filter(|owner| *owner != Owner::System).collect())
    }
}
