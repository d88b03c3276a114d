"""A back end for Triton on the test libcuda. A launch only notes the state in its module."""

import ctypes
import struct
from types import SimpleNamespace
from typing import Any

from triton.backends.compiler import GPUTarget

cuda = ctypes.CDLL("libcuda.so.1")
Pointer = ctypes.c_void_p


class Driver:
    def __init__(self) -> None:
        self.utils = self
        context = Pointer()
        assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        assert not cuda.cuCtxSetCurrent(context)
        self.modules: list[Pointer] = []
        # Each launch's module, and the first fields of its state: attached, me and npes.
        self.launches: list[tuple[int, tuple[int, ...]]] = []

    def close(self) -> None:
        assert not any(map(cuda.cuModuleUnload, self.modules))

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", 90, 32)

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_shared_mem": 227 << 10}

    def get_device_interface(self) -> Any:
        return SimpleNamespace(synchronize=lambda: None)

    def load_binary(self, name: str, cubin: bytes, *_: int) -> tuple[Any, ...]:
        """Gives the module, its function, and counts of registers, spills and threads."""
        module = Pointer()
        state = b" symheap_state[]" if b"\0symheap_state\0" in cubin else b""
        assert not cuda.cuModuleLoadDataEx(ctypes.byref(module), b".version 8.0" + state, 0, 0, 0)
        self.modules.append(module)
        return module.value, module.value, 32, 0, 1024

    def unload_module(self, module: int) -> None:
        pass

    def state_of(self, module: int) -> bytes:
        at, size = Pointer(), ctypes.c_size_t()
        found = ctypes.byref(at), ctypes.byref(size)
        assert not cuda.cuModuleGetGlobal_v2(*found, Pointer(module), b"symheap_state")
        state = ctypes.create_string_buffer(size.value)
        assert not cuda.cuMemcpy(state, at, size)
        return state.raw

    def launcher_cls(self, source: Any, metadata: Any) -> Any:
        def launch(x: int, y: int, z: int, stream: int, module: int, *_: Any) -> None:
            self.launches.append((module, struct.unpack_from("QII", self.state_of(module))))

        return launch
