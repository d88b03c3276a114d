//! GPU memory. The ignored tests need the test driver, so ctest runs them: see
//! `unit-tests/gpu/cuda.cmake`. That driver's memory faults when the CPU touches it.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr;

use nix::libc;
use symheap::{Array, Compare, ErrorKind, Gpu, Location, Reduction, Result, Shmem, Signal};

use crate::strided::shape;
use crate::{NPES, as_job_with, errors, on_each_route, strided};

fn driver_function(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string, and the library has already loaded the driver.
    let driver = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
    assert!(!driver.is_null());
    // SAFETY: the handle is open, and the name is a C string.
    let function = unsafe { libc::dlsym(driver, name.as_ptr()) };
    assert!(!function.is_null(), "this driver has no {name:?}");
    function
}

/// Whether the driver says that the address is in device memory.
fn is_device_memory<T>(address: *const T) -> bool {
    const ATTRIBUTE_MEMORY_TYPE: c_int = 2;
    const MEMORY_TYPE_DEVICE: c_uint = 2;
    type Ask = unsafe extern "C" fn(c_uint, *const c_int, *const *mut c_uint, usize) -> c_int;
    // SAFETY: that is the function's signature, for one attribute.
    let ask: Ask = unsafe { std::mem::transmute(driver_function(c"cuPointerGetAttributes")) };
    let mut kind = 0;
    // SAFETY: the attribute's value is one `c_uint`.
    assert_eq!(unsafe { ask(1, &ATTRIBUTE_MEMORY_TYPE, &(&raw mut kind), address.addr()) }, 0);
    kind == MEMORY_TYPE_DEVICE
}

/// Doubles the array's first element in a kernel, and waits for that.
fn double_in_a_kernel(array: &Array<u64, Gpu>) {
    unsafe extern "C" fn kernel(word: *mut u64) {
        // SAFETY: a kernel may touch device memory, and nothing else uses the word meanwhile.
        unsafe { *word *= 2 };
    }
    type Run = unsafe extern "C" fn(unsafe extern "C" fn(*mut u64), *mut u64);
    // SAFETY: that is the signature in test_cuda.h, with a typed argument.
    let run: Run = unsafe { std::mem::transmute(driver_function(c"test_cuda_run")) };
    // SAFETY: the array outlives the kernel, which has ended when this returns.
    unsafe { run(kernel, array.device_ptr()) };
}

fn is_the_gpus(shmem: &Shmem, array: &Array<u64, Gpu>) -> Result<()> {
    assert!(is_device_memory(array.device_ptr()));
    assert_eq!(array.to_vec(), vec![0; array.len()]);
    let start = array.device_ptr();
    assert_eq!(format!("{array:?}"), format!("Array {{ device_ptr: {start:?}, len: {LEN} }}"));
    assert_eq!(format!("{:?}", &array[..1]), format!("[Sym {{ device_ptr: {start:?} }}]"));

    let next = shmem.pe((shmem.my_pe() + 1) % NPES)?;
    shmem.barrier()?;
    next.write(&array[0], 21);
    shmem.barrier()?;
    double_in_a_kernel(array);
    shmem.barrier()?;
    assert_eq!(next.read(&array[0]), 42);
    shmem.barrier()
}

/// Longer than an exchange's payload and than a message.
const LEN: usize = 20_000;

fn pattern(pe: usize, round: u64) -> Vec<u64> {
    Vec::from_iter((0..LEN as u64).map(|index| (round << 40) + (index << 8) + pe as u64))
}

