"""Launches kernels through Triton's own runtime, and checks that each finds its module attached."""

import unittest

import symheap
import symheap.triton as st
import triton
import triton.language as tl
from symheap.triton._kernels import TUNING_RUNS
from triton_driver import Driver

driver = Driver()
triton.runtime.driver.set_active(driver)
unittest.addModuleCleanup(driver.close)
CONFIGS = [triton.Config({}, num_warps=warps) for warps in (1, 2)]


def whoami(out, n):
    tl.store(out, st.my_pe() + n)


class Attach(unittest.TestCase):
    def setUp(self):
        symheap.init()
        self.addCleanup(symheap.finalize)
        self.out = symheap.empty(1, "int32", "cuda")
        self.kernel = st.requires_symheap(triton.jit(whoami))
        driver.launches.clear()

    def assert_launched(self, launches, modules):
        attached = (1, symheap.my_pe(), symheap.n_pes())
        self.assertEqual([state for _, state in driver.launches], [attached] * launches)
        self.assertEqual(len({module for module, _ in driver.launches}), modules)

    def test_each_specialization_is_attached(self):
        for n in (1, 2, 3):
            self.kernel[(1,)](self.out, n)
        self.assert_launched(3, 2)

    def test_a_kernel_from_the_disk_is_attached(self):
        hits = []
        self.kernel.warmup(self.out, 2, grid=(1,))
        with triton.knobs.compilation.scope():
            triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
            st.requires_symheap(triton.jit(whoami))[(1,)](self.out, 2)
        self.assertEqual(hits, [True])
        self.assert_launched(1, 1)

    def test_a_later_init_attaches_again(self):
        compiled = self.kernel[(1,)](self.out, 2)
        symheap.module_finalize(compiled.module)
        symheap.finalize()
        with self.assertRaisesRegex(symheap.Error, "init"):
            compiled[(1, 1, 1)](self.out, 2)
        symheap.init()
        with self.assertRaisesRegex(symheap.Error, 'first pass device="cuda"'):
            compiled[(1, 1, 1)](self.out, 2)
        self.kernel[(1,)](symheap.empty(1, "int32", "cuda"), 2)
        self.assert_launched(2, 1)

    def test_each_configuration_is_attached_and_launched_equally_often(self):
        st.requires_symheap(triton.autotune(CONFIGS, [])(triton.jit(whoami)))[(1,)](self.out, 2)
        self.assert_launched(2 * (1 + TUNING_RUNS) + 1, 2)

    def test_tritons_other_timers_and_its_disk_cache_are_not_used(self):
        tune = triton.autotune(CONFIGS, [], warmup=5, rep=20, cache_results=True)
        for _ in range(2):
            st.requires_symheap(tune(triton.jit(whoami)))[(1,)](self.out, 2)
        self.assert_launched(2 * (2 * (1 + TUNING_RUNS) + 1), 4)

    def test_an_autotuner_above_the_decorator_is_refused(self):
        driver.get_benchmarker = lambda: lambda launch, quantiles: launch()
        with self.assertRaisesRegex(RuntimeError, "above @triton.autotune"):
            triton.autotune(CONFIGS, [])(self.kernel)[(1,)](self.out, 2)

    def test_others_keep_their_hooks(self):
        calls = []
        with triton.knobs.runtime.scope():
            triton.knobs.runtime.jit_post_compile_hook = lambda **_: calls.append("compiled")
            st.requires_symheap(triton.jit(whoami))[(1,)](self.out, 2)
        self.assertEqual(calls, ["compiled"])
        self.assert_launched(1, 1)


unittest.main()
