//! Which GPU the program has chosen, for the choice of the nearest NIC.

use std::ffi::{CStr, c_char, c_int};

use libloading::os::unix::{Library, RTLD_LAZY};

/// The PCI address of the GPU that this thread has chosen in CUDA. It neither loads nor starts the
/// driver, which a program that uses no GPU must not pay for.
pub fn current_pci_address() -> Option<String> {
    type GetContext = unsafe extern "C" fn(*mut usize) -> c_int;
    type GetDevice = unsafe extern "C" fn(*mut c_int) -> c_int;
    type GetAddress = unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int;
    let (mut context, mut device, mut text) = (0, 0, [0u8; 32]);
    // SAFETY: no constructor runs, the types are those of cuda.h, and the pointers are to locals.
    let is_known = unsafe {
        let driver = Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
        let get_address = driver.get::<GetAddress>(b"cuDeviceGetPCIBusId").ok()?;
        driver.get::<GetContext>(b"cuCtxGetCurrent").ok()?(&mut context) == 0
            && context != 0
            && driver.get::<GetDevice>(b"cuCtxGetDevice").ok()?(&mut device) == 0
            && get_address(text.as_mut_ptr().cast(), text.len() as c_int, device) == 0
    };
    let address = CStr::from_bytes_until_nul(&text).ok().filter(|_| is_known)?;
    Some(address.to_string_lossy().to_lowercase())
}
