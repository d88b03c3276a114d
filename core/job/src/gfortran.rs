//! Flushes a Fortran program's units, which gfortran's runtime buffers itself.

use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;
use std::{fs, mem};

use crate::loader;

/// The arguments of `INQUIRE`, as compiled programs lay them out for `libgfortran.so.5`. The runtime
/// uses only those that `flags` names.
#[repr(C)]
struct Inquiry<'a> {
    flags: u32,
    _source_and_message: [u32; 9],
    iostat: &'a mut i32,
    _exist_and_opened: [usize; 2],
    number: &'a mut i32,
    _named_and_positions: [usize; 4],
    file: *const u8,
    file_length: usize,
    _others: [usize; 64],
}

const IOSTAT: u32 = 1 << 5;
const NUMBER: u32 = 1 << 9;
const FILE: u32 = 1 << 14;
/// The `NUMBER` of a file that no unit has open.
const NO_UNIT: i32 = -1;

type Inquire = extern "C" fn(&mut Inquiry);
type Flush = extern "C" fn(Option<&i32>);

fn unit_of(file: &OsStr, inquire: Inquire) -> i32 {
    let mut number = NO_UNIT;
    inquire(&mut Inquiry {
        flags: IOSTAT | NUMBER | FILE,
        _source_and_message: [0; 9],
        iostat: &mut 0,
        _exist_and_opened: [0; 2],
        number: &mut number,
        _named_and_positions: [0; 4],
        file: file.as_bytes().as_ptr(),
        file_length: file.len(),
        _others: [0; 64],
    });
    number
}

/// Does nothing unless the program has loaded the runtime. It waits for a unit that is in use.
pub fn flush_units() {
    if !loader::has("libgfortran.so.5") {
        return;
    }
    let find = |name| loader::symbol(Some(c"libgfortran.so.5"), name);
    let (Some(inquire), Some(flush)) = (find(c"_gfortran_st_inquire"), find(c"_gfortran_flush_i4"))
    else {
        return;
    };
    // SAFETY: the soname fixes these functions' types.
    let (inquire, flush) = unsafe {
        (
            mem::transmute::<NonNull<c_void>, Inquire>(inquire),
            mem::transmute::<NonNull<c_void>, Flush>(flush),
        )
    };
    // FLUSH with no unit leaves out those from NEWUNIT, whose numbers are negative. They are found
    // by their files, since FLUSH crashes on the number of an internal unit.
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let files = open.map(|descriptor| descriptor.path()).filter(|path| path.is_file());
    let units = files.map(|file| unit_of(file.as_os_str(), inquire));
    units.filter(|unit| *unit < NO_UNIT).for_each(|unit| flush(Some(&unit)));
    flush(None);
}
