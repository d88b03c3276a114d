//! A PMIx client, for Open MPI's mpirun and Slurm's pmix plugin. The library is loaded at run
//! time. The few types here are those of the PMIx standard's ABI, the same since version 2.

use std::ffi::{CStr, CString, c_char, c_int};
use std::time::Duration;
use std::{array, mem, ptr, thread};

use symheap_base::{Error, Result, as_library_threads};
use libloading::Library;
use once_cell::sync::OnceCell;

use super::duties::{Duties, owe};
use super::environment::is_under_srun;
use super::store::Store;
use super::{check_place, mpi};

const LIBRARY: &str = "libpmix.so.2";
const EVERY_RANK: u32 = u32::MAX - 1;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const TIMEOUT: c_int = -24;
const NOT_FOUND: c_int = -46;
/// Every PE puts this key once it has connected.
const CONNECTED: &str = "symheap-connected";

/// `pmix_proc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

/// `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    string: *const c_char,
    uint32: u32,
    /// The largest of the real union's members has this size.
    room: [usize; 3],
}

/// `pmix_info_t`.
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

struct Functions {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int,
    initialized: extern "C" fn() -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Process, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(&Process, usize, &Info, usize) -> c_int,
    get:
        unsafe extern "C" fn(&Process, *const c_char, *const Info, usize, &mut *mut Value) -> c_int,
    error_string: extern "C" fn(c_int) -> *const c_char,
    _library: Library,
}

static FUNCTIONS: OnceCell<Functions> = OnceCell::new();

fn load() -> Result<&'static Functions> {
    // SAFETY: the library's constructors do no harm, and each function has its field's type.
    let load = || unsafe {
        let library = Library::new(LIBRARY)?;
        Ok(Functions {
            init: *library.get(b"PMIx_Init")?,
            initialized: *library.get(b"PMIx_Initialized")?,
            finalize: *library.get(b"PMIx_Finalize")?,
            abort: *library.get(b"PMIx_Abort")?,
            put: *library.get(b"PMIx_Put")?,
            commit: *library.get(b"PMIx_Commit")?,
            fence: *library.get(b"PMIx_Fence")?,
            get: *library.get(b"PMIx_Get")?,
            error_string: *library.get(b"PMIx_Error_string")?,
            _library: library,
        })
    };
    FUNCTIONS.get_or_try_init(load).map_err(|error: libloading::Error| {
        Error::Launch(format!(
            "the launcher speaks PMIx, and its library cannot be loaded ({error}); install it, or \
             add the folder of the launcher's {LIBRARY} to LD_LIBRARY_PATH"
        ))
    })
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("keys and notes hold no NUL")
}

/// Matches one init. PMIx counts them, MPI's among them.
fn finalize() {
    // SAFETY: no directives are passed.
    FUNCTIONS.get().map(|pmix| unsafe { (pmix.finalize)(ptr::null(), 0) });
}

/// Matches MPI's inits too, so that mpirun takes the job's end for no crash.
fn finalize_all() {
    /// More than a program's libraries make, in case PMIx never counts down.
    const MOST_INITS: usize = 16;
    let is_connected = |_: &usize| FUNCTIONS.get().is_some_and(|pmix| (pmix.initialized)() != 0);
    (0..MOST_INITS).take_while(is_connected).for_each(|_| finalize());
}

fn abort() {
    let message = c"symheap could not start";
    // SAFETY: the message is a C string, and no list of processes means all.
    FUNCTIONS.get().map(|pmix| unsafe { (pmix.abort)(1, message.as_ptr(), ptr::null(), 0) });
}

/// Keeps mpirun from taking the end of the job, with MPI running, for a crash.
pub fn excuse_mpi() {
    if load().is_ok() {
        owe(Duties { at_job_end: finalize_all, ..Duties::NONE });
    }
}

pub struct Pmix {
    functions: &'static Functions,
    me: Process,
    size: u32,
    /// Whether neighbours may still be closing MPI's connections.
    follows_mpi: bool,
}

impl Pmix {
    pub fn connect() -> Result<Self> {
        let me = Process { namespace: [0; 256], rank: 0 };
        let mut pmix = Self { functions: load()?, me, size: 0, follows_mpi: mpi::has_finalized() };
        // SAFETY: `me` has room for the answer, and no directives are passed.
        let init = || unsafe { (pmix.functions.init)(&mut pmix.me, ptr::null(), 0) };
        let status = as_library_threads(init);
        pmix.check("PMIx_Init", status)?;
        if is_under_srun() {
            // mpirun ends a job when one of its processes leaves.
            owe(Duties::abort_by(abort));
        }
        // SAFETY: the data is of that kind.
        let size = pmix.read(EVERY_RANK, "pmix.job.size", UINT32, |data| unsafe { data.uint32 })?;
        (_, pmix.size) = check_place(pmix.me.rank.into(), size.into())?;
        pmix.put_value(CONNECTED, Value { kind: BOOL, data: Data { flag: true } })?;
        Ok(pmix)
    }

