//! Gives each call to a tool such as Nsight Systems, as an NVTX range in the domain `symheap`.
//!
//! NVTX 3 has no library to load. Its headers load the tool that `NVTX_INJECTION64_PATH` names, and
//! hand it tables of slots for it to put its functions in. This file does the same, so that
//! building symheap needs no CUDA toolkit. The layouts and numbers are those of `nvToolsExt.h` and
//! `nvtxDetail/nvtxTypes.h`, which only ever grow.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, mem, ptr};

use symheap_base::Routine;

const VERSION: u16 = 3;
/// By `NvtxCallbackModule`: how many ids it has, counting the invalid 0. The tool may fill any.
const MODULE_SIZES: [usize; 7] = [0, 16, 9, 15, 7, 16, 7];
const MOST_IDS: usize = 16;
/// `NVTX_CB_MODULE_CORE2`, and three of its `NvtxCallbackIdCore2`.
const CORE2: usize = 5;
const DOMAIN_RANGE_PUSH_EX: usize = 4;
const DOMAIN_RANGE_POP: usize = 5;
const DOMAIN_CREATE_A: usize = 12;

type Slot = AtomicPtr<c_void>;

/// By module and id. Relaxed: the tool fills them on this thread, before `TOOL` is set.
static SLOTS: [[Slot; MOST_IDS]; MODULE_SIZES.len()] =
    [const { [const { Slot::new(ptr::null_mut()) }; MOST_IDS] }; MODULE_SIZES.len()];
static TOOL: OnceLock<Tool> = OnceLock::new();

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    /// The category, the colour and the payload, none of which is used.
    unused: [u32; 7],
    message_type: i32,
    message: *const c_char,
}

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    table_of: extern "C" fn(c_int, Option<&mut *const Option<&Slot>>, Option<&mut c_uint>) -> c_int,
}

/// `NvtxExportTableVersionInfo`.
#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_tool_version: extern "C" fn(u32),
}

type Create = extern "C" fn(*const c_char) -> usize;
type Push = extern "C" fn(usize, &Attributes) -> c_int;
type Pop = extern "C" fn(usize) -> c_int;
type Initialize = extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;

struct Tool {
    domain: usize,
    push: Push,
    pop: Pop,
}

/// Gives a module's table, which starts and ends with a null pointer.
extern "C" fn table_of(
    module: c_int,
    table: Option<&mut *const Option<&Slot>>,
    size: Option<&mut c_uint>,
) -> c_int {
    let Some(&ids) = MODULE_SIZES.get(module as usize).filter(|ids| **ids != 0) else { return 0 };
    if let Some(table) = table {
        let slot = |id| (1..ids).contains(&id).then(|| &SLOTS[module as usize][id]);
        *table = Vec::from_iter((0..=ids).map(slot)).leak().as_ptr();
    }
    if let Some(size) = size {
        *size = ids as c_uint;
    }
    1
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), table_of };
    static VERSION_INFO: VersionInfo = VersionInfo {
        size: size_of::<VersionInfo>(),
        version: VERSION as u32,
        reserved: 0,
        set_tool_version: ignore,
    };
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION_INFO).cast(),
        _ => ptr::null(),
    }
}

/// Loads the tool, unless that has been done. The error says why there will be no ranges.
pub fn connect() -> Result<(), String> {
    if TOOL.get().is_some() {
        return Ok(());
    }
    let path = env::var_os("NVTX_INJECTION64_PATH").ok_or("NVTX_INJECTION64_PATH is not set")?;
    // SAFETY: the user has named the library as an NVTX tool, whose entry point has this type. It
    // is never unloaded.
    let initialize = unsafe {
        let library = libloading::Library::new(&path).map_err(|error| error.to_string())?;
        let symbol = Box::leak(Box::new(library)).get::<Initialize>(b"InitializeInjectionNvtx2");
        *symbol.map_err(|error| error.to_string())?
    };
    let is_accepted = initialize(export_table) != 0;
    let functions = [DOMAIN_CREATE_A, DOMAIN_RANGE_PUSH_EX, DOMAIN_RANGE_POP]
        .map(|id| SLOTS[CORE2][id].load(Relaxed));
    if !is_accepted || functions.contains(&ptr::null_mut()) {
        return Err(format!("{} takes no ranges", path.display()));
    }
    // SAFETY: NVTX gives the functions in those slots these types.
    let (create, push, pop) = unsafe {
        (
            mem::transmute::<*mut c_void, Create>(functions[0]),
            mem::transmute::<*mut c_void, Push>(functions[1]),
            mem::transmute::<*mut c_void, Pop>(functions[2]),
        )
    };
    TOOL.get_or_init(|| Tool { domain: create(c"symheap".as_ptr()), push, pop });
    Ok(())
}

pub fn push(routine: Routine) {
    const ASCII: i32 = 1;
    if let Some(Tool { domain, push, .. }) = TOOL.get() {
        let (size, message) = (size_of::<Attributes>() as u16, routine.text().as_ptr());
        let attributes =
            Attributes { version: VERSION, size, unused: [0; 7], message_type: ASCII, message };
        push(*domain, &attributes);
    }
}

pub fn pop() {
    if let Some(Tool { domain, pop, .. }) = TOOL.get() {
        pop(*domain);
    }
}
