//! The private copy of static data that a forked child gets in place of the shared pages.
//!
//! The parent fills it before the fork, since it may write its variables again right afterwards.
//! The child has no static data until `install` returns, so nothing here may use a static or
//! allocate.

use std::io;
use std::mem::ManuallyDrop;

use crate::mapping::READ_WRITE;
use crate::runs::Run;
use crate::scratch::Scratch;
use crate::statics::Statics;
use crate::syscall::without_statics;

/// It has no destructor, so that a thread-local variable can hold it without registering one, which
/// would allocate. `discard` or `install` frees it.
pub struct ForkCopy {
    /// `len` bytes of data, and after them room for one `Run` for each page.
    memory: ManuallyDrop<Scratch<u8>>,
    /// The address of the static data.
    origin: usize,
    len: usize,
    /// How many runs `fill` has recorded.
    runs: usize,
}

impl ForkCopy {
    /// Maps an empty copy. Returns `None` if there is no memory for it.
    pub fn new(statics: &Statics) -> Option<Self> {
        let (origin, len) = (statics.span().start, statics.span().len());
        let memory = Scratch::zeroed(len + len / statics.page_size() * size_of::<Run>()).ok()?;
        Some(Self { memory: ManuallyDrop::new(memory), origin, len, runs: 0 })
    }

    /// Copies the data and records its protections. It may be called again.
    pub fn fill(&mut self, statics: &Statics) -> io::Result<()> {
        let (data, runs) = self.memory.as_mut_slice().split_at_mut(self.len);
        let runs: &mut [Run] = bytemuck::cast_slice_mut(runs);
        self.runs = 0;
        statics.for_each_run(|run| {
            // Runs are whole pages that do not overlap, so there is room.
            runs[self.runs] = run;
            self.runs += 1;
            Ok(())
        })?;
        statics.copy_to(data)
    }

    pub fn discard(self) {
        drop(ManuallyDrop::into_inner(self.memory));
    }

    /// Makes the copy this process's static data. Returns false if some of that may still be
    /// shared.
    ///
    /// # Safety
    /// This process is the child of the fork for which the copy was filled.
    pub unsafe fn install(mut self) -> bool {
        let memory = self.memory.as_mut_slice();
        let (start, mapped) = (memory.as_mut_ptr() as usize, memory.len());
        let runs: &[Run] = bytemuck::cast_slice(&memory[self.len..]);
        let is_whole = runs[..self.runs].iter().all(|run| {
            let (to, len) = (run.pages().start, run.pages().len());
            let (from, flags) =
                (start + (to - self.origin), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
            // SAFETY: the copy has the bytes that these pages had at the fork. They get the
            // protection that the program had given them.
            unsafe {
                without_statics(libc::SYS_mremap, [from, len, len, flags as usize, to]) >= 0
                    && (run.access() == READ_WRITE.bits()
                        || without_statics(
                            libc::SYS_mprotect,
                            [to, len, run.access() as usize, 0, 0],
                        ) == 0)
            }
        });
        // `discard` would call libc's `munmap`, whose hooks may need a lock that the parent held.
        // SAFETY: what is left of the mapping is this value's own, and is not used again.
        unsafe { libc::syscall(libc::SYS_munmap, start, mapped) };
        is_whole
    }
}
