//! Every routine of the C API, as a row for each family: its prototype and its body in C.
//!
//! `Family` explains the placeholders. The bodies call the Rust entry points, which
//! `ffi/src/entry.h` declares, with the macros of `ffi/src/helpers.h`.

use crate::family::{Family, family};
use crate::types::*;

const BITS: &[&str] = &["8", "16", "32", "64", "128"];
const BITS_AND_MEM: &[&str] = &["8", "16", "32", "64", "128", "mem"];
const ACTIVE_SET: &str = "int PE_start, int logPE_stride, int PE_size";
/// An entry point takes the remote side as an address, and the local side as a buffer.
const VERBS: [(&str, &str); 2] = [
    ("put", "ADDRESS(dest), INPUT(source, BYTES(nelems, $W))"),
    ("get", "OUTPUT(dest, BYTES(nelems, $W)), ADDRESS(source)"),
];

pub fn families() -> impl Iterator<Item = Family> {
    current_families().flat_map(Family::with_deprecated).chain(old().map(Family::yielding))
}

/// The families under their current names only, without those that `formerly` adds.
pub fn current_families() -> impl Iterator<Item = Family> {
    [setup(), memory(), teams(), rma(), atomics(), waits(), collectives()].into_iter().flatten()
}

/// What programs for SGI's, Cray's and Open MPI's libraries call, and OpenSHMEM 1.6 lacks.
#[rustfmt::skip]
fn old() -> impl Iterator<Item = Family> {
    // Caches are coherent, so an invalidation only has to keep later loads behind it.
    let caches = ["set_cache_inv(void)", "set_cache_line_inv(void *dest)", "clear_cache_inv(void)", "clear_cache_line_inv(void *dest)",
        "udcflush(void)", "udcflush_line(void *dest)"].map(|rest| family(format!("void shmem_{rest}"), "__atomic_thread_fence(__ATOMIC_ACQUIRE);"));
    // Cray's routines have a parameter for a handle, but only a quiet completes them.
    let transfers = VERBS.map(|(verb, arrays)| {
        family(format!("void shmem_TYPE_{verb}SIZE_nb($T *dest, const $T *source, size_t nelems, int pe, void **handle)"),
            format!("if (handle) {{ *handle = NULL; }} symheap_{verb}_nbi(routine, HANDLE(SHMEM_CTX_DEFAULT), {arrays}, pe);"))
            .typed(OLD_INTEGER | OLD_REAL).without_generic().sized(BITS_AND_MEM)
    });
    let swap = family("long shmem_swap(long *dest, long value, int pe)",
        "const shmem_ctx_t ctx = SHMEM_CTX_DEFAULT; long old; ATOMIC(dest, SWAP, BITS(value), 0, &old, BLOCKING); return old;");
    let bitwise = atomics().into_iter().filter(|row| row.types == BITWISE_AMO).map(|row| row.typed(SIGNED_BITWISE_AMO).without_generic());
    caches.into_iter().chain(transfers).chain([swap]).chain(bitwise)
}

#[rustfmt::skip]
fn setup() -> Vec<Family> {
    vec![
        family("void shmem_init(void)", "symheap_init(routine, SHMEM_THREAD_SERIALIZED, false);"),
        family("int shmem_init_thread(int requested, int *provided)",
            "return provide(symheap_init(routine, requested, false), provided);"),
        family("void start_pes(int npes)", "symheap_init(routine, SHMEM_THREAD_SERIALIZED, true);"),
        family("void shmem_finalize(void)", "symheap_finalize(routine);"),
        family("__attribute__((__noreturn__)) void shmem_global_exit(int status)", "symheap_global_exit(status);"),
        family("void shmem_query_initialized(int *initialized)", "*NOT_NULL(initialized) = symheap_is_initialized();"),
        family("void shmem_query_thread(int *provided)", "*NOT_NULL(provided) = symheap_thread_level();"),
        family("int shmem_my_pe(void)", "return symheap_my_pe(routine);").formerly("_my_pe"),
        family("int shmem_n_pes(void)", "return symheap_n_pes(routine);").formerly("_num_pes"),
        family("int shmem_pe_accessible(int pe)", "return pe < symheap_n_pes(routine) && pe >= 0 && symheap_is_same_program(pe);"),
        family("void shmem_info_get_version(int *major, int *minor)",
            "*NOT_NULL(major) = SHMEM_MAJOR_VERSION; *NOT_NULL(minor) = SHMEM_MINOR_VERSION;"),
        family("void shmem_info_get_name(char *name)", "strcpy(NOT_NULL(name), SHMEM_VENDOR_STRING);"),
        family("void shmem_pcontrol(int level, ...)", "symheap_pcontrol(level);"),
    ]
}

