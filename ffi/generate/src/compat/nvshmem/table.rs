//! NVSHMEM's families of routines.

use super::row::{BOTH, DEVICE, GROUPS, HALVES, HOST, Row, STREAM, WARPGROUP, row};
use crate::types::*;

const ALL: u8 = BOTH | GROUPS | STREAM;
const MOVED: u32 = RMA | HALVES;
const BITS: &[&str] = &["8", "16", "32", "64", "128"];
const BITS_AND_MEM: &[&str] = &["8", "16", "32", "64", "128", "mem"];
const ARRAYS: &str = "$T *dest, const $T *source";
const SIGNAL: &str = "uint64_t *sig_addr, uint64_t signal, int sig_op, int pe";

/// The routines that are written by hand, in the template or in `include/symheap/nvshmem/`.
#[rustfmt::skip]
pub const BY_HAND: &[(u8, &str)] = &[
    (HOST, "nvshmem_init nvshmem_init_thread nvshmem_query_thread nvshmem_finalize nvshmemx_init_attr \
        nvshmemx_hostlib_init_attr nvshmemx_hostlib_finalize nvshmemx_init_status nvshmemx_get_uniqueid \
        nvshmemx_set_attr_uniqueid_args nvshmemx_set_attr_mpi_comm_args nvshmemx_cumodule_init \
        nvshmemx_cumodule_finalize nvshmemx_culibrary_init nvshmemx_culibrary_finalize nvshmem_malloc \
        nvshmem_calloc nvshmem_align nvshmem_free nvshmemx_buffer_register nvshmemx_buffer_unregister \
        nvshmemx_buffer_unregister_all nvshmem_team_split_strided nvshmem_team_split_2d \
        nvshmem_team_get_config nvshmem_team_destroy nvshmemx_collective_launch \
        nvshmemx_collective_launch_attr nvshmemx_collective_launch_query_gridsize nvshmemx_qp_create \
        nvshmemx_status_string"),
    (BOTH, "nvshmem_info_get_name nvshmem_info_get_version nvshmemx_vendor_get_version_info \
        nvshmemx_mc_ptr nvshmemx_ask_smem"),
    (DEVICE, "nvshmemx_give_smem nvshmemx_release_smem"),
];

pub fn rows() -> impl Iterator<Item = Row> {
    [queries(), rma(), queue_pairs(), regions(), atomics(), waits(), collectives()]
        .into_iter()
        .flatten()
}

#[rustfmt::skip]
fn queries() -> Vec<Row> {
    vec![
        row(BOTH, "int my_pe()"),
        row(BOTH, "int n_pes()"),
        row(BOTH, "int team_my_pe(nvshmem_team_t team)"),
        row(BOTH, "int team_n_pes(nvshmem_team_t team)"),
        row(BOTH, "int team_translate_pe(nvshmem_team_t src_team, int src_pe, nvshmem_team_t dest_team)"),
        row(BOTH, "void *ptr(const void *dest, int pe)").device("symheap::ptr(const_cast<void *>(dest), pe)"),
        row(BOTH, "void global_exit(int status)").host("shmem_global_exit($ARGS)").device("$NV::exit_from_kernel($ARGS)"),
    ]
}

#[rustfmt::skip]
fn rma() -> Vec<Row> {
    let signal = |set: &str, add: &str| format!(
        "$NV::signal_op(__func__, sig_op) == SHMEM_SIGNAL_SET ? {set}sig_addr, signal, pe) : {add}sig_addr, signal, pe)");
    let mut rows = vec![
        row(BOTH | STREAM, "void TYPE_p($T *dest, $T value, int pe)").typed(MOVED),
        row(BOTH | STREAM, "$T TYPE_g(const $T *source, int pe)").typed(MOVED).stream("$NV::g(__func__, stream, $ARGS)"),
        row(BOTH | STREAM, format!("void signal_op({SIGNAL})")).extension().named("signal_set")
            .device("$NV::signal_in_kernel($ARGS)")
            .host(signal("$NV::named::signal_set(__func__, ", "$NV::named::signal_add(__func__, "))
            .stream(signal("$ON.signal_set(", "$ON.signal_add(")),
        row(BOTH, "uint64_t signal_fetch(const uint64_t *sig_addr)"),
        row(BOTH, "void signal_counted_reset(uint64_t *sig_addr)").extension()
            .device("symheap::signal_set(sig_addr, 0, symheap::my_pe())")
            .host("($NV::named::signal_set(__func__, sig_addr, 0, $NV::named::my_pe(__func__)), $NV::named::quiet(__func__))"),
        row(BOTH | GROUPS, "void fence()"),
        row(ALL, "void quiet()"),
        // The proxy learns that a source may change only when its put completes.
        row(ALL, "void flush()").extension().named("quiet").host("$NV::named::quiet(__func__)"),
    ];
    for nbi in ["", "_nbi"] {
        for verb in ["put", "get"] {
            rows.push(row(ALL, format!("void TYPE_{verb}SIZE{nbi}({ARRAYS}, size_t nelems, int pe)")).typed(MOVED).sized(BITS_AND_MEM).transfer());
        }
        rows.push(row(ALL, format!("void TYPE_putSIZE_signal{nbi}({ARRAYS}, size_t nelems, {SIGNAL})")).typed(MOVED).sized(BITS_AND_MEM).transfer());
    }
    rows.extend(["iput", "iget"].map(|verb| {
        row(ALL, format!("void TYPE_{verb}SIZE({ARRAYS}, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe)")).typed(MOVED).sized(BITS)
    }));
    rows
}

