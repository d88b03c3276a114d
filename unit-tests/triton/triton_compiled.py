"""Compiles kernels to cubins for sm_90 with no GPU, and checks what a GPU would need of them."""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import sample_kernels as kernels
import symheap
import symheap.triton as st
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

sys.path.append(str(Path(__file__).parents[1] / "device/ptx"))
from paths import GLOBAL_LOAD, fewest

TOUCH = GLOBAL_LOAD + r"|st\.(?!param|local)|atom"
H100 = GPUTarget("cuda", 90, 32)
TYPES = {"signals": "*u64", "a": "*fp16", "b": "*fp16", "team": "i64", "step": "i32", "n": "i32"}


def source(kernel, **constants):
    types = {name: TYPES.get(name, "*i32") for name in kernel.arg_names}
    types |= dict.fromkeys(constants, "constexpr")
    aligned = [["tt.divisibility", 16]]
    hints = {(index,): aligned for index, kind in enumerate(types.values()) if kind[0] == "*"}
    return ASTSource(kernel, types, constants, hints)


def build(kernel, options=None, **constants):
    return st.compile(source(kernel, **constants), H100, options)


def entry(compiled):
    return re.sub(r"(?m)^\s*\.loc.*", "", compiled.asm["ptx"].partition(".entry")[2])


def ptxas_report(compiled):
    with tempfile.TemporaryDirectory() as work:
        # A Triton may have two assemblers, of which this is the older.
        Path(work, "kernel.ptx").write_text(
            re.sub(r"\.version .*", ".version 8.7", compiled.asm["ptx"])
        )
        command = [triton.knobs.nvidia.ptxas.path, "-v", "-arch=sm_90a", "kernel.ptx"]
        return subprocess.check_output(command, cwd=work, stderr=subprocess.STDOUT, text=True)


@triton.jit
def product(a, b, signals, n, WAITS_IN_LOOP: tl.constexpr):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    st.signal_wait(signals, 1, st.CMP_GE)
    for k in range(n):
        if WAITS_IN_LOOP:
            st.signal_wait(signals, k, st.CMP_GT)
        total = tl.dot(tl.load(a + k * 4096 + tile), tl.load(b + k * 4096 + tile), total)
    tl.store(a + tile, total.to(tl.float16))


