//! On x86-64 the result replaces the call's number.

use super::{SystemCall, is_repeatable, transfers_everything};

/// Changes the registers to which the handler returns, if the signal has interrupted a system call.
/// `seen` is the call that the thread was in just before it was signalled.
pub fn restart(context: &mut libc::ucontext_t, seen: Option<&SystemCall>) {
    use libc::*;

    const SEEN: [c_int; 8] = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9, REG_RSP, REG_RIP];

    let registers = &mut context.uc_mcontext.gregs;
    let get = |register: c_int| registers[register as usize];
    // The `syscall` instruction leaves its return address in rcx.
    let (result, failed) = (get(REG_RAX), get(REG_RAX) == -i64::from(EINTR));
    // A jump through rcx looks the same, and may have no code before it if it starts a page.
    let may_be_short = (1..get(REG_RDX)).contains(&result) && get(REG_RIP) % 4096 >= 8;
    if !(failed || may_be_short) || get(REG_RCX) != get(REG_RIP) {
        return;
    }
    // If the thread entered the call after it was seen, the number is usually in the instruction
    // before: `mov eax, NUMBER`, with no prefix.
    // SAFETY: these bytes are code that the thread has just run.
    let decode = || match unsafe { ((get(REG_RIP) - 8) as *const [u8; 8]).read() } {
        [..0x40 | 0x50.., 0xb8, low, high, 0, 0, 0x0f, 0x05] => {
            Some(u16::from_le_bytes([low, high]))
        }
        // `finish` has the number on top of its stack.
        _ if get(REG_RIP) as usize == finish as *const () as usize + FINISH_RETURN => {
            // SAFETY: the thread has just written that word.
            Some(unsafe { (get(REG_RSP) as *const u16).read() })
        }
        _ => None,
    };
    let seen = seen.filter(|call| {
        SEEN.iter().zip(&call.registers).all(|(register, value)| get(*register) as u64 == *value)
    });
    let number = seen.map(|call| call.number as c_long).or_else(|| decode().map(c_long::from));
    match number {
        Some(number) if failed && is_repeatable(number) => {
            registers[REG_RAX as usize] = number;
            registers[REG_RIP as usize] -= 2;
        }
        Some(number)
            if !failed
                && transfers_everything(number, get(REG_RDI) as c_int, get(REG_R10) as c_int) =>
        {
            registers[REG_RAX as usize] = number;
            registers[REG_R11 as usize] = result;
            registers[REG_RIP as usize] = finish as *const () as i64;
        }
        _ => {}
    }
}

/// Where the system call in `finish` returns to.
const FINISH_RETURN: usize = 19;

/// Makes system call number rax for the rest of a buffer, of which r11 bytes are done, and jumps to
/// rcx with the total. Like a system call it changes no other register, and it leaves the red zone
/// alone. It runs outside the handler, so the program's signals and a cancellation still reach the
/// thread.
#[unsafe(naked)]
unsafe extern "C" fn finish() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa rsp, 0",
        ".cfi_register rip, rcx",
        "2: lea rsp, [rsp - 128]",
        ".cfi_def_cfa_offset 128",
        "push rcx",
        ".cfi_def_cfa_offset 136",
        ".cfi_offset rip, -136",
        "pushfq",
        ".cfi_def_cfa_offset 144",
        "push r11",
        ".cfi_def_cfa_offset 152",
        "push rax",
        ".cfi_def_cfa_offset 160",
        "add rsi, r11",
        "sub rdx, r11",
        // This pads to the offset, and fails to assemble if the code above outgrows it.
        ".org 2b + {returns} - 2, 0x90",
        "syscall",
        "mov r11, [rsp + 8]",
        "sub rsi, r11",
        "add rdx, r11",
        // After an error the count is what was done before.
        "add rax, r11",
        "cmp rax, r11",
        "cmovl rax, r11",
        "add rsp, 16",
        ".cfi_def_cfa_offset 144",
        "popfq",
        ".cfi_def_cfa_offset 136",
        "pop rcx",
        ".cfi_def_cfa_offset 128",
        ".cfi_register rip, rcx",
        "lea rsp, [rsp + 128]",
        ".cfi_def_cfa_offset 0",
        "jmp rcx",
        ".cfi_endproc",
        returns = const FINISH_RETURN,
    )
}
