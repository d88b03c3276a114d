//! On aarch64 the result replaces the call's first argument, in x0.

use std::ffi::{c_int, c_long};
use std::ops::RangeInclusive;

use libc::{mcontext_t, ucontext_t};

use super::{SystemCall, is_repeatable, transfers_everything};

/// The instruction `svc 0`, which makes the system call whose number is in x8.
const SVC: u32 = 0xd400_0001;
/// The registers that a function call leaves as they are.
const SAVED: RangeInclusive<usize> = 19..=28;
/// No page is smaller, so code is readable from a multiple of this up to an instruction.
const SMALLEST_PAGE: u64 = 4096;
/// The most instructions that set up a call, with its `svc`.
const MOST_INSTRUCTIONS: u64 = 12;

/// Changes the registers to which the handler returns, if the signal has interrupted a system call.
/// `seen` is the call that the thread was in just before it was signalled.
pub fn restart(context: &mut ucontext_t, seen: Option<&SystemCall>) {
    let state = &mut context.uc_mcontext;
    let (result, number) = (state.regs[0] as i64, state.regs[8] as c_long);
    let failed = result == -i64::from(libc::EINTR);
    if !(failed || (1..state.regs[2] as i64).contains(&result)) || !is_repeatable(number) {
        return;
    }
    if state.pc == transfer as *const () as u64 + TRANSFER_RETURN {
        // An earlier handler is finishing this call, so go round again with what is left.
        let done = result.max(0) as u64;
        state.regs[1] += done;
        state.regs[2] -= done;
        state.regs[10] += done;
        state.pc -= 8;
        return;
    }
    let Some(first) = from_code(state).or_else(|| as_seen(state, seen)) else { return };
    let [_, buffer, len, flags, address, address_len, ..] = state.regs;
    if failed {
        state.regs[0] = first;
        state.pc -= 4;
    } else if transfers_everything(number, first as c_int, flags as c_int) {
        // No register is free for a jump back, so the rest is done in the handler. The program's
        // signals and a cancellation must still reach the thread.
        let (done, mask) = (result as u64, &raw const context.uc_sigmask);
        // SAFETY: the mask starts with the kernel's set, and the call is the rest of the program's.
        state.regs[0] += unsafe {
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                mask,
                0usize,
                size_of::<u64>(),
            );
            transfer(first, buffer + done, len - done, flags, address, address_len, number)
        };
    }
}

/// The first argument of the call that was seen a few microseconds before the signal, if every
/// other register agrees.
fn as_seen(state: &mcontext_t, seen: Option<&SystemCall>) -> Option<u64> {
    let &SystemCall { number, registers: [first, rest @ .., stack, next] } = seen?;
    let is_same = (number, stack, next) == (state.regs[8], state.sp, state.pc);
    (is_same && rest == state.regs[1..6]).then_some(first)
}

/// The first argument, if the code before the call shows it. glibc's cancellation points do: they
/// first call another function, and keep their arguments in saved registers meanwhile.
fn from_code(state: &mcontext_t) -> Option<u64> {
    // SAFETY: the instruction is on the page of the one that the thread runs next.
    let read = |back: u64| unsafe { ((state.pc - 4 * back) as *const u32).read() };
    let mut code = (1..=MOST_INSTRUCTIONS.min(state.pc % SMALLEST_PAGE / 4)).map(read);
    code.next().filter(|last| *last == SVC)?;
    for instruction in code {
        let field = |shift: u32| (instruction >> shift & 31) as usize;
        let saved = |shift| SAVED.contains(&field(shift)).then(|| state.regs[field(shift)]);
        let (value, second_dest) = match instruction {
            // `mov x, x`, `mov w, w` and `sxtw x, w`.
            _ if instruction & 0xffe0_ffe0 == 0xaa00_03e0 => (saved(16), None),
            _ if instruction & 0xffe0_ffe0 == 0x2a00_03e0 => {
                (saved(16).map(|x| x as u32 as u64), None)
            }
            _ if instruction & 0xffff_fc00 == 0x9340_7c00 => {
                (saved(5).map(|x| x as i32 as u64), None)
            }
            // `mov` of 16 bits, to an x or a w.
            _ if instruction & 0x7fe0_0000 == 0x5280_0000 => {
                (Some((instruction >> 5 & 0xffff).into()), None)
            }
            // `ldr` and `ldp`, with an offset.
            _ if instruction & 0xbfc0_0000 == 0xb940_0000 => (None, None),
            _ if instruction & 0x7fc0_0000 == 0x2940_0000 => (None, Some(field(10))),
            _ => return None,
        };
        if field(0) == 0 {
            return value;
        }
        if [Some(field(0)), second_dest]
            .iter()
            .flatten()
            .any(|dest| *dest == 0 || SAVED.contains(dest))
        {
            return None;
        }
    }
    None
}

/// Where the system call in `transfer` returns to.
const TRANSFER_RETURN: u64 = 20;

/// Makes a system call, and returns how many bytes it has moved. x10 counts those of earlier tries.
/// A cancellation unwinds from here.
#[unsafe(naked)]
unsafe extern "C-unwind" fn transfer(
    fd: u64,
    buffer: u64,
    len: u64,
    flags: u64,
    address: u64,
    address_len: u64,
    number: c_long,
) -> u64 {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "mov x8, x6",
        "mov x9, x0",
        "mov x10, 0",
        "mov x0, x9",
        "svc 0",
        // An error counts as no bytes.
        "bic x0, x0, x0, asr 63",
        "add x0, x0, x10",
        "ret",
        ".cfi_endproc",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `from_code` finds after these instructions, if each register holds minus its number.
    fn first_argument(instructions: &[u32]) -> Option<i64> {
        #[repr(align(4096))]
        struct Page([u32; 16]);
        let mut page = Page([0; 16]);
        page.0[..instructions.len()].copy_from_slice(instructions);
        // SAFETY: all zeros are an `mcontext_t`.
        let mut state: mcontext_t = unsafe { std::mem::zeroed() };
        state.regs = std::array::from_fn(|index| index.wrapping_neg() as u64);
        state.pc = page.0[instructions.len()..].as_ptr() as u64;
        from_code(&state).map(|value| value as i64)
    }

    #[test]
    fn the_first_argument_is_found_only_where_it_has_survived() {
        let [x0_x19, w0_w20, sxtw_w21, x0_7] = [0xaa13_03e0, 0x2a14_03e0, 0x9340_7ea0, 0xd280_00e0];
        let [x0_x1, x19_x1, ldp_x1_x3, ldp_x1_x0] =
            [0xaa01_03e0, 0xaa01_03f3, 0xa940_0fe1, 0xa940_03e1];
        let [x8_63, ldr_x0, call] = [0xd280_07e8, 0xf940_03e0, 0x9400_0001];
        assert_eq!(first_argument(&[x0_x19, ldp_x1_x3, x8_63, SVC]), Some(-19));
        assert_eq!(first_argument(&[w0_w20, SVC]), Some(0xffff_ffec));
        assert_eq!(first_argument(&[sxtw_w21, SVC]), Some(-21));
        assert_eq!(first_argument(&[x0_x19, x0_7, SVC]), Some(7));
        for between in [x0_x1, x19_x1, ldp_x1_x0, ldr_x0, call] {
            assert_eq!(first_argument(&[x0_x19, between, SVC]), None, "{between:#x}");
        }
        for instructions in [&[][..], &[SVC], &[x0_x19, x8_63]] {
            assert_eq!(first_argument(instructions), None);
        }
    }
}
