//! Every Fortran routine, with the C function that it is made from.

use crate::family::{Family, Function, family};
use crate::{emit, sandia, table};

/// A C function's parts, under a Fortran name.
pub struct Routine {
    pub name: String,
    pub returns: String,
    pub parameters: String,
    pub body: String,
}

/// The routines that have C's name, after `shmem_`.
const SAME: &str = "init finalize global_exit my_pe n_pes pe_accessible addr_accessible ptr \
    info_get_version fence quiet barrier_all barrier alltoall32 alltoall64 alltoalls32 alltoalls64 \
    clear_cache_inv set_cache_inv clear_cache_line_inv set_cache_line_inv udcflush udcflush_line";

/// The routines whose names do not start with `shmem_`, and C's.
const UNPREFIXED: [(&str, &str); 4] = [
    ("start_pes", "start_pes"),
    ("my_pe", "shmem_my_pe"),
    ("num_pes", "shmem_n_pes"),
    ("shmemx_wtime", "shmemx_wtime"),
];

/// The sizes in names, and C's. In Fortran 4 and 8 count bytes, and the others bits.
#[rustfmt::skip]
const SIZES: [(&str, &str); 5] = [("4", "32"), ("8", "64"), ("32", "32"), ("64", "64"), ("128", "128")];
/// The default types that puts and gets name, and their bits.
#[rustfmt::skip]
const DEFAULT_TYPES: [(&str, &str); 6] = [
    ("character", "8"), ("complex", "64"), ("double", "64"), ("integer", "32"), ("logical", "32"), ("real", "32"),
];

/// The types that other routines name, and C's.
type Types = &'static [(&'static str, &'static str)];
const INTEGERS: Types = &[("int4", "int"), ("int8", "long")];
const REALS: Types = &[("real4", "float"), ("real8", "double")];
const COMPLEXES: Types = &[("comp4", "complexf"), ("comp8", "complexd")];
/// Not in the specification, but Open MPI has their reductions.
const SHORT: Types = &[("int2", "short")];
const QUAD: Types = &[("real16", "longdouble")];

/// Each routine's name in Fortran and in C, both after `shmem_`.
#[rustfmt::skip]
fn names() -> Vec<(String, String)> {
    let mut names = Vec::from_iter(SAME.split(' ').map(|name| (name.into(), name.into())));
    for (verb, nbi) in [("put", ""), ("get", ""), ("put", "_nbi"), ("get", "_nbi"), ("iput", ""), ("iget", "")] {
        let mem = (!verb.starts_with('i')).then_some(("mem", "mem"));
        let sized = SIZES.into_iter().chain(mem).map(|(size, bits)| (format!("{verb}{size}"), bits));
        let typed = DEFAULT_TYPES.map(|(name, bits)| (format!("{name}_{verb}"), bits));
        names.extend(sized.chain(typed).map(|(name, bits)| (name + nbi, format!("{verb}{bits}{nbi}"))));
    }
    for verb in ["broadcast", "collect", "fcollect"] {
        names.extend(SIZES[..4].iter().map(|(size, bits)| (format!("{verb}{size}"), format!("{verb}{bits}"))));
    }
    for (verbs, types) in [
        ("fetch set swap", &[INTEGERS, REALS][..]),
        ("add cswap fadd finc inc wait wait_until", &[INTEGERS]),
        ("and_to_all or_to_all xor_to_all", &[SHORT, INTEGERS]),
        ("max_to_all min_to_all", &[SHORT, INTEGERS, REALS, QUAD]),
        ("sum_to_all prod_to_all", &[SHORT, INTEGERS, REALS, QUAD, COMPLEXES]),
    ] {
        for (name, c) in types.concat() {
            names.extend(verbs.split(' ').map(|verb| (format!("{name}_{verb}"), format!("{c}_{verb}"))));
        }
    }
    let untyped = [("put", "put64"), ("get", "get64"), ("swap", "int_swap"), ("wait", "int_wait"), ("wait_until", "int_wait_until")];
    names.extend(untyped.map(|(name, c)| (name.into(), c.into())));
    names
}

/// The routines that no C function is like, in the form of the table's rows.
#[rustfmt::skip]
fn own_rows() -> Vec<Family> {
    vec![
        family("void shmem_info_get_name(char *name, int string_length)", "pad(name, string_length, SHMEM_VENDOR_STRING);"),
        family("void shpalloc(void **addr, int length, int *errcode, int aborts)",
            "*errcode = symheap_allocate_words(routine, CALLER, addr, length, aborts);"),
        family("void shpclmove(void **addr, int length, int *status, int aborts)",
            "*status = symheap_resize_words(routine, CALLER, addr, length, aborts);"),
        family("void shpdeallc(void **addr, int *errcode, int aborts)", "*errcode = symheap_free_words(routine, ADDRESS(*addr), aborts);"),
        family("void shmem_set_lock(int *lock)", "symheap_set_packed_lock(routine, ADDRESS(lock));"),
        family("int shmem_test_lock(int *lock)", "return !symheap_try_packed_lock(routine, ADDRESS(lock));"),
        family("void shmem_clear_lock(int *lock)", "symheap_clear_packed_lock(routine, ADDRESS(lock));"),
    ]
}

fn body(function: &Function) -> String {
    // REAL*16 has the size of `long double`, but on x86-64 another format.
    let body = emit::body(function).replace("ELEMENT(long double, ", "REAL16_ELEMENT(");
    if body.contains("symheap_init(") { format!("HIDE_EXCEPTIONS; {body}") } else { body }
}

/// The full names of the routines that have a C function's body, and of that function.
fn shared_bodies() -> impl Iterator<Item = (String, String)> {
    let prefixed =
        names().into_iter().map(|(name, c)| (format!("shmem_{name}"), format!("shmem_{c}")));
    prefixed.chain(UNPREFIXED.map(|(name, c)| (name.into(), c.into())))
}

/// Fortran's names, each with the C function that does the same job.
pub fn counterparts() -> impl Iterator<Item = (String, String)> {
    let heap = [("shpalloc", "shmalloc"), ("shpclmove", "shrealloc"), ("shpdeallc", "shfree")];
    shared_bodies().chain(heap.map(|(name, c)| (name.into(), c.into())))
}

pub fn all() -> Vec<Routine> {
    let families = table::families().chain(sandia::families());
    let in_c = Vec::from_iter(families.flat_map(|family| family.functions()));
    let own = Vec::from_iter(own_rows().iter().flat_map(Family::functions));
    let shared = shared_bodies().map(|(name, c)| {
        let function = in_c.iter().find(|function| function.name == c);
        (name, function.unwrap_or_else(|| panic!("the table has no {c}")))
    });
    let routines = shared.chain(own.iter().map(|function| (function.name.clone(), function)));
    Vec::from_iter(routines.map(|(name, function)| Routine {
        name,
        returns: function.returns.clone(),
        parameters: function.parameters.clone(),
        body: body(function),
    }))
}