    /// A server takes a closed connection for a death, and ends an open fence without that process.
    /// So after `MPI_Finalize` no fence may open until all of this machine's PEs have connected again.
    fn await_neighbours(&mut self) -> Result<()> {
        let neighbours = self.get(EVERY_RANK, "pmix.lpeers")?;
        for rank in neighbours.split(',').filter_map(|rank| rank.parse().ok()) {
            let value = loop {
                match self.fetch(rank, CONNECTED) {
                    (TIMEOUT | NOT_FOUND, _) => thread::sleep(Duration::from_millis(1)),
                    (status, value) => break self.check("PMIx_Get", status).map(|()| value)?,
                }
            };
            // SAFETY: it is ours, from malloc, and a flag holds no pointer.
            unsafe { libc::free(value.cast()) };
        }
        Ok(())
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any number.
        let reason = unsafe { CStr::from_ptr((self.functions.error_string)(status)) };
        Err(Error::Launch(format!(
            "{call} failed with {}; start the program directly under its launcher, with the \
             launcher's own {LIBRARY} first on LD_LIBRARY_PATH",
            reason.to_string_lossy()
        )))
    }

    fn put_value(&self, key: &str, mut value: Value) -> Result<()> {
        // SAFETY: the key is a C string, as is any in the value, and PMIx copies them.
        let status =
            unsafe { (self.functions.put)(GLOBAL_SCOPE, c_string(key).as_ptr(), &mut value) };
        self.check("PMIx_Put", status)
    }

    /// The status, and after a success a value from malloc.
    fn fetch(&self, rank: u32, key: &str) -> (c_int, *mut Value) {
        let (writer, name, mut value) =
            (Process { rank, ..self.me }, c_string(key), ptr::null_mut());
        // SAFETY: the key is a C string, and no directives are passed.
        let status =
            unsafe { (self.functions.get)(&writer, name.as_ptr(), ptr::null(), 0, &mut value) };
        (status, value)
    }

    /// Gets a value, and gives its data to `take` if it is of that kind.
    fn read<T>(&self, rank: u32, key: &str, kind: u16, take: fn(&Data) -> T) -> Result<T> {
        let (status, value) = self.fetch(rank, key);
        self.check("PMIx_Get", status)?;
        // SAFETY: after a success the value is ours, from malloc.
        let taken = unsafe { value.as_ref() }.filter(|value| value.kind == kind);
        let taken = taken.map(|value| take(&value.data));
        // SAFETY: as above.
        unsafe { libc::free(value.cast()) };
        taken.ok_or_else(|| Error::Launch(format!("PMIx gave a value of the wrong type for {key}")))
    }
}

impl Store for Pmix {
    fn place(&self) -> (u32, u32) {
        (self.me.rank, self.size)
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let text = c_string(value);
        self.put_value(key, Value { kind: STRING, data: Data { string: text.as_ptr() } })
    }

    fn fence(&mut self) -> Result<()> {
        self.check("PMIx_Commit", (self.functions.commit)())?;
        if mem::take(&mut self.follows_mpi) {
            self.await_neighbours()?;
        }
        // Fetched on demand, each note would cost a message between nodes.
        let collect = Info {
            key: array::from_fn(|at| b"pmix.collect".get(at).copied().unwrap_or(0)),
            flags: 0,
            value: Value { kind: BOOL, data: Data { flag: true } },
        };
        let all = Process { rank: EVERY_RANK, ..self.me };
        // SAFETY: each list has one element.
        self.check("PMIx_Fence", unsafe { (self.functions.fence)(&all, 1, &collect, 1) })
    }

    fn get(&mut self, writer: u32, key: &str) -> Result<String> {
        // SAFETY: the data is a C string from malloc, and ours.
        self.read(writer, key, STRING, |data| unsafe {
            let text = CStr::from_ptr(data.string).to_string_lossy().into_owned();
            libc::free(data.string.cast_mut().cast());
            text
        })
    }

    fn release(self) -> Result<()> {
        let mut duties = Duties { at_job_end: finalize_all, ..Duties::NONE };
        if mpi::is_likely() && !mpi::has_started() {
            // Not every PMIx server takes a process back once it has finalized.
            duties.at_exit = finalize;
        } else {
            finalize();
        }
        owe(duties);
        Ok(())
    }
}
