//! Finds whose code an address is in: the program's, or that of a library which never ends a wait.
//! `threads` uses it to tell a runtime's idle workers from the program's own threads.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The libraries that act only for whoever calls them. In these lists a name has no version, and a
/// star matches any ending. A program's own library must not match by chance, or its threads would
/// count as idle.
const SYSTEM: &str = "libc ld ld64 ld-linux* ld-musl* libpthread librt libdl libm libgcc_s libstdc++ \
                      libc++ libc++abi libevent libevent_core libevent_pthreads libasan libtsan \
                      libsymheap [vdso]";
/// The libraries that start threads, or catch signals, for their own purposes.
const RUNTIMES: &str = "libgomp libomp libiomp5 libtbb libtbbmalloc libopenblas* libmkl_* \
                        libgfortran libjemalloc libprofiler libmpi libmpich libmpi_cray \
                        libmpi_gnu* libmpi_intel libopen-pal libopen-rte libpmi libpmi2 libpmix \
                        pmix_mca_* mca_* libucs libuct libuct_* libucp libfabric libpsm2 libpsm3-fi \
                        libpsm_infinipath libinfinipath libibverbs librdmacm";
const PYTHON: &str = "python3* libpython3*";
/// A deeper stack is not that of an idle worker.
const DEEPEST_STACK: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    System,
    /// OpenMP, MPI and the like.
    Runtime,
    GpuDriver,
    /// Python's interpreter. It counts as the program, but only its main thread runs signal
    /// handlers.
    Python,
    Program,
}

/// The process's mappings in order, each with an owner if it is code.
pub struct Libraries(Vec<(Range<usize>, Option<Owner>)>);

fn owner_of_file(path: &str) -> Owner {
    let name = path.rsplit('/').next().unwrap_or(path);
    // A version follows a dot or a dash, and so does the hash that a Python wheel adds.
    let is_version = |rest: &str| match rest.as_bytes() {
        [] | [b'.', ..] | [b'-', b'0'..=b'9', ..] => true,
        [b'-', hash @ ..] => hash.iter().take_while(|byte| byte.is_ascii_hexdigit()).count() == 8,
        _ => false,
    };
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name.strip_prefix(pattern).is_some_and(is_version),
    };
    let owners = [
        (SYSTEM, Owner::System),
        (RUNTIMES, Owner::Runtime),
        (symheap_base::vendors::get().driver_libraries, Owner::GpuDriver),
        (PYTHON, Owner::Python),
    ];
    let found = owners.into_iter().find(|(patterns, _)| patterns.split_whitespace().any(matches));
    found.map_or(Owner::Program, |(_, owner)| owner)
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
    /// of the stack that points at code counts as a frame, so there may be too many but never too
    /// few.
    pub fn frames(&self, stack_pointer: usize, instruction: usize) -> Option<Vec<Owner>> {
        let len = self.around(stack_pointer)?.0.end - stack_pointer;
        let mut words =
            vec![0; Some(len).filter(|len| *len <= DEEPEST_STACK)? / size_of::<usize>()];
        // The thread may exit meanwhile, which makes this fail where a load would crash.
        let memory = File::open("/proc/thread-self/mem").ok()?;
        memory.read_exact_at(bytemuck::cast_slice_mut(&mut words), stack_pointer as u64).ok()?;
        Some(self.owners(instruction, words))
    }

    fn owners(&self, instruction: usize, mut words: Vec<usize>) -> Vec<Owner> {
        // An int that is stored over half of an old pointer leaves an address near a multiple of
        // 4 GiB. A GPU's libraries are large enough to hold one.
        words.retain(|word| (*word as i32).unsigned_abs() >= 256);
        let owners = [instruction].into_iter().chain(words).filter_map(|word| self.owner(word));
        owners.filter(|owner| *owner != Owner::System).collect()
    }
}

#[cfg(test)]
mod tests {
    use symheap_base::vendors::{self, Vendors};

    use super::*;

    #[test]
    fn half_of_an_old_pointer_is_no_frame() {
        let middle = 0x7fd8 << 32;
        let libraries = Libraries(vec![(middle - 4096..middle + 4096, Some(Owner::GpuDriver))]);
        assert!(libraries.owners(0, vec![middle, middle + 1, middle - 1]).is_empty());
        assert!(libraries.owners(0, vec![middle + 1000]) == [Owner::GpuDriver]);
    }

    #[test]
    fn a_programs_library_is_not_taken_for_one_whose_name_it_starts_with() {
        let vendors = Vendors { driver_libraries: "libacme libacme_jit*", ..*vendors::get() };
        vendors::install(Box::leak(vendors.into()));
        let all_are = |owner, names: &str| {
            for name in names.split(' ') {
                assert!(owner_of_file(&format!("/usr/lib/{name}")) == owner, "{name}");
            }
        };
        all_are(
            Owner::Program,
            "librtm.so libevents.so libmpiutils.so libc-model.so libacmeops.so",
        );
        all_are(
            Owner::System,
            "libc.so.6 libc-2.28.so ld-linux-x86-64.so.2 libevent_core-2.1.so.7",
        );
        all_are(Owner::Runtime, "libgomp.so.1 libgomp-a34b3233.so.1 libmpi.so.40 mca_btl_tcp.so");
        all_are(Owner::GpuDriver, "libacme.so.1 libacme_jit64.so");
    }
}