#[rustfmt::skip]
fn memory() -> Vec<Family> {
    let malloc = "return symheap_allocate(routine, CALLER, 1, size, 1, false);";
    vec![
        family("void *shmem_malloc(size_t size)", malloc).formerly("shmalloc"),
        family("void *shmem_malloc_with_hints(size_t size, long hints)", "return symheap_allocate_with_hints(routine, CALLER, size, hints);"),
        family("void *shmem_calloc(size_t count, size_t size)", "return symheap_allocate(routine, CALLER, count, size, 1, true);"),
        family("void *shmem_align(size_t alignment, size_t size)",
            "return symheap_allocate(routine, CALLER, 1, size, alignment, false);").formerly("shmemalign"),
        family("void *shmem_realloc(void *ptr, size_t size)", "return symheap_reallocate(routine, CALLER, ptr, size);").formerly("shrealloc"),
        family("void shmem_free(void *ptr)", "symheap_reallocate(routine, CALLER, ptr, 0);").formerly("shfree"),
        family("int shmem_addr_accessible(const void *addr, int pe)",
            "return pe < symheap_n_pes(routine) && pe >= 0 && symheap_is_symmetric(routine, addr, pe);"),
        family("void *shmem_ptr(const void *dest, int pe)", "return symheap_pointer(routine, HANDLE(SHMEM_TEAM_WORLD), dest, pe);"),
        family("void *shmem_team_ptr(shmem_team_t team, const void *dest, int pe)", "return symheap_pointer(routine, HANDLE(team), dest, pe);"),
    ]
}

#[rustfmt::skip]
fn teams() -> Vec<Family> {
    let create = |team| format!("shmem_ctx_t *result = NOT_NULL(ctx); \
        return (*result = (shmem_ctx_t)symheap_context_create(routine, HANDLE({team}), options & SHMEM_CTX_PRIVATE)) == SHMEM_CTX_INVALID;");
    vec![
        family("int shmem_team_my_pe(shmem_team_t team)", "return symheap_team_facts(routine, HANDLE(team)).rank;"),
        family("int shmem_team_n_pes(shmem_team_t team)", "return symheap_team_facts(routine, HANDLE(team)).size;"),
        family("int shmem_team_get_config(shmem_team_t team, long config_mask, shmem_team_config_t *config)",
            "Facts facts = symheap_team_facts(routine, HANDLE(team)); if (facts.size < 0) { return 1; } \
             if (config_mask & SHMEM_TEAM_NUM_CONTEXTS) { NOT_NULL(config)->num_contexts = facts.num_contexts; } return 0;"),
        family("int shmem_team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team)",
            "return symheap_team_translate(routine, HANDLE(src_team), src_pe, HANDLE(dest_team));"),
        family("int shmem_team_split_strided(shmem_team_t parent_team, int start, int stride, int size, \
                const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team)",
            "return symheap_split_strided(routine, HANDLE(parent_team), start, stride, size, NUM_CONTEXTS(config, config_mask), (Handle *)NOT_NULL(new_team));"),
        family("int shmem_team_split_2d(shmem_team_t parent_team, int xrange, \
                const shmem_team_config_t *xaxis_config, long xaxis_mask, shmem_team_t *xaxis_team, \
                const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team)",
            "return symheap_split_2d(routine, HANDLE(parent_team), xrange, NUM_CONTEXTS(xaxis_config, xaxis_mask), (Handle *)NOT_NULL(xaxis_team), \
             NUM_CONTEXTS(yaxis_config, yaxis_mask), (Handle *)NOT_NULL(yaxis_team));"),
        family("void shmem_team_destroy(shmem_team_t team)", "symheap_team_destroy(routine, HANDLE(team));"),
        family("int shmem_ctx_create(long options, shmem_ctx_t *ctx)", create("SHMEM_TEAM_WORLD")),
        family("int shmem_team_create_ctx(shmem_team_t team, long options, shmem_ctx_t *ctx)", create("team")),
        family("void shmem_ctx_destroy(shmem_ctx_t ctx)", "symheap_context_destroy(routine, HANDLE(ctx));"),
        family("int shmem_ctx_get_team(shmem_ctx_t ctx, shmem_team_t *team)",
            "shmem_team_t *result = NOT_NULL(team); \
             return (*result = (shmem_team_t)symheap_context_team(routine, HANDLE(ctx))) == SHMEM_TEAM_INVALID;"),
        family("void shmem_ctx_session_start(shmem_ctx_t ctx, long options, const shmem_ctx_session_config_t *config, long config_mask)",
            "symheap_session(routine, HANDLE(ctx));"),
        family("void shmem_ctx_session_stop(shmem_ctx_t ctx)", "symheap_session(routine, HANDLE(ctx));"),
    ]
}