#[rustfmt::skip]
fn queue_pairs() -> Vec<Row> {
    let on_pair = |forms, name: &str, returns, parameters: &str, ours: &str| {
        row(forms, format!("{returns} qp_{name}({parameters}, nvshmemx_qp_handle_t qp)")).extension().device(format!("$NV::qp_{ours}($ARGS)"))
    };
    let mut rows = vec![
        on_pair(DEVICE, "TYPE_p", "void", "$T *dest, $T value, int pe", "p").typed(MOVED),
        on_pair(DEVICE, "TYPE_g", "$T", "const $T *source, int pe", "g").typed(MOVED),
        on_pair(DEVICE, "signal_op", "void", SIGNAL, "signal").named("signal_set"),
    ];
    for name in ["put", "put_nbi", "get", "get_nbi", "put_signal", "put_signal_nbi"] {
        let parameters = format!("{ARRAYS}, size_t nelems, {}", if name.contains("signal") { SIGNAL } else { "int pe" });
        rows.push(on_pair(DEVICE | GROUPS, &format!("TYPE_{name}"), "void", &parameters, "transfer<$ROUTINE>").typed(MOVED).named(name));
    }
    rows.extend(["quiet", "fence"].map(|name| {
        row(DEVICE | GROUPS, format!("void qp_{name}(int pe, const nvshmemx_qp_handle_t *qps, int num_qps)")).extension().device(format!("$NV::qp_{name}($ARGS)"))
    }));
    rows
}

#[rustfmt::skip]
fn regions() -> Vec<Row> {
    let (start, stop) = ("nvshmemx_region_handle_t *handle, const nvshmemx_region_attrs_t *attrs", "nvshmemx_region_handle_t handle");
    let rows = [
        row(HOST, format!("int region_start({start})")).host("$NV::start_region($ARGS)"),
        row(HOST, format!("int region_stop({stop})")).host("$NV::thread_region().stop($ARGS)"),
        row(DEVICE, format!("int region_start_block({start})")).device("$NV::start_block_region($ARGS)"),
        row(DEVICE, format!("int region_stop_block({stop})")).device("$NV::stop_block_region($ARGS)"),
        row(BOTH, "int region_is_active(uint32_t hints, int *active)")
            .host("$NV::thread_region().is_active($ARGS)").device("$NV::block_region().is_active($ARGS)"),
    ];
    rows.map(Row::extension).into()
}

#[rustfmt::skip]
fn atomics() -> Vec<Row> {
    let with_value = |returns, name: &str| format!("{returns} TYPE_atomic_{name}($T *dest, $T value, int pe)");
    let mut rows = vec![
        row(BOTH, "$T TYPE_atomic_fetch(const $T *source, int pe)").typed(AMO | FLOATING_AMO),
        row(BOTH, with_value("void", "set")).typed(AMO | FLOATING_AMO),
        row(BOTH, with_value("$T", "swap")).typed(AMO | FLOATING_AMO),
        row(BOTH, "$T TYPE_atomic_compare_swap($T *dest, $T cond, $T value, int pe)").typed(AMO),
        row(BOTH, "void TYPE_atomic_inc($T *dest, int pe)").typed(AMO),
        row(BOTH, "$T TYPE_atomic_fetch_inc($T *dest, int pe)").typed(AMO),
        row(DEVICE, "$T TYPE_atomic_fetch(const $T *source, int pe)").typed(HALVES).device("$NV::fetch_half($ARGS)"),
        row(DEVICE, with_value("void", "set")).typed(HALVES).device("void($NV::swap_half($ARGS))"),
        row(DEVICE, with_value("$T", "swap")).typed(HALVES).device("$NV::swap_half($ARGS)"),
        row(DEVICE, with_value("void", "add")).typed(FLOATING_AMO | HALVES).extension(),
        row(DEVICE, with_value("$T", "fetch_add")).typed(FLOATING_AMO | HALVES).extension(),
    ];
    for (op, types) in [("add", AMO), ("and", BITWISE_AMO), ("or", BITWISE_AMO), ("xor", BITWISE_AMO)] {
        rows.push(row(BOTH, with_value("void", op)).typed(types));
        rows.push(row(BOTH, with_value("$T", &format!("fetch_{op}"))).typed(types));
    }
    rows
}

