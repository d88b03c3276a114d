//! Platforms whose kernels use ordinary host memory: host threads, and SYCL devices that can.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use symheap::raw::{Error, Pe, Platform, Spaces};
use symheap_proxy::ring::{Entry, Rings};

use crate::pages::Pages;
use crate::state::{Addresses, KernelWords, State};
use crate::{attached, fault, second_device};

/// A state that outlives finalize, so that a late kernel finds it detached rather than freed.
struct Home(UnsafeCell<MaybeUninit<State>>);

// SAFETY: but for its atomics, a state is written only while detached, under the attach lock.
unsafe impl Sync for Home {}

static HOST_THREADS: Home = Home(UnsafeCell::new(MaybeUninit::zeroed()));
static SYCL: Home = Home(UnsafeCell::new(MaybeUninit::zeroed()));

impl Home {
    fn state(&self) -> &State {
        // SAFETY: all zeros is a valid state, and no reference is held across `attach`.
        unsafe { (*self.0.get()).assume_init_ref() }
    }
}

pub struct Sycl {
    pub device: u64,
    pub drain: extern "C" fn(),
}

struct System {
    home: &'static Home,
    rings: Pages<Rings>,
    words: Pages<KernelWords>,
    neighbours: Box<[i32]>,
    /// None on host threads.
    sycl: Option<Sycl>,
}

pub fn attach(pe: &Pe, sycl: Option<Sycl>, native_atomics: bool) -> Result<NonNull<State>, Error> {
    let home = if sycl.is_some() { &SYCL } else { &HOST_THREADS };
    let device = |sycl: &Option<Sycl>| sycl.as_ref().map(|sycl| sycl.device);
    if let Some(known) = attached::<System>(pe).find(|known| std::ptr::eq(known.home, home)) {
        let same = device(&known.sycl) == device(&sycl);
        return same.then(|| home.state().into()).ok_or_else(second_device);
    }

    let platform = Arc::new(System {
        home,
        rings: Pages::zeroed()?,
        words: Pages::zeroed()?,
        neighbours: pe.spaces().neighbours().into(),
        sycl,
    });
    let at = Addresses {
        rings: platform.rings.start().as_ptr(),
        words: platform.words.start().as_ptr(),
        neighbours: platform.neighbours.as_ptr(),
    };
    // SAFETY: the state is detached, so kernels read only `attached`, which stays 0.
    unsafe { home.0.get().write(MaybeUninit::new(State::new(pe, at, native_atomics))) };
    // SAFETY: the rings are zeroed and page-aligned, and live as long as the platform.
    unsafe { pe.attach(platform.clone(), platform.rings.start()) }?;
    // Another thread may have allocated since the state was written.
    platform.refresh(pe)?;
    // Release pairs with the acquire in the headers' `state`.
    home.state().attached.store(1, Release);
    Ok(home.state().into())
}

impl Platform for System {
    fn refresh(&self, pe: &Pe) -> Result<(), Error> {
        // Relaxed: a kernel learns of an allocation from the thread that made it.
        let state = self.home.state();
        state.counting.store(pe.counting().into(), Relaxed);
        for (space, view) in state.spaces.iter().zip(pe.spaces().views()) {
            space.size.store(view.size as u64, Relaxed);
        }
        Ok(())
    }

    fn direct_operations(&self) -> u64 {
        // SAFETY: the words live as long as `self`, and this borrows only the atomic one.
        unsafe { &(*self.words.start().as_ptr()).direct }.load(Relaxed)
    }

    fn explain(&self, fault: &Entry, spaces: &Spaces) -> (&'static str, Error) {
        fault::explain(fault, spaces)
    }

    fn drain(&self) -> Result<(), Error> {
        // Host threads are the program's own to join.
        if let Some(sycl) = &self.sycl {
            (sycl.drain)();
        }
        Ok(())
    }
}

impl Drop for System {
    fn drop(&mut self) {
        self.home.state().attached.store(0, Relaxed);
    }
}