#[rustfmt::skip]
fn rma() -> Vec<Family> {
    let strided_verbs = [("put", "ADDRESS(dest), source"), ("get", "dest, ADDRESS(source)")];
    let mut rows = vec![
        family("void shmem_TYPE_p($T *dest, $T value, int pe)", "symheap_put(routine, HANDLE(ctx), ADDRESS(dest), INPUT(&value, $W), pe);").typed(RMA),
        family("$T shmem_TYPE_g(const $T *source, int pe)",
            "$T value; symheap_get(routine, HANDLE(ctx), OUTPUT(&value, $W), ADDRESS(source), pe); return value;").typed(RMA),
        family("void shmem_signal_add(uint64_t *sig_addr, uint64_t signal, int pe)",
            "ATOMIC(sig_addr, ADD, signal, 0, NULL, BLOCKING);").with_generic(),
        family("void shmem_signal_set(uint64_t *sig_addr, uint64_t signal, int pe)",
            "ATOMIC(sig_addr, SWAP, signal, 0, NULL, BLOCKING);").with_generic(),
        family("void shmem_fence(void)", "symheap_fence(routine, HANDLE(ctx));"),
        family("void shmem_quiet(void)", "symheap_quiet(routine, HANDLE(ctx));"),
        family("void shmem_pe_quiet(const int *target_pes, size_t npes)", "symheap_quiet_pes(routine, HANDLE(ctx), target_pes, npes);"),
    ];
    for (nbi, mode) in [("", "BLOCKING"), ("_nbi", "NON_BLOCKING")] {
        rows.extend(VERBS.map(|(verb, arrays)| {
            family(format!("void shmem_TYPE_{verb}SIZE{nbi}($T *dest, const $T *source, size_t nelems, int pe)"),
                format!("symheap_{verb}{nbi}(routine, HANDLE(ctx), {arrays}, pe);")).typed(RMA).sized(BITS_AND_MEM)
        }));
        rows.push(family(format!("void shmem_TYPE_putSIZE_signal{nbi}($T *dest, const $T *source, size_t nelems, \
                                  uint64_t *sig_addr, uint64_t signal, int sig_op, int pe)"),
            format!("symheap_put_signal(routine, HANDLE(ctx), ADDRESS(dest), INPUT(source, BYTES(nelems, $W)), pe, SIGNAL(sig_addr), MODE_{mode});")).typed(RMA).sized(BITS_AND_MEM));
    }
    for (kind, counts, shape) in [("i", "size_t nelems", "1, nelems"), ("ib", "size_t bsize, size_t nblocks", "bsize, nblocks")] {
        rows.extend(strided_verbs.map(|(verb, arrays)| {
            family(format!("void shmem_TYPE_{kind}{verb}SIZE($T *dest, const $T *source, ptrdiff_t dst, ptrdiff_t sst, {counts}, int pe)"),
                format!("symheap_{verb}_strided(routine, HANDLE(ctx), {arrays}, SHAPE($W, {shape}, dst, sst), pe);")).typed(RMA).sized(BITS)
        }));
    }
    rows.into_iter().map(Family::with_context).collect()
}

