//! Reads the waits that kernels have put on show.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use symheap_core::{KernelWait, Need, Pe, Word};

use crate::fault;
use crate::kernels::PREDEFINED;
use crate::state::Wait;

/// `None` if the slot is free, or changed hands while it was read.
///
/// # Safety
/// The slot is live.
pub unsafe fn read(pe: &Pe, slot: *const Wait) -> Option<KernelWait> {
    // SAFETY: by the contract. Only this field is borrowed, and it is atomic.
    let turn = unsafe { &(*slot).turn };
    // Acquire pairs with the kernel's release of an odd turn.
    let before = Some(turn.load(Acquire)).filter(|turn| turn % 2 == 1)?;
    // SAFETY: by the contract. Any bits are a valid value, and a torn one is thrown away.
    let Wait { routine, compare, width, is_signed, address, value, count, .. } =
        unsafe { slot.read_volatile() };
    // Keeps the second look at the turn after the fields.
    fence(Acquire);
    if turn.load(Relaxed) != before {
        return None;
    }
    let need = if width == 0 {
        Need::Group { size: count as u32 }
    } else if compare == 0 {
        let predefined = PREDEFINED.into_iter().zip([pe.world(), pe.shared()]);
        let team = predefined
            .into_iter()
            .find(|(handle, _)| *handle == value as usize)
            .map(|(_, team)| team.clone());
        let team = team.or_else(|| pe.team_by_handle(value as usize))?;
        Need::Meeting(team.meeting("a collective of kernels".into(), count as u32, true))
    } else {
        Need::Word(Word {
            address: address as usize,
            width,
            is_signed: is_signed != 0,
            compare: compare.into(),
            wanted: value,
            others: (count as usize).saturating_sub(1),
            ..Word::default()
        })
    };
    Some(KernelWait {
        key: (slot as usize, before),
        routine: fault::name(routine.into()),
        need,
        is_poll: false,
    })
}