@triton.jit
def specialized(a, b, n):
    left = tl.make_tensor_descriptor(a, [128, n], [n, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [128, n], [n, 1], [128, 64])
    result = tl.make_tensor_descriptor(a, [128, n], [n, 1], [128, 128])
    total = tl.zeros((128, 128), tl.float32)
    for k in tl.range(0, n, 64, warp_specialize=True):
        total = tl.dot(left.load([st.my_pe(), k]), right.load([0, k]).T, total)
    result.store([0, 0], total.to(tl.float16))


@tl.core.extern
def declared_as_in_pytorch(name, arguments, _semantic=None):
    """It has integers for pointers, and a result where C has none."""
    overloads = {tuple(each.dtype for each in arguments): (name.value, tl.int32)}
    return tl.core.extern_elementwise(
        "", "", list(arguments), overloads, False, _semantic=_semantic
    )


@triton.jit
def by_nvshmem_names(a, b, n):
    transfer = (a.to(tl.int64), b.to(tl.int64), n.to(tl.int64), n)
    declared_as_in_pytorch("nvshmemx_putmem_block", transfer)
    declared_as_in_pytorch("nvshmem_barrier_all", ())


@triton.jit
def to_neighbour(a, b, n):
    offsets = tl.arange(0, 1024)
    tl.store(st.ptr(a, n) + offsets, tl.load(b + offsets))


@triton.jit
def wrong_constant(a, signals, n, SWAPS: tl.constexpr):
    if SWAPS:
        st.signal_wait(signals, st.CMP_EQ, 1)
    else:
        st.signal_op(signals, 1, st.CMP_LE, n)


@triton.jit
def misuse(a, signals, n, CASE: tl.constexpr):
    if CASE == 0:
        st.put(a + tl.arange(0, 8), a, 1, 0)
    elif CASE == 1:
        st.get(a, signals, 1, 0)
    elif CASE == 2:
        st.signal_wait(a, 1, st.CMP_EQ)
    elif CASE == 3:
        st.put(n, a, 1, 0)
    elif CASE == 4:
        st.put(a, a, n / 2, 0)
    else:
        st.signal_op(signals, 1, st.SIGNAL_ADD, n)


class Compiled(unittest.TestCase):
    def test_every_call_fits_the_largest_block(self):
        compiled = build(kernels.every_call, {"num_warps": 32}, N=4096)
        ptx, cubin = compiled.asm["ptx"], compiled.asm["cubin"]
        self.assertEqual(cubin[:4], b"\x7fELF")
        # The driver must find the state, and nothing may be left for it to link.
        self.assertRegex(ptx, r"\.visible \.const .* symheap_state\[")
        self.assertIn(b"\0symheap_state\0", cubin)
        self.assertNotIn(".extern .func", ptx)
        # All shared memory is Triton's, and so is every barrier but the whole block's.
        self.assertNotRegex(ptx, r"(?m)^\s*\.shared ")
        barriers = re.findall(r"\bbar(?:rier)?\.(?:sync|red\S* %\w+,)\s+(\w+)", ptx)
        self.assertEqual(set(barriers), {"0"})
        # Other PEs write what a kernel reads, so no load may be served by the read-only cache.
        self.assertNotIn(".nc.", ptx)

    def test_a_signal_is_released_between_two_barriers(self):
        body = entry(build(misuse, CASE=5))
        barrier, add = r"barrier\.sync", r"atom\.release\.sys\.global\.add"
        self.assertEqual(fewest(body, barrier, [add]), 2)
        for wrong in ([add, barrier, barrier], [barrier, barrier, add], [add, add]):
            self.assertRaises(LookupError, fewest, body, barrier, wrong)
        # A thread that is not the first touches no memory. blocks.cpp counts the signals.
        self.assertEqual(fewest(body, TOUCH, [r"mov.*%tid\.x"]), 0)

    def test_a_neighbours_copy_is_as_aligned_as_ones_own(self):
        aligned = {(index,): [["tt.divisibility", 16]] for index in (0, 1)}
        types = {"a": "*fp16", "b": "*fp16", "n": "i32"}
        compiled = st.compile(ASTSource(to_neighbour, types, attrs=aligned), H100)
        self.assertEqual(re.findall(r"st\.global\S*", compiled.asm["ptx"]), ["st.global.v4.b32"])

    def test_an_unattached_kernel_traps_at_once(self):
        body = entry(build(misuse, CASE=5))
        attached = r"ld\.const.*\[symheap_state\]"
        self.assertEqual(fewest(body, attached, []), 1)
        to_trap = body.replace("ret;", "exit;").replace("trap;", "trap.reached; ret;")
        self.assertEqual(fewest(to_trap, TOUCH + r"|call|barrier", [attached, "trap"]), 0)

    def test_a_product_stays_pipelined(self):
        compiled = build(product, WAITS_IN_LOOP=False)
        self.assertIn("wgmma.mma_async", compiled.asm["ptx"])
        self.assertIn("cp.async", compiled.asm["ptx"])
        self.assertNotIn("serialized", ptxas_report(compiled))

    def test_no_load_starts_before_its_wait(self):
        self.assertNotIn("cp.async", build(product, WAITS_IN_LOOP=True).asm["ptx"])

    def test_nvshmem_names_link_as_pytorch_declares_them(self):
        library = symheap.prefix() / "nvshmem/lib/libnvshmem_device.bc"
        options = {"extern_libs": {"libnvshmem_device": str(library)}}
        ptx = triton.compile(source(by_nvshmem_names), H100, options).asm["ptx"]
        self.assertIn("symheap_state", ptx)
        self.assertNotIn("callprototype", ptx)
        self.assertEqual(re.findall(r"\.extern \.func (\w+)", ptx), ["__assertfail"])

    def assert_refused(self, message, compile_it):
        with self.assertRaises((triton.CompilationError, ValueError)) as caught:
            compile_it()
        self.assertRegex(f"{caught.exception} {caught.exception.__cause__}", message)

    def test_bad_arguments_are_named(self):
        messages = [
            "dst is a block of shape .*pass a scalar",
            "dst points to fp16, and src to uint64",
            "signal points to fp16; use uint64",
            "dst is a int32; pass a pointer",
            "count is a fp32; pass an integer",
        ]
        for case, message in enumerate(messages):
            self.assert_refused(message, lambda case=case: build(misuse, CASE=case))

    def test_wrong_constants_are_named(self):
        self.assert_refused("value is a comparison", lambda: build(wrong_constant, SWAPS=True))
        self.assert_refused(
            "op is 6; pass one of SIGNAL", lambda: build(wrong_constant, SWAPS=False)
        )

    def test_kernels_that_would_go_wrong_are_refused(self):
        plain = source(misuse, CASE=5)
        self.assert_refused("requires_symheap above", lambda: triton.compile(plain, H100))
        self.assert_refused("use num_ctas=1", lambda: build(misuse, {"num_ctas": 2}, CASE=5))
        self.assert_refused("warp_specialize=False", lambda: build(specialized))
        amd = GPUTarget("hip", "gfx90a", 64)
        self.assert_refused("only for CUDA", lambda: st.compile(plain, amd))


unittest.main()
