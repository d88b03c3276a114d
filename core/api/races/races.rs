//! Checks under Miri that the program's accesses to symmetric memory may race with the library's.
//!
//! The program uses `Sym`, and the library uses the proxy's `copy`. Miri cannot map shared memory
//! or run assembly, so this builds those two files and `location` alone, and `copy` takes its
//! portable path.

#[path = "../../../proxy/src/copy.rs"]
mod copy;
#[path = "../src/location.rs"]
mod location;
#[path = "../src/sym.rs"]
mod sym;

use std::fmt::Debug;
use std::thread;

use bytemuck::{Pod, Zeroable, bytes_of};
use copy::copy;
use location::{Gpu, Location};
use sym::Sym;

fn symmetric<T: Pod, M: Location>(value: &mut T) -> &Sym<T, M> {
    // SAFETY: a `Sym` is transparent, and the value is lent for as long.
    unsafe { &*(&raw mut *value).cast() }
}

fn pointer<T>(element: &Sym<T, impl Location>) -> *mut u8 {
    std::ptr::from_ref(element).cast_mut().cast()
}

/// What `Peer::write` comes to, on the caller's thread or on the target's proxy.
fn write<T: Pod>(dest: &Sym<T>, value: T) {
    // SAFETY: both hold a `T`.
    unsafe { copy(bytes_of(&value).as_ptr(), pointer(dest), size_of::<T>()) };
}

/// The same for `Peer::read`.
fn read<T: Pod>(source: &Sym<T>) -> T {
    let mut value = T::zeroed();
    // SAFETY: both hold a `T`, and any bytes make one.
    unsafe { copy(pointer(source), (&raw mut value).cast(), size_of::<T>()) };
    value
}

fn race<T: Pod + PartialEq + Debug + Send + Sync>(value: T) {
    for (writer, reader) in [
        (write as fn(&Sym<T>, T), Sym::load as fn(&Sym<T>) -> T),
        (write, read),
        (Sym::store, read),
        (Sym::store, Sym::load),
    ] {
        let mut memory = T::zeroed();
        let element = symmetric(&mut memory);
        thread::scope(|threads| {
            threads.spawn(|| writer(element, value));
            threads.spawn(|| write(element, value));
            let seen = reader(element);
            assert!(seen == value || seen == T::zeroed(), "{seen:?} is torn");
        });
        assert_eq!(element.load(), value);
    }
}

#[test]
fn a_write_may_race_with_any_access() {
    race(u8::MAX);
    race(u16::MAX);
    race(u32::MAX);
    race(u64::MAX);
}

#[test]
fn an_element_of_many_words_may_be_loaded_while_it_is_stored() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(C, align(32))]
    struct Aligned([u64; 4]);
    // SAFETY: it has only integers, which fill it.
    unsafe impl Zeroable for Aligned {}
    // SAFETY: as above.
    unsafe impl Pod for Aligned {}

    fn check<T: Pod + PartialEq + Debug + Sync>(value: T) {
        let mut memory = T::zeroed();
        let element: &Sym<T> = symmetric(&mut memory);
        assert_eq!(element.address(), pointer(element).addr());
        thread::scope(|threads| {
            threads.spawn(|| element.store(value));
            let seen = element.load();
            let mut bytes = bytes_of(&seen).iter().zip(bytes_of(&value));
            assert!(bytes.all(|(seen, stored)| seen == stored || *seen == 0), "{seen:?}");
        });
        assert_eq!(element.load(), value);
    }
    check([1u8, 2, 3]);
    check([1u16, 2, 3]);
    check([1f32, 2.0, 3.0]);
    check(Aligned([1, 2, 3, u64::MAX]));
}

/// Any access by the CPU would race with the plain write, which stands for a kernel's.
#[test]
fn an_element_on_a_gpu_is_never_read() {
    let mut memory = 0u64;
    let element: &Sym<u64, Gpu> = symmetric(&mut memory);
    thread::scope(|threads| {
        // SAFETY: the element is in an `UnsafeCell`, and nothing else accesses it.
        threads.spawn(|| unsafe { pointer(element).cast::<u64>().write(1) });
        assert_eq!(element.load_if_on_host(), None);
        assert!(format!("{element:?}").starts_with("Sym { device_ptr: 0x"));
    });
}

#[test]
fn a_copy_moves_its_bytes_and_no_others() {
    let distinct = std::array::from_fn(|at| at as u8);
    let offsets = if cfg!(miri) { &[0, 1, 8][..] } else { &[0, 1, 2, 3, 4, 7, 8, 9, 32] };
    for (len, &from) in (0..=17).flat_map(|len| offsets.iter().map(move |from| (len, from))) {
        for &to in offsets {
            let mut words = [0u64; 8];
            let bytes: &mut [u8; 64] = bytemuck::cast_mut(&mut words);
            *bytes = distinct;
            let mut expected = *bytes;
            expected.copy_within(from..from + len, to);
            let start = bytes.as_mut_ptr();
            // SAFETY: both ranges are in the array.
            unsafe { copy(start.add(from), start.add(to), len) };
            assert_eq!(*bytes, expected, "{len} bytes from {from} to {to}");
        }
    }
}
