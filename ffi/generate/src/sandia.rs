//! Sandia OpenSHMEM's `shmemx_` routines, as rows like those of `table`, and their header.

use crate::family::{Family, family};
use crate::{emit, table};

/// The generic names of what Sandia had as extensions before OpenSHMEM 1.6 took them in.
const STANDARDIZED: &[&str] = &[
    "shmem_ibput",
    "shmem_ibget",
    "shmem_signal_add",
    "shmem_signal_set",
    "shmem_sum_inscan",
    "shmem_sum_exscan",
];

pub fn families() -> impl Iterator<Item = Family> {
    let standardized = table::current_families()
        .filter(|family| STANDARDIZED.contains(&&*family.generic_name()))
        .map(|family| family.renamed("shmem_", "shmemx_"));
    standardized.chain(setup()).chain(counting()).chain(performance()).map(Family::yielding)
}

#[rustfmt::skip]
fn setup() -> Vec<Family> {
    vec![
        family("double shmemx_wtime(void)", "struct timespec now; clock_gettime(CLOCK_MONOTONIC, &now); return now.tv_sec + now.tv_nsec / 1e9;"),
        family("char *shmemx_nodename(void)", "static struct utsname host; uname(&host); return host.nodename;"),
        family("void shmemx_register_gettid(shmemx_gettid_t gettid_fn)", "symheap_set_thread_ids(gettid_fn);"),
        family("void shmemx_heap_preinit(void)", "symheap_init(routine, SHMEM_THREAD_SERIALIZED, false);"),
        family("int shmemx_heap_preinit_thread(int requested, int *provided)", "return provide(symheap_init(routine, requested, false), provided);"),
        family("void shmemx_heap_create(void *base, size_t size, int device_type, int device_index)",
            "symheap_heap_create(routine, ADDRESS(NOT_NULL(base)), size, device_index);"),
        family("void shmemx_heap_postinit(void)", "symheap_sync(routine, TEAM(SHMEM_TEAM_WORLD), true);"),
    ]
}

/// A `shmemx_ct_t` is the address of a signal in the heap.
#[rustfmt::skip]
fn counting() -> Vec<Family> {
    let on_word = |prototype, body| family(prototype, format!("const shmem_ctx_t ctx = SHMEM_CTX_DEFAULT; long *word = (long *)NOT_NULL(ct); {body}"));
    vec![
        family("void shmemx_ct_create(shmemx_ct_t *ct)", "shmemx_ct_t *result = NOT_NULL(ct); *result = symheap_allocate(routine, CALLER, 1, sizeof(long), 1, true);"),
        family("void shmemx_ct_free(shmemx_ct_t *ct)", "symheap_reallocate(routine, CALLER, *NOT_NULL(ct), 0); *ct = NULL;"),
        on_word("long shmemx_ct_get(shmemx_ct_t ct)", "return (long)symheap_signal_fetch(routine, ADDRESS(word));"),
        on_word("void shmemx_ct_set(shmemx_ct_t ct, long value)", "int pe = symheap_my_pe(routine); long old; ATOMIC(word, SWAP, BITS(value), 0, &old, BLOCKING);"),
        on_word("void shmemx_ct_wait(shmemx_ct_t ct, long wait_for)", "symheap_wait_all(routine, CONDITION(long, word, 1, NULL, SHMEM_CMP_GE, &wait_for, false));"),
        on_word("void shmemx_putmem_ct(shmemx_ct_t ct, void *dest, const void *source, size_t nelems, int pe)",
            "const int signal = 1, sig_op = SHMEM_SIGNAL_ADD; \
             symheap_put_signal(routine, HANDLE(ctx), ADDRESS(dest), INPUT(source, nelems), pe, SIGNAL(word), MODE_BLOCKING);"),
        on_word("void shmemx_getmem_ct(shmemx_ct_t ct, void *dest, const void *source, size_t nelems, int pe)",
            "symheap_get(routine, HANDLE(ctx), OUTPUT(dest, nelems), ADDRESS(source), pe); ATOMIC(word, ADD, 1, 0, NULL, BLOCKING);"),
    ]
}

#[rustfmt::skip]
fn performance() -> Vec<Family> {
    let mut rows = vec![
        family("void shmemx_pcntr_get_completed_target(uint64_t *cntr_value)", "*NOT_NULL(cntr_value) = symheap_served(routine);"),
        family("void shmemx_pcntr_get_all(shmem_ctx_t ctx, shmemx_pcntr_t *pcntr)",
            "const Counters all = symheap_counters(routine, HANDLE(ctx)); \
             *NOT_NULL(pcntr) = (shmemx_pcntr_t){all.issued.writes, all.issued.reads, all.completed.writes, all.completed.reads, symheap_served(routine)};"),
    ];
    for stage in ["issued", "completed"] {
        rows.extend(["write", "read"].map(|kind| family(format!("void shmemx_pcntr_get_{stage}_{kind}(shmem_ctx_t ctx, uint64_t *cntr_value)"),
            format!("*NOT_NULL(cntr_value) = symheap_counters(routine, HANDLE(ctx)).{stage}.{kind}s;"))));
    }
    rows
}

pub fn header() -> String {
    let functions = Vec::from_iter(families().flat_map(|family| family.functions()));
    let taken = functions.iter().map(|each| (each.name.clone(), each.parameters.clone())).collect();
    let unless_a_macro =
        |family: &Family, text| format!("#ifndef {}\n{text}#endif\n", family.generic_name());
    let (mut overloads, mut generics) = (String::new(), String::new());
    for family in families().filter(|family| family.has_generic) {
        overloads += &unless_a_macro(&family, emit::overloads(&family, &taken));
        generics += &unless_a_macro(&family, emit::generic(&family));
    }
    include_str!("../templates/sandia.h")
        .replace("@PROTOTYPES@", &String::from_iter(functions.iter().map(emit::yielding_prototype)))
        .replace("@OVERLOADS@", &overloads)
        .replace("@GENERICS@", &generics)
}

/// The definitions of the `wanted` functions, for `api.c`.
pub fn definitions(wanted: impl Fn(&str) -> bool) -> String {
    let functions = families().flat_map(|family| family.functions());
    functions.filter(|each| wanted(&each.name)).map(|each| emit::weak_definition(&each)).collect()
}
