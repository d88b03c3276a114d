//! What the compiler infers of the location parameter, and what the public types show.

use std::ops::Deref;
use std::rc::Rc;

use symheap::{Array, Compare, Peer, Reduction, Result, Signal, Space, Sym};

use crate::{NPES, as_job};

struct Field<'a>(Array<'a, u64>);

impl Deref for Field<'_> {
    type Target = [Sym<u64>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[test]
fn a_program_on_the_host_names_no_location_and_can_debug_any_type() {
    as_job(&[NPES], || -> Result<()> {
        let shmem = symheap::init()?;
        let (world, me) = (shmem.world(), shmem.my_pe());
        let space: Space<'_> = world.space(64)?;
        let (own, array): (Peer, Array<u64>) = (shmem.pe(me)?, space.alloc(2)?);
        let (shared, field) = (Rc::new(shmem.alloc(2)?), Field(shmem.alloc(2)?));
        let (borrowed, word, none): (&Array<u64>, &Sym<u64>, &[Sym<u64>]) =
            (&array, &array[0], &[]);

        own.put::<u64>(&shared, &[1, 2])?;
        own.put(&field, &*shared)?;
        own.put([borrowed].first().unwrap(), &*field)?;
        own.write::<u64>(word, own.fetch_add::<u64>(word, 0));
        own.put_signal(&array[..0], &[], word, Signal::Add(2))?;
        own.get(&mut [], none)?;
        assert_eq!(shmem.wait_until_any::<u64>(none, Compare::Equal, 0), None);
        world.reduce::<u64>(&field, &shared, Reduction::Max)?;
        assert_eq!(Array::to_vec(&array), Vec::from_iter(array.iter().map(Sym::load)));

        let lock = shmem.alloc_lock()?;
        let shown = [
            format!("{array:?}"),
            format!("{shmem:?}"),
            format!("{:?}", *shmem),
            format!("{world:?}"),
            format!("{space:?}"),
            format!("{own:?}"),
            format!("{:?}", own.when(word, 5)),
            format!("{:?}", lock.acquire()),
            shmem.nonblocking(|scope| Ok(format!("{scope:?}")))?,
        ];
        let expected = [
            "[3, 2]",
            &format!("Shmem {{ my_pe: {me}, n_pes: 4, .. }}"),
            "Context { is_default: true, n_pes: 4, .. }",
            &format!("Team {{ my_pe: {me}, n_pes: 4, .. }}"),
            "Space { on_gpu: false, n_pes: 4, .. }",
            &format!("Peer {{ pe: {me}, .. }}"),
            &format!("Triggered {{ pe: {me}, threshold: 5, .. }}"),
            "LockGuard { .. }",
            "Scope { .. }",
        ];
        assert_eq!(shown, expected);
        assert!(format!("{lock:?}").starts_with("Lock { address: 0x"));
        shmem.finalize()
    });
}
