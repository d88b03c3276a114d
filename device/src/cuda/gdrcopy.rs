//! Maps GPU memory for the CPU with NVIDIA's GDRCopy, where its library and its kernel module are
//! installed. The proxy can then store to the GPU's memory with no help from a kernel.

use std::ffi::{c_int, c_ulong, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::LazyLock;

use libloading::Library;
use parking_lot::Mutex;

use crate::mappings::{self, Registration};

/// What `gdr_open` gives, and a `gdr_mh_t`. Each is one word.
type Connection = usize;
type Buffer = c_ulong;

/// The calls that are the same in every 2.x release. Each returns 0, or an `errno`.
struct Gdr {
    connection: Connection,
    pin: unsafe extern "C" fn(Connection, c_ulong, usize, u64, u32, *mut Buffer) -> c_int,
    unpin: unsafe extern "C" fn(Connection, Buffer) -> c_int,
    map: unsafe extern "C" fn(Connection, Buffer, *mut *mut c_void, usize) -> c_int,
    unmap: unsafe extern "C" fn(Connection, Buffer, *mut c_void, usize) -> c_int,
    _library: Library,
}

/// GDRCopy, if it is there. It needs the lock, because it keeps a list of its buffers with none.
static GDR: LazyLock<Option<Mutex<Gdr>>> = LazyLock::new(|| {
    // SAFETY: the library's constructors have no conditions.
    let library = unsafe { Library::new("libgdrapi.so.2") }.ok()?;
    // SAFETY: each symbol gets the type that gdrapi.h gives it, and the library is never closed.
    let gdr = unsafe {
        let open = library.get::<unsafe extern "C" fn() -> Connection>(b"gdr_open").ok()?;
        Gdr {
            connection: Some(open()).filter(|connection| *connection != 0)?,
            pin: *library.get(b"gdr_pin_buffer").ok()?,
            unpin: *library.get(b"gdr_unpin_buffer").ok()?,
            map: *library.get(b"gdr_map").ok()?,
            unmap: *library.get(b"gdr_unmap").ok()?,
            _library: library,
        }
    };
    Some(Mutex::new(gdr))
});

pub fn is_available() -> bool {
    mappings::are_allowed() && GDR.is_some()
}

/// The CPU's mapping of some GPU memory. Drop it before that memory goes.
pub struct Mapping {
    registration: Option<Registration>,
    buffer: Buffer,
    start: usize,
    len: usize,
}

impl Mapping {
    /// Maps whole pages of one allocation on this PE's GPU. Returns `None` without GDRCopy, or if
    /// the GPU's window on the bus (its BAR) is full. The proxy then uses the inbox.
    pub fn new(range: Range<usize>) -> Option<Self> {
        let gdr = is_available().then(|| GDR.as_ref())??;
        let (gdr, len) = (gdr.lock(), range.len());
        let (mut buffer, mut start) = (0, ptr::null_mut());
        // SAFETY: the kernel module checks the range, and the pointers are to locals.
        unsafe {
            if (gdr.pin)(gdr.connection, range.start as c_ulong, len, 0, 0, &mut buffer) != 0 {
                return None;
            }
            if (gdr.map)(gdr.connection, buffer, &mut start, len) != 0 {
                (gdr.unpin)(gdr.connection, buffer);
                return None;
            }
        }
        let start = start as usize;
        Some(Self { registration: Some(Registration::new(range, start)), buffer, start, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.registration = None;
        let gdr = GDR.as_ref().expect("it made the mapping").lock();
        // SAFETY: each undoes its partner in `new`, and no job uses the mapping any more.
        unsafe {
            (gdr.unmap)(gdr.connection, self.buffer, self.start as *mut c_void, self.len);
            (gdr.unpin)(gdr.connection, self.buffer);
        }
    }
}