#[rustfmt::skip]
fn atomics() -> Vec<Family> {
    const EXTENDED: u32 = AMO | FLOATING_AMO;
    // Each of these gives a routine's parameters, and the first four arguments of its ATOMIC.
    let with_value = |amo| ("$T *dest, $T value", format!("dest, {amo}, BITS(value), 0"));
    let increment = || ("$T *dest", "dest, ADD, 1, 0".to_string());
    let compare = ("$T *dest, $T cond, $T value", "dest, COMPARE_SWAP, BITS(value), BITS(cond)".into());
    let fetching = [
        ("fetch", Some("shmem_TYPE_fetch"), EXTENDED, ("const $T *source", "source, LOAD, 0, 0".into())),
        ("swap", Some("shmem_TYPE_swap"), EXTENDED, with_value("SWAP")),
        ("compare_swap", Some("shmem_TYPE_cswap"), AMO, compare),
        ("fetch_inc", Some("shmem_TYPE_finc"), AMO, increment()),
        ("fetch_add", Some("shmem_TYPE_fadd"), AMO, with_value("ADD")),
        ("fetch_and", None, BITWISE_AMO, with_value("AND")),
        ("fetch_or", None, BITWISE_AMO, with_value("OR")),
        ("fetch_xor", None, BITWISE_AMO, with_value("XOR")),
    ];
    let non_fetching = [
        ("set", Some("shmem_TYPE_set"), EXTENDED, with_value("SWAP")),
        ("inc", Some("shmem_TYPE_inc"), AMO, increment()),
        ("add", Some("shmem_TYPE_add"), AMO, with_value("ADD")),
        ("and", None, BITWISE_AMO, with_value("AND")),
        ("or", None, BITWISE_AMO, with_value("OR")),
        ("xor", None, BITWISE_AMO, with_value("XOR")),
    ];
    let mut rows = Vec::new();
    let mut add = |row: Family, old: Option<_>, types| rows.push(old.into_iter().fold(row, Family::formerly).typed(types).with_context());
    for (name, old, types, (parameters, arguments)) in fetching {
        add(family(format!("$T shmem_TYPE_atomic_{name}({parameters}, int pe)"),
            format!("$T old; ATOMIC({arguments}, &old, BLOCKING); return old;")), old, types);
        add(family(format!("void shmem_TYPE_atomic_{name}_nbi($T *fetch, {parameters}, int pe)"),
            format!("ATOMIC({arguments}, NOT_NULL(fetch), NON_BLOCKING);")), None, types);
    }
    for (name, old, types, (parameters, arguments)) in non_fetching {
        add(family(format!("void shmem_TYPE_atomic_{name}({parameters}, int pe)"), format!("ATOMIC({arguments}, NULL, BLOCKING);")), old, types);
    }
    rows
}

#[rustfmt::skip]
fn waits() -> Vec<Family> {
    const WAIT: u32 = AMO | SHORT_WAIT;
    let one = |c, word, compare| format!("CONDITION({c}, {word}, 1, NULL, {compare}, &cmp_value, false)");
    let wait = |c, compare| format!("symheap_wait_all(routine, {});", one(c, "ivar", compare));
    let mut rows = vec![
        family("void shmem_wait_until(long *ivar, int cmp, long cmp_value)", wait("long", "cmp")),
        family("void shmem_wait(long *ivar, long cmp_value)", wait("long", "SHMEM_CMP_NE")),
        family("void shmem_TYPE_wait($T *ivar, $T cmp_value)", wait("$T", "SHMEM_CMP_NE")).typed(OLD_INTEGER).without_generic(),
        family("void shmem_TYPE_wait_until($T *ivar, int cmp, $T cmp_value)", wait("$T", "cmp")).typed(WAIT),
        family("int shmem_TYPE_test($T *ivar, int cmp, $T cmp_value)",
            format!("return symheap_test_all(routine, {});", one("$T", "ivar", "cmp"))).typed(WAIT),
        family("uint64_t shmem_signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value)",
            format!("return symheap_wait_all(routine, {});", one("uint64_t", "sig_addr", "cmp"))),
        family("uint64_t shmem_signal_fetch(const uint64_t *sig_addr)", "return symheap_signal_fetch(routine, ADDRESS(sig_addr));"),
        family("void shmem_set_lock(long *lock)", "symheap_set_lock(routine, ADDRESS(lock));"),
        family("int shmem_test_lock(long *lock)", "return !symheap_try_lock(routine, ADDRESS(lock));"),
        family("void shmem_clear_lock(long *lock)", "symheap_clear_lock(routine, ADDRESS(lock));"),
    ];
    for (vector, parameter, values) in [("", "$T cmp_value", "&cmp_value, false"), ("_vector", "const $T *cmp_values", "cmp_values, true")] {
        let condition = format!("CONDITION($T, ivars, nelems, status, cmp, {values})");
        let mut add = |returns, name: &str, indices, body| rows.push(family(
            format!("{returns} shmem_TYPE_{name}{vector}($T *ivars, size_t nelems, {indices}const int *status, int cmp, {parameter})"), body).typed(WAIT));
        add("void", "wait_until_all", "", format!("symheap_wait_all(routine, {condition});"));
        add("int", "test_all", "", format!("return symheap_test_all(routine, {condition});"));
        for (verb, waits) in [("wait_until", true), ("test", false)] {
            add("size_t", &format!("{verb}_any"), "", format!("return symheap_find_any(routine, {condition}, {waits});"));
            add("size_t", &format!("{verb}_some"), "size_t *indices, ", format!("return symheap_find_some(routine, {condition}, indices, {waits});"));
        }
    }
    rows
}