#[rustfmt::skip]
fn waits() -> Vec<Row> {
    const WAIT: u32 = AMO | SHORT_WAIT;
    let signal = "signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value)";
    let mut rows = vec![
        row(DEVICE | STREAM, "void TYPE_wait_until($T *ivar, int cmp, $T cmp_value)").typed(WAIT),
        row(DEVICE, "int TYPE_test($T *ivar, int cmp, $T cmp_value)").typed(WAIT),
        row(DEVICE, format!("uint64_t {signal}")),
        row(STREAM, format!("void {signal}")),
    ];
    for (vector, values) in [("", "$T cmp_value"), ("_vector", "const $T *cmp_values")] {
        let mut add = |forms, returns, name: &str, indices| rows.push(row(forms,
            format!("{returns} TYPE_{name}{vector}($T *ivars, size_t nelems, {indices}const int *status, int cmp, {values})")).typed(WAIT));
        add(DEVICE | STREAM, "void", "wait_until_all", "");
        add(DEVICE, "int", "test_all", "");
        for verb in ["wait_until", "test"] {
            add(DEVICE, "size_t", &format!("{verb}_any"), "");
            add(DEVICE, "size_t", &format!("{verb}_some"), "size_t *indices, ");
        }
    }
    rows
}

#[rustfmt::skip]
fn collectives() -> Vec<Row> {
    let on_team = |name: &str, rest: &str| row(ALL, format!("int {name}(nvshmem_team_t team{rest})"));
    let mut rows = vec![on_team("barrier", "").also(WARPGROUP).host("($NV::named::quiet(__func__), $NV::named::team_sync(__func__, $ARGS))")];
    rows.extend(["sync", "team_sync"].map(|name| on_team(name, "").named("sync").host("$NV::named::team_sync(__func__, $ARGS)")));
    // A program may choose its GPU after init, and then make no call but a barrier before it
    // launches a kernel. So these two attach the GPU.
    rows.extend(["barrier_all", "sync_all"].map(|name| {
        row(ALL, format!("void {name}()")).host(format!("($NV::bind_if_chosen(__func__), $NV::named::{name}(__func__))"))
    }));
    for (name, root) in [("alltoall", ""), ("fcollect", ""), ("broadcast", ", int PE_root")] {
        rows.push(on_team(&format!("TYPE_{name}SIZE"), &format!(", {ARRAYS}, size_t nelems{root}")).typed(MOVED).sized(&["mem"]));
    }
    let arrays = format!(", {ARRAYS}, size_t nreduce");
    for (ops, types) in [(&["And", "Or", "Xor"][..], BITWISE_REDUCE), (&["Max", "Min", "Sum", "Prod"], MOVED)] {
        for op in ops {
            let (name, how) = (format!("TYPE_{}_reduce", op.to_lowercase()), format!("<symheap::detail::Reduction::{op}>"));
            let on_host = |helper| format!("$NV::{helper}{how}(__func__, $NV::team(__func__, team), dest, source, nreduce)");
            rows.push(on_team(&name, &arrays).typed(types & !HALVES));
            rows.extend((types & HALVES != 0).then(|| on_team(&name, &arrays).typed(HALVES).host(on_host("reduce"))));
            rows.push(on_team(&format!("{name}scatter"), &arrays).typed(types).host(on_host("reduce_scatter"))
                .device(format!("$NV::reduce_scatter{how}($ARGS)"))
                .stream(format!("$NV::on<true>(__func__, stream).{}_reduce($ARGS)", op.to_lowercase())));
        }
    }
    rows
}