/// Runs every kind of operation from `source` to `dest`. The `words` are six zeros.
fn operations(
    shmem: &Shmem,
    dest: &Array<u64, impl Location>,
    source: &Array<u64, impl Location>,
    words: &Array<u64, impl Location>,
) -> Result<()> {
    let (world, me) = (shmem.world(), shmem.my_pe());
    let (next, previous) = ((me + 1) % NPES, (me + NPES - 1) % NPES);
    let (own, peer, add) = (shmem.pe(me)?, shmem.pe(next)?, Signal::Add(1));
    let (signal, counter, total) = (&words[0], &words[1], &words[2]);
    let wait_for = |count| {
        assert_eq!(shmem.wait_until(signal, Compare::Equal, count), count);
        Ok(())
    };
    let transfers: [(usize, &dyn Fn() -> Result<()>); 9] = [
        (previous, &|| peer.put(dest, source).and(shmem.barrier())),
        (previous, &|| shmem.nonblocking(|scope| scope.put(dest, source, next)).and(world.sync())),
        (next, &|| peer.get_symmetric(dest, source)),
        (next, &|| shmem.nonblocking(|scope| scope.get_symmetric(dest, source, next))),
        (previous, &|| peer.put_signal(dest, source, signal, add).and(wait_for(1))),
        (next, &|| peer.get_signal(dest, source, signal, add).and(wait_for(2))),
        (previous, &|| {
            shmem.nonblocking(|scope| scope.put_signal(dest, source, signal, add, next))?;
            wait_for(3)
        }),
        (previous, &|| {
            peer.when(counter, 1).put_signal(dest, source, signal, add)?;
            peer.add(counter, 1);
            wait_for(4)
        }),
        (next, &|| {
            peer.when(counter, 2).get_signal(dest, source, signal, add)?;
            peer.add(counter, 1);
            wait_for(5)
        }),
    ];
    for (round, (from, transfer)) in (0..).zip(transfers) {
        own.put(source, &pattern(me, round))?;
        shmem.barrier()?;
        transfer()?;
        assert!(dest.to_vec() == pattern(from, round), "transfer {round}");
        shmem.barrier()?;
    }

    own.put(source, &pattern(me, 0))?;
    peer.when(counter, 2).update(&words[3], Signal::Set(7))?;
    peer.when(counter, 3).update(&words[4], Signal::Set(7))?;
    assert_eq!(shmem.wait_until_any(&words[3..], Compare::Equal, 7), Some(0));
    assert_eq!(shmem.cancel_when(counter, 0), 1);
    assert!(shmem.pe(0)?.fetch_add(total, 1) < NPES as u64);
    assert_eq!(peer.compare_swap(&words[5], 0, 9), 0);
    shmem.barrier()?;
    assert_eq!(shmem.pe(0)?.load(total), NPES as u64);
    assert!(shmem.test(&words[5], Compare::Equal, 9));
    let mut copy = vec![0; LEN];
    peer.get(&mut copy, source)?;
    assert!(copy == pattern(next, 0));

    let all = Vec::from_iter((0..NPES).map(|pe| pattern(pe, 0)));
    for len in [NPES, LEN] {
        let (to, from, piece) = (&dest[..len], &source[..len], len / NPES);
        let check = |name: &str, expected: &dyn Fn(usize) -> u64| {
            assert!(dest.to_vec()[..len] == Vec::from_iter((0..len).map(expected)), "{name} {len}");
            world.sync()
        };
        let sum = |pes: usize, at: usize| all[..pes].iter().map(|values| values[at]).sum();
        world.reduce(to, from, Reduction::Sum)?;
        check("reduce", &|at| sum(NPES, at))?;
        world.exclusive_sum(to, from)?;
        check("exclusive_sum", &|at| sum(me, at))?;
        world.inclusive_sum(to, from)?;
        check("inclusive_sum", &|at| sum(me + 1, at))?;
        world.broadcast(to, 1)?;
        check("broadcast", &|at| sum(2, at))?;
        world.fcollect(to, &from[..piece])?;
        check("fcollect", &|at| all[at / piece][at % piece])?;
        world.alltoall(to, from)?;
        check("alltoall", &|at| all[at / piece][me * piece + at % piece])?;
        assert_eq!(world.collect(to, &from[..piece])?, len);
        check("collect", &|at| all[at / piece][at % piece])?;
    }
    Ok(())
}