#[rustfmt::skip]
fn collectives() -> Vec<Family> {
    let mut rows = vec![
        family("void shmem_barrier_all(void)", "symheap_sync(routine, TEAM(SHMEM_TEAM_WORLD), true);"),
        family("void shmem_sync_all(void)", "symheap_sync(routine, TEAM(SHMEM_TEAM_WORLD), false);"),
        family(format!("void shmem_barrier({ACTIVE_SET}, long *pSync)"), "symheap_sync(routine, ACTIVE_SET, true);"),
        family(format!("void shmem_sync({ACTIVE_SET}, long *pSync)"), "symheap_sync(routine, ACTIVE_SET, false);"),
    ];
    // On SHMEM_TEAM_INVALID a team's collective does nothing, and returns non-zero.
    let on_team = |name: &str, parameters: &str, entry: &str, arguments: &str| family(
        format!("int shmem_{name}(shmem_team_t team{parameters})"),
        format!("if (team == SHMEM_TEAM_INVALID) {{ return 1; }} symheap_{entry}(routine, TEAM(team), {arguments}); return 0;"));
    rows.push(on_team("team_sync", "", "sync", "false"));

    for (name, parameters, entry, arguments) in [
        ("broadcast", "size_t nelems, int PE_root", "broadcast", "INPUT(source, BYTES(nelems, $W)), PE_root"),
        ("collect", "size_t nelems", "collect", "INPUT(source, BYTES(nelems, $W))"),
        ("fcollect", "size_t nelems", "fcollect", "INPUT(source, BYTES(nelems, $W))"),
        ("alltoall", "size_t nelems", "alltoall", "source, SHAPE($W, 1, nelems, 1, 1)"),
        ("alltoalls", "ptrdiff_t dst, ptrdiff_t sst, size_t nelems", "alltoall", "source, SHAPE($W, 1, nelems, dst, sst)"),
    ] {
        let (parameters, arguments) = (format!("$T *dest, const $T *source, {parameters}"), format!("ADDRESS(dest), {arguments}"));
        rows.push(on_team(&format!("TYPE_{name}SIZE"), &format!(", {parameters}"), entry, &arguments).typed(RMA).sized(&["mem"]));
        rows.push(family(format!("void shmem_{name}SIZE({parameters}, {ACTIVE_SET}, long *pSync)"),
            format!("symheap_{entry}(routine, ACTIVE_SET, {arguments});")).sized(&["32", "64"]));
    }

    let arrays = |count| format!(", $T *dest, const $T *source, size_t {count}");
    let arguments = |source, op| format!("ADDRESS(dest), {source}, ELEMENT($T, {op})");
    for (ops, types, old_types) in [
        (&["and", "or", "xor"][..], BITWISE_REDUCE, OLD_INTEGER),
        (&["max", "min"], RMA, OLD_INTEGER | OLD_REAL),
        (&["sum", "prod"], RMA | COMPLEX, OLD_INTEGER | OLD_REAL | COMPLEX),
    ] {
        for op in ops {
            let arguments = arguments("INPUT(source, BYTES(nreduce, $W))", op.replace("prod", "product").to_uppercase());
            rows.push(on_team(&format!("TYPE_{op}_reduce"), &arrays("nreduce"), "reduce", &arguments).typed(types));
            rows.push(family(format!("void shmem_TYPE_{op}_to_all($T *dest, const $T *source, int nreduce, {ACTIVE_SET}, $T *pWrk, long *pSync)"),
                format!("symheap_reduce(routine, ACTIVE_SET, {arguments});")).typed(old_types).without_generic());
        }
    }
    for (name, prefix) in [("inscan", "INCLUSIVE"), ("exscan", "EXCLUSIVE")] {
        let arguments = format!("{}, PREFIX_{prefix}", arguments("ADDRESS(source), BYTES(nelems, $W)", "SUM".into()));
        rows.push(on_team(&format!("TYPE_sum_{name}"), &arrays("nelems"), "scan", &arguments).typed(RMA | COMPLEX));
    }
    rows
}
