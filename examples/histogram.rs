//! A histogram whose bins are spread over the PEs. Each PE draws samples and adds to the bin's
//! owner; a reduction then checks that no sample was lost.
//!
//!     cargo build --release --example histogram
//!     oshrun -np 4 target/release/examples/histogram

use symheap::Reduction;

const BINS_PER_PE: usize = 64;
const SAMPLES_PER_PE: u64 = 100_000;

/// A bin for each sample, from a hash of the sample's number.
fn samples(pe: usize, bins: usize) -> impl Iterator<Item = usize> {
    let numbers = (0..SAMPLES_PER_PE).map(move |index| pe as u64 * SAMPLES_PER_PE + index);
    numbers.map(move |number| (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33) as usize % bins)
}

pub fn main() -> symheap::Result<()> {
    let shmem = symheap::init()?;
    let (me, npes) = (shmem.my_pe(), shmem.n_pes());
    let counts = shmem.alloc::<u64>(BINS_PER_PE)?;

    for bin in samples(me, npes * BINS_PER_PE) {
        shmem.pe(bin / BINS_PER_PE)?.add(&counts[bin % BINS_PER_PE], 1);
    }
    shmem.barrier()?;

    // Anyone can draw any PE's samples again, so each PE checks the bins that it owns.
    let mut expected = vec![0; npes * BINS_PER_PE];
    (0..npes).flat_map(|pe| samples(pe, npes * BINS_PER_PE)).for_each(|bin| expected[bin] += 1);
    assert_eq!(counts.to_vec(), expected[me * BINS_PER_PE..][..BINS_PER_PE]);

    let total = shmem.alloc::<u64>(1)?;
    total[0].store(counts.iter().map(|count| count.load()).sum());
    shmem.world().reduce(&total, &total, Reduction::Sum)?;
    if me == 0 {
        println!("{} samples in {} bins", total[0].load(), npes * BINS_PER_PE);
    }
    shmem.finalize()
}
