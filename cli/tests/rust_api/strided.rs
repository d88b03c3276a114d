//! Strided transfers, compared with a plain model of them. `gpu` runs the same cases on GPU memory.

use symheap::{Array, ErrorKind, Location, Result, Shmem, Strided};

use crate::{NPES, on_each_route};

/// The length of the arrays that `transfers` takes.
pub const LEN: usize = 64;

pub fn shape(count: usize, block: usize, dest_stride: isize, source_stride: isize) -> Strided {
    Strided { count, block, dest_stride, source_stride }
}

fn pattern(pe: usize) -> Vec<u16> {
    Vec::from_iter((1..=LEN).map(|index| (100 * pe + index) as u16))
}

/// Where element `index` of the transfer lies, on a side with that stride.
fn position(shape: Strided, stride: isize, index: usize) -> usize {
    let block = index / shape.block;
    let place = if stride < 0 { shape.count - 1 - block } else { block };
    place * stride.unsigned_abs() + index % shape.block
}

/// What zeros become when they receive the transfer. `value` is given an element's index in the
/// transfer.
fn model(shape: Strided, value: impl Fn(usize) -> u16) -> Vec<u16> {
    let mut dest = vec![0; LEN];
    for index in 0..shape.count * shape.block {
        dest[position(shape, shape.dest_stride, index)] = value(index);
    }
    dest
}

pub fn transfers(
    shmem: &Shmem,
    dest: &Array<u16, impl Location>,
    source: &Array<u16, impl Location>,
) -> Result<()> {
    let me = shmem.my_pe();
    let (own, next, previous) = (shmem.pe(me)?, (me + 1) % NPES, (me + NPES - 1) % NPES);
    let peer = shmem.pe(next)?;
    own.put(source, &pattern(me))?;
    let check = |expected: &[u16], transfer: &dyn Fn() -> Result<()>| {
        own.put(dest, &[0; LEN])?;
        shmem.barrier()?;
        transfer()?;
        shmem.barrier()?;
        assert_eq!(dest.to_vec(), expected);
        Result::Ok(())
    };

    for shape in [
        shape(4, 1, 3, 2),
        shape(8, 3, 3, 7),
        shape(4, 2, 2, 2),
        shape(4, 2, -5, 3),
        shape(4, 2, 3, -4),
        shape(4, 3, 4, 0),
        // The last block ends with both slices.
        shape(4, 4, 20, -20),
        shape(1, LEN, 0, 0),
        shape(0, 2, 1000, 1000),
        shape(1000, 0, 1000, 1000),
    ] {
        let from = |pe| model(shape, |at| pattern(pe)[position(shape, shape.source_stride, at)]);
        check(&from(previous), &|| peer.put_strided(dest, source, shape))?;
        check(&from(next), &|| peer.get_strided_symmetric(dest, source, shape))?;
        let mut local = [0; LEN];
        peer.get_strided(&mut local, source, shape)?;
        assert_eq!(local[..], from(next), "{shape:?}");
    }

    for piece in [shape(2, 1, 3, 2), shape(2, 3, 4, 8), shape(3, 2, -2, -5), shape(0, 1, 1, 1)] {
        let (whole, each) =
            (Strided { count: NPES * piece.count, ..piece }, piece.count * piece.block);
        let expected = model(whole, |at| {
            pattern(at / each)[position(whole, whole.source_stride, me * each + at % each)]
        });
        check(&expected, &|| shmem.world().alltoall_strided(dest, source, piece))?;
    }
    Ok(())
}

fn refusals(shmem: &Shmem, array: &Array<u16>, next: usize) -> Result<()> {
    let (peer, world, before) = (shmem.pe(next)?, shmem.world(), array.to_vec());
    let mut local = [1; LEN];
    for (bad, message) in [
        (
            shape(4, 2, 21, 2),
            "the destination has 64 elements, where 4 blocks of 2 at a stride of 21 need 65",
        ),
        (shape(4, 2, 2, -21), "the source has 64 elements"),
        (shape(1, LEN + 1, 0, 0), "the destination has 64 elements"),
        (shape(usize::MAX, usize::MAX / 2, isize::MIN, 0), "the destination has 64 elements"),
        (shape(2, 3, -2, 3), "blocks of 3 elements overlap at the destination's stride of -2"),
    ] {
        for result in [
            peer.put_strided(array, &local, bad),
            peer.get_strided(&mut local, array, bad),
            peer.get_strided_symmetric(array, array, bad),
        ] {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(message), "{error}");
        }
    }
    // One piece would fit, but not one for each member.
    for result in [
        world.alltoall_strided(array, &local, shape(3, 1, 6, 1)),
        world.alltoall_strided(array, &local, shape(3, 1, 1, 6)),
        world.alltoall_strided(array, &local, shape(usize::MAX, 1, 1, 1)),
        world.alltoall_strided(array, &array[1..], shape(1, 1, 2, 2)),
    ] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    shmem.barrier()?;
    assert_eq!((array.to_vec(), local), (before, [1; LEN]));
    Ok(())
}

#[test]
fn strided_transfers_move_their_blocks_and_no_others() {
    on_each_route(|shmem, next, _| {
        let (dest, source) = (shmem.alloc(LEN)?, shmem.alloc(LEN)?);
        transfers(shmem, &dest, &source)?;
        refusals(shmem, &source, next)
    });
}
