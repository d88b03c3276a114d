//! The few functions of the PMIx library that `pmix` needs, loaded at run time.
//!
//! The types are those of the PMIx standard's ABI, the same since version 2. Each function is
//! declared with references for its pointers, and with one-variant enums for its fixed array
//! lengths. So no call can pass a wrong one, and only `fence`, which takes any, needs `unsafe`.

use std::ffi::{CStr, c_char, c_int};
use std::{array, ptr};

use libloading::Library;
use once_cell::sync::OnceCell;
use symheap_base::{Error, Result, ThinCStr};

pub const LIBRARY: &str = "libpmix.so.2";
/// `PMIX_RANK_WILDCARD`.
pub const EVERY_RANK: u32 = u32::MAX - 1;
/// `PMIX_ERR_TIMEOUT` and `PMIX_ERR_NOT_FOUND`.
pub const TIMEOUT: c_int = -24;
pub const NOT_FOUND: c_int = -46;
/// `PMIX_GLOBAL`.
const GLOBAL_SCOPE: u8 = 3;
/// Values of `pmix_data_type_t`.
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;

/// `pmix_proc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Process {
    namespace: [u8; 256],
    pub rank: u32,
}

impl Process {
    /// Another rank of the same job.
    pub fn with_rank(self, rank: u32) -> Self {
        Self { rank, ..self }
    }
}

/// `pmix_value_t`, as we give it to PMIx: a type, and then a union.
#[repr(C, u16)]
#[expect(dead_code, reason = "PMIx reads the fields")]
pub enum Value<'a> {
    Flag(bool) = BOOL,
    Text(ThinCStr<'a>) = STRING,
    /// Gives the union the size of the real one.
    _Largest([usize; 3]) = 0,
}

/// `pmix_value_t`, as PMIx returns it, when its type may be any.
#[repr(C)]
struct RawValue {
    kind: u16,
    data: RawData,
}

#[repr(C)]
union RawData {
    string: *mut c_char,
    uint32: u32,
}

/// A value that `get` has returned.
pub enum Fetched {
    Text(String),
    Number(u32),
    Other,
}

/// `pmix_info_t`.
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value<'static>,
}

/// The null pointer and the length of an empty array, or the length of an array of one.
#[repr(usize)]
enum Zero {
    Zero = 0,
}
#[repr(usize)]
enum One {
    One = 1,
}

pub struct Functions {
    init: extern "C" fn(&mut Process, Zero, Zero) -> c_int,
    initialized: extern "C" fn() -> c_int,
    finalize: extern "C" fn(Zero, Zero) -> c_int,
    abort: extern "C" fn(c_int, ThinCStr, Zero, Zero) -> c_int,
    put: extern "C" fn(u8, ThinCStr, &mut Value) -> c_int,
    commit: extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Process, usize, &Info, One) -> c_int,
    get: extern "C" fn(&Process, ThinCStr, Zero, Zero, &mut *mut RawValue) -> c_int,
    error_string: extern "C" fn(c_int) -> ThinCStr<'static>,
    _library: Library,
}

static FUNCTIONS: OnceCell<Functions> = OnceCell::new();

pub fn load() -> Result<&'static Functions> {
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

/// The library, if `load` has succeeded.
pub fn loaded() -> Option<&'static Functions> {
    FUNCTIONS.get()
}

/// A failure's status.
type Outcome<T = ()> = Result<T, c_int>;

fn outcome(status: c_int) -> Outcome {
    if status == 0 { Ok(()) } else { Err(status) }
}

impl Functions {
    /// Connects to the launcher, and returns who this process is.
    pub fn init(&self) -> Outcome<Process> {
        let mut me = Process { namespace: [0; 256], rank: 0 };
        outcome((self.init)(&mut me, Zero::Zero, Zero::Zero)).map(|()| me)
    }

    pub fn is_initialized(&self) -> bool {
        (self.initialized)() != 0
    }

    /// Undoes one init. PMIx counts them, MPI's among them.
    pub fn finalize(&self) {
        (self.finalize)(Zero::Zero, Zero::Zero);
    }

    /// Asks the launcher to end all of the job's processes.
    pub fn abort(&self, status: c_int, message: &CStr) {
        (self.abort)(status, ThinCStr::new(message), Zero::Zero, Zero::Zero);
    }

    pub fn put(&self, key: &CStr, mut value: Value) -> Outcome {
        outcome((self.put)(GLOBAL_SCOPE, ThinCStr::new(key), &mut value))
    }

    pub fn commit(&self) -> Outcome {
        outcome((self.commit)())
    }

    /// Waits for `processes`, and may collect what they have committed.
    pub fn fence(&self, processes: &[Process], collects: bool) -> Outcome {
        let key = array::from_fn(|at| b"pmix.collect".get(at).copied().unwrap_or(0));
        let collect = Info { key, flags: 0, value: Value::Flag(collects) };
        // SAFETY: the pointer and the length are those of one slice.
        outcome(unsafe { (self.fence)(processes.as_ptr(), processes.len(), &collect, One::One) })
    }

    pub fn get(&self, writer: Process, key: &CStr) -> Outcome<Fetched> {
        let mut value = ptr::null_mut();
        outcome((self.get)(&writer, ThinCStr::new(key), Zero::Zero, Zero::Zero, &mut value))?;
        if value.is_null() {
            return Ok(Fetched::Other);
        }
        // SAFETY: after a success the value is ours, from malloc.
        let RawValue { kind, data } = unsafe {
            let copy = value.read();
            libc::free(value.cast());
            copy
        };
        // SAFETY: `kind` says which member of the union is set. A string is ours, from malloc.
        Ok(unsafe {
            match kind {
                UINT32 => Fetched::Number(data.uint32),
                STRING => {
                    let text = CStr::from_ptr(data.string).to_string_lossy().into_owned();
                    libc::free(data.string.cast());
                    Fetched::Text(text)
                }
                _ => Fetched::Other,
            }
        })
    }

    pub fn error_string(&self, status: c_int) -> &'static CStr {
        (self.error_string)(status).get()
    }
}

const _: () = assert!(size_of::<Value>() == 8 + 3 * size_of::<usize>());