fn refusals(shmem: &Shmem, array: &Array<u64, Gpu>) -> Result<()> {
    let (own, before) = (shmem.pe(shmem.my_pe())?, array.to_vec());
    let (low, high, word, set) = (&array[..8], &array[1..9], &array[20], Signal::Set(1));
    for result in [
        own.put(low, high),
        own.put_signal(low, high, word, set),
        own.get_symmetric(low, high),
        own.get_signal(low, high, word, set),
        own.put_strided(low, low, shape(2, 2, 3, 2)),
        own.get_strided_symmetric(low, high, shape(2, 2, 3, 2)),
        own.when(word, 0).put_signal(low, high, word, set),
        own.when(word, 0).get_signal(low, high, word, set),
    ] {
        assert!(result.unwrap_err().to_string().contains("the source overlaps the destination"));
    }
    own.put(array, array)?;
    assert!(array.to_vec() == before);

    for len in [1 << 40, usize::MAX] {
        assert_eq!(shmem.alloc_on_gpu::<u8>(len).unwrap_err().kind(), ErrorKind::Exhausted);
        assert_eq!(shmem.world().space_on_gpu(len).unwrap_err().kind(), ErrorKind::Exhausted);
    }
    let empty = shmem.alloc_on_gpu::<u8>(0)?;
    assert_eq!(empty.to_vec(), [0; 0]);
    empty.free()
}

#[test]
#[ignore = "needs the test driver"]
fn every_operation_takes_gpu_memory() {
    on_each_route(|shmem, _, _| {
        let half = errors::half(shmem)?;
        let early = half.space_on_gpu(64).unwrap_err();
        assert_eq!(early.kind(), ErrorKind::Environment);
        assert!(early.to_string().contains("call Shmem::alloc_on_gpu first"), "{early}");

        // Either call can be the one that attaches.
        if shmem.shared().n_pes() == NPES {
            shmem.shared().space_on_gpu(64)?.destroy()?;
        }
        let (heap, host) = (shmem.alloc_on_gpu(LEN)?, shmem.alloc(LEN)?);
        let space = shmem.world().space_on_gpu(1 << 20)?;
        let in_space = space.alloc(LEN)?;
        assert!(!is_device_memory(host.as_ptr()));
        is_the_gpus(shmem, &heap)?;
        is_the_gpus(shmem, &in_space)?;

        operations(shmem, &heap, &in_space, &shmem.alloc_on_gpu(6)?)?;
        operations(shmem, &in_space, &host, &shmem.alloc(6)?)?;
        operations(shmem, &host, &heap, &space.alloc(6)?)?;
        strided::transfers(shmem, &shmem.alloc_on_gpu(strided::LEN)?, &space.alloc(strided::LEN)?)?;
        refusals(shmem, &heap)?;

        let of_half = half.space_on_gpu(1 << 20)?;
        let arrays = [&of_half.alloc(errors::LEN)?, &of_half.alloc(errors::LEN)?];
        assert!(is_device_memory(arrays[0].device_ptr()));
        errors::outsiders_are_refused(shmem, arrays)?;

        // A block that is used again is zeroed again.
        let address = heap.device_ptr();
        heap.free().and(in_space.free()).and(space.destroy())?;
        let successor = shmem.alloc_on_gpu::<u64>(LEN)?;
        assert!(ptr::eq(successor.device_ptr(), address) && successor.to_vec() == [0; LEN]);
        Ok(())
    });
}

fn the_job_goes_on_without_a_gpu(message: &str) -> Result<()> {
    let shmem = symheap::init()?;
    for error in [
        shmem.alloc_on_gpu::<u64>(1).unwrap_err(),
        shmem.world().space_on_gpu(8).unwrap_err(),
        shmem.alloc_on_gpu::<u64>(1).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Environment, "{error}");
        assert!(error.to_string().contains(message), "{error}");
    }
    let on_half = errors::half(&shmem)?.space_on_gpu(8).unwrap_err();
    assert_eq!(on_half.kind(), ErrorKind::Environment);
    operations(&shmem, &shmem.alloc(LEN)?, &shmem.alloc(LEN)?, &shmem.alloc(6)?)?;
    shmem.finalize()
}

#[test]
fn with_no_gpu_every_pe_gets_an_error() {
    // The variable hides the GPUs of a machine that has some.
    as_job_with(&[2], &[("CUDA_VISIBLE_DEVICES", "")], || {
        the_job_goes_on_without_a_gpu("on PE 0, ")
    });
}

#[test]
#[ignore = "needs the test driver"]
fn with_one_gpu_missing_every_pe_gets_an_error() {
    as_job_with(&[NPES], &[("TEST_CUDA", "no-gpu"), ("TEST_CUDA_PE", "2")], || {
        the_job_goes_on_without_a_gpu("on PE 2, cuInit failed with CUDA_ERROR_NO_DEVICE")
    });
}
