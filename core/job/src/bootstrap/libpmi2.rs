//! The few functions of the site's PMI library that `pmi2` needs, found at run time.
//!
//! Slurm's library and Cray's have the same name and the same PMI-2 functions, but each reaches
//! only its own launchers. The functions are declared with references for their pointers, so only
//! `get`, which passes a length, needs `unsafe`.

use std::ffi::{CStr, c_int};
use std::mem;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use once_cell::sync::OnceCell;
use symheap_base::{Error, Result, ThinCStr};

use crate::loader;

pub const LIBRARY: &str = "libpmi2.so.0";
pub const CRAY_REMEDY: &str = "load the module cray-pmi, and put the folder of its libpmi2.so.0 \
    first on LD_LIBRARY_PATH";
/// `PMI2_MAX_VALLEN`.
const LONGEST_VALUE: usize = 1024;
/// `PMI2_ID_NULL`: no hint of who has put a key.
const ANY_WRITER: c_int = -1;

type Buffer = [u8; LONGEST_VALUE];
type Query = extern "C" fn(&mut c_int) -> c_int;

pub struct Functions {
    init: extern "C" fn(&mut c_int, &mut c_int, &mut c_int, &mut c_int) -> c_int,
    initialized: extern "C" fn() -> c_int,
    finalize: extern "C" fn() -> c_int,
    abort: extern "C" fn(c_int, ThinCStr) -> c_int,
    job_id: unsafe extern "C" fn(&mut Buffer, c_int) -> c_int,
    put: extern "C" fn(ThinCStr, ThinCStr) -> c_int,
    fence: extern "C" fn() -> c_int,
    get: unsafe extern "C" fn(ThinCStr, c_int, ThinCStr, &mut Buffer, c_int, &mut c_int) -> c_int,
    /// Cray's additions.
    rank: Option<Query>,
    size: Option<Query>,
}

static FUNCTIONS: OnceCell<Functions> = OnceCell::new();

/// Looks where the program's own calls would go. Cray's MPI links two PMI libraries, and only one
/// of them may be started.
fn find() -> Option<Functions> {
    let required = |name| loader::find(name).map(|address| address.as_ptr());
    // SAFETY: each function has its field's type, by pmi2.h or by Cray's pmi.h.
    #[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    Some(unsafe {
        Functions {
            init: mem::transmute(required(c"PMI2_Init")?),
            initialized: mem::transmute(required(c"PMI2_Initialized")?),
            finalize: mem::transmute(required(c"PMI2_Finalize")?),
            abort: mem::transmute(required(c"PMI2_Abort")?),
            job_id: mem::transmute(required(c"PMI2_Job_GetId")?),
            put: mem::transmute(required(c"PMI2_KVS_Put")?),
            fence: mem::transmute(required(c"PMI2_KVS_Fence")?),
            get: mem::transmute(required(c"PMI2_KVS_Get")?),
            rank: mem::transmute(loader::find(c"PMI_Get_rank")),
            size: mem::transmute(loader::find(c"PMI_Get_size")),
        }
    })
}

/// The library, if the program or `load` has loaded it.
pub fn loaded() -> Option<&'static Functions> {
    FUNCTIONS.get_or_try_init(|| find().ok_or(())).ok()
}

pub fn load() -> Result<&'static Functions> {
    let missing = |why: String| {
        Error::Launch(format!(
            "this launcher is reached through Cray's PMI library, which cannot be loaded ({why}); \
             {CRAY_REMEDY}"
        ))
    };
    if loaded().is_none() {
        // It is global, so that an MPI that is loaded later shares it.
        // SAFETY: the library's constructors do no harm, and it is never unloaded.
        let library = unsafe { Library::open(Some(LIBRARY), RTLD_LAZY | RTLD_GLOBAL) };
        library.map_err(|error| missing(error.to_string()))?.into_raw();
    }
    loaded().ok_or_else(|| missing(format!("{LIBRARY} lacks some functions of PMI-2")))
}

fn check(call: &str, status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    Err(Error::Launch(format!(
        "{call} failed with error {status}; start the program directly under its launcher, with \
         the launcher's own {LIBRARY} first on LD_LIBRARY_PATH"
    )))
}

/// Runs a call that writes a string to a buffer of the length given.
fn read(call: &str, fill: impl FnOnce(&mut Buffer, c_int) -> c_int) -> Result<String> {
    let mut buffer = [0; LONGEST_VALUE];
    check(call, fill(&mut buffer, LONGEST_VALUE as c_int))?;
    Ok(String::from_utf8_lossy(buffer.split(|byte| *byte == 0).next().unwrap_or(&[])).into())
}

impl Functions {
    /// Connects to the launcher, and returns this process's rank and the job's size.
    pub fn init(&self) -> Result<(c_int, c_int)> {
        let [mut spawned, mut size, mut rank, mut application] = [0; 4];
        let status = (self.init)(&mut spawned, &mut size, &mut rank, &mut application);
        check("PMI2_Init", status).map(|()| (rank, size))
    }

    /// Slurm's library still says so after its finalize.
    pub fn is_initialized(&self) -> bool {
        (self.initialized)() != 0
    }

    /// What `init` has returned to someone else. Only Cray's library can tell.
    pub fn place(&self) -> Option<(c_int, c_int)> {
        let ask = |query: Option<Query>| {
            let mut answer = 0;
            (query?(&mut answer) == 0).then_some(answer)
        };
        ask(self.rank).zip(ask(self.size))
    }

    pub fn finalize(&self) -> Result<()> {
        check("PMI2_Finalize", (self.finalize)())
    }

    /// Asks the launcher to end all of the job's processes, and calls `exit`.
    pub fn abort(&self, message: &CStr) {
        (self.abort)(1, ThinCStr::new(message));
    }

    pub fn job_id(&self) -> Result<String> {
        // SAFETY: the length is the buffer's.
        read("PMI2_Job_GetId", |buffer, length| unsafe { (self.job_id)(buffer, length) })
    }

    pub fn put(&self, key: &CStr, value: &CStr) -> Result<()> {
        check("PMI2_KVS_Put", (self.put)(ThinCStr::new(key), ThinCStr::new(value)))
    }

    pub fn fence(&self) -> Result<()> {
        check("PMI2_KVS_Fence", (self.fence)())
    }

    pub fn get(&self, job: &CStr, key: &CStr) -> Result<String> {
        let (job, key) = (ThinCStr::new(job), ThinCStr::new(key));
        // SAFETY: the length is the buffer's.
        read("PMI2_KVS_Get", |buffer, length| unsafe {
            (self.get)(job, ANY_WRITER, key, buffer, length, &mut 0)
        })
    }
}
