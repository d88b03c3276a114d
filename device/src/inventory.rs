//! How a back end describes its driver and its GPUs to `symheap info`.

use std::ffi::c_char;

/// A driver's version, and a line for each GPU that it sees.
pub struct Inventory {
    pub version: String,
    pub gpus: Vec<String>,
}

/// The string that a driver has written to a buffer, up to its first zero.
pub fn text(letters: &[c_char]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(letters);
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}
