//! Chooses the algorithms of a team's collectives in kernels, by the cost model. Every member has
//! the same model and knows all members' areas, so they choose alike.

use symheap_runtime::collective::{KernelModel, Model};

use crate::state::{NOTICE_COUNT, SCRATCH_COUNT, SCRATCH_HALF_BYTES, Tuning};

/// What a member can get eagerly in one collective. The rest of a half is for the gaps.
const MOST_DELIVERED: usize = SCRATCH_HALF_BYTES - 16 * NOTICE_COUNT;
/// The sizes that are tried are multiples of this.
const STEP: usize = 256;

/// `areas` has each member's area, and `is_one_program` says whether all run one executable.
pub fn choose(model: Model, mut areas: impl Iterator<Item = u16>, is_one_program: bool) -> Tuning {
    let has_scratch = areas.all(|area| usize::from(area) < SCRATCH_COUNT);
    // Within a node, an exchange costs no more than the copy that would save it.
    if model.nodes == 1 || model.members > NOTICE_COUNT || !has_scratch {
        return Tuning::default();
    }
    // Only a transfer to an array refuses another executable's static data, and an eager collective
    // makes none.
    if !is_one_program {
        return Tuning::default();
    }
    let kernels = KernelModel::new(model);
    let largest = |senders: usize, is_eager: fn(KernelModel, usize) -> bool| {
        let sizes = (STEP..=MOST_DELIVERED / senders).step_by(STEP);
        sizes.take_while(|size| is_eager(kernels, *size)).last().unwrap_or(0) as u32
    };
    Tuning {
        eager_broadcast: largest(1, KernelModel::prefers_eager_broadcast),
        eager_reduce: largest(model.members, KernelModel::prefers_eager_reduce),
        eager_each: largest(model.members, KernelModel::prefers_eager_each),
        ends_with_notices: kernels.prefers_notices().into(),
    }
}

#[cfg(test)]
mod tests {
    use symheap_base::Costs;

    use super::*;

    fn tuning(costs: Costs, nodes: usize, members: usize) -> Tuning {
        choose(Model { costs, nodes, members }, [0].into_iter(), true)
    }

    #[test]
    fn what_is_sent_eagerly_fits_in_a_half_even_if_copies_are_free() {
        let costs = Costs { bandwidth: 1e9, copy_rate: 1e9, overhead: 0.0, ..Costs::TCP };
        for members in 2..=NOTICE_COUNT {
            let Tuning { eager_broadcast, eager_reduce, eager_each, .. } =
                tuning(costs, 2, members);
            let each = eager_reduce.max(eager_each) as usize;
            // The data starts up to 15 bytes in.
            assert!(each > 0 && 15 + members * each.next_multiple_of(16) <= SCRATCH_HALF_BYTES);
            assert!(15 + eager_broadcast as usize <= SCRATCH_HALF_BYTES);
        }
    }

    #[test]
    fn a_team_needs_a_scratch_on_every_member_and_a_notice_for_each() {
        let (model, last) =
            (Model { costs: Costs::TCP, nodes: 2, members: 2 }, SCRATCH_COUNT as u16);
        assert_ne!(choose(model, [0, last - 1].into_iter(), true), Tuning::default());
        assert_eq!(choose(model, [0, last].into_iter(), true), Tuning::default());
        assert_eq!(tuning(Costs::HARDWARE, 2, NOTICE_COUNT + 1), Tuning::default());
    }

    #[test]
    fn the_choice_follows_the_costs_and_the_size_of_the_team() {
        // With slow copies, the model's limits are below the scratch's.
        let costs = Costs { copy_rate: 2e3, ..Costs::HARDWARE };
        let (usual, distant) = (tuning(costs, 4, 4), tuning(Costs { latency: 4.0, ..costs }, 4, 4));
        assert!(distant.eager_reduce > usual.eager_reduce && distant.eager_each > usual.eager_each);
        assert!(tuning(costs, 32, 32).eager_reduce < usual.eager_reduce);
        assert_eq!([4, 64].map(|pes| tuning(Costs::TCP, pes, pes).ends_with_notices), [1, 0]);
    }
}
