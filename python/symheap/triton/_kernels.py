"""Links a kernel with the bitcode, and attaches its module before it runs.

All of it is set on the one kernel, so Triton's global hooks stay free for others.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import triton
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner, Heuristics, JITFunction, driver

from .. import _native, find_device_bitcode_library, module_init
from ._extern import IS_INTERPRETED, LIBRARY

if IS_INTERPRETED:
    from . import _interpreter

Kernel = TypeVar("Kernel")
TUNING_RUNS = 50


class AttachedKernel(CompiledKernel):  # type: ignore[misc]
    # How many finalizes came before the init whose state the module holds.
    finalizes: int | None = None

    def launch_metadata(self, *args: Any) -> Any:
        """Triton calls this just before each launch."""
        if (finalizes := _native.finalizes()) != self.finalizes:
            self._init_handles()
            module_init(self.module)
            self.finalizes = finalizes
        return super().launch_metadata(*args)


def compile(src: Any, target: Any = None, options: Any = None, **more: Any) -> Any:
    """As `triton.compile`, for a kernel that calls symheap. It needs no GPU, given a `target`."""
    options = dict(options or {})
    libraries = dict(options.get("extern_libs") or {})
    options["extern_libs"] = {LIBRARY: find_device_bitcode_library(), **libraries}
    if (backend := (target or driver.active.get_current_target()).backend) != "cuda":
        raise ValueError(f"symheap.triton: the target is {backend}; the bitcode is only for CUDA")
    # A call takes a program to be one block, all of whose threads come to it.
    if (blocks := options.get("num_ctas", 1)) != 1:
        raise ValueError(
            f"symheap.triton: {src.name} has num_ctas={blocks}, so each call would act that many "
            "times; use num_ctas=1"
        )
    kernel = triton.compile(src, target, options, **more)
    if b"symheap_state" not in kernel.kernel:
        return kernel
    if kernel.metadata.num_warps != options.get("num_warps", 4):
        raise ValueError(
            f"symheap.triton: {kernel.name} has specialized warps, which would never come to a "
            "call; use warp_specialize=False"
        )
    kernel.__class__ = AttachedKernel
    return kernel


def _time_alike(launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    """Times a configuration, with as many launches on every PE.

    Triton's own timer launches as many as fit in its time, and one PE's last would wait for ever.
    """
    synchronize = (
        (lambda: None) if IS_INTERPRETED else driver.active.get_device_interface().synchronize
    )
    launch()
    synchronize()
    start = time.perf_counter()
    for _ in range(TUNING_RUNS):
        launch()
    synchronize()
    return [(time.perf_counter() - start) * 1e3 / TUNING_RUNS] * len(quantiles)


def _has_tritons_timer(tuner: Any) -> bool:
    """Triton makes one of its own for the options warmup, rep and use_cuda_graph."""
    timer = tuner._do_bench
    return timer is None or getattr(timer, "__module__", "").startswith("triton.")


def _compile_for_launch(src: Any, **options: Any) -> Any:
    # A decorator cannot see those above it, but an autotuner among them is now our caller.
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        tuner = frame.f_locals.get("self") if frame.f_code.co_name == "_bench" else None
        if isinstance(tuner, Autotuner) and _has_tritons_timer(tuner):
            raise RuntimeError(
                f"symheap.triton: each PE would launch {src.name} a different number of times; put "
                "@requires_symheap above @triton.autotune"
            )
    return compile(src, **options)


def requires_symheap(kernel: Kernel) -> Kernel:
    """Lets a kernel call symheap. It goes above `@triton.jit` and any other of Triton's."""
    inner: Any = kernel
    while isinstance(inner, Autotuner | Heuristics):
        if isinstance(inner, Autotuner):
            # A PE that found its results on disk would skip the others' launches.
            inner.cache_results = False
            if _has_tritons_timer(inner):
                inner._do_bench = _time_alike
        inner = inner.fn
    if IS_INTERPRETED and isinstance(inner, _interpreter.Interpreted):
        _interpreter.run_in_place(inner)
        return kernel
    if not isinstance(inner, JITFunction):
        raise TypeError(
            f"symheap.triton.requires_symheap: {kernel!r} is not a kernel; put @triton.jit below it"
        )

    def create_binder() -> Any:
        # Triton sets `compile` here, at the first launch on each device.
        caches = inner.create_binder()
        inner.compile = _compile_for_launch
        return caches

    inner.device_caches = defaultdict(create_binder)
    return kernel
