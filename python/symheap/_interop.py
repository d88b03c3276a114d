"""Other libraries' names for types and devices. None is imported unless the program asks for it."""

import importlib
import re
import sys
from typing import Any

from ._errors import InvalidArgument
from ._native import Array

ANY_GPU = -1
PYTHON_TYPES: dict[object, str] = {int: "int64", float: "float64", complex: "complex128"}


def dtype_name(dtype: Any) -> str:
    """Takes a name, a Python type, or a type of NumPy's, CuPy's or PyTorch's."""
    if dtype is None:
        return "float32"
    if isinstance(dtype, type):
        numpy = sys.modules.get("numpy")
        if numpy and issubclass(dtype, numpy.generic):
            return str(numpy.dtype(dtype))
        return PYTHON_TYPES.get(dtype, dtype.__name__)
    return str(dtype).strip().lower().removeprefix("torch.")


def gpu_of(routine: str, device: object) -> int | None:
    """None for the host. It also takes a number, or a device of PyTorch's, CuPy's or cuda.core's."""
    number = getattr(device, "device_id", getattr(device, "id", device))
    name = f"cuda:{number}" if isinstance(number, int) else str(device).strip().lower()
    if device is None or name in ("cpu", "cpu:0"):
        return None
    found = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    if not found:
        raise InvalidArgument(f'{routine}: {device!r} is not a device; use "cpu" or "cuda"')
    if found[1]:
        return int(found[1])
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else ANY_GPU


def to_numpy(array: Array, dtype: Any, copy: bool | None) -> Any:
    """`Array.__array__`."""
    numpy = importlib.import_module("numpy")
    if array.dtype == "bfloat16":
        # NumPy itself lacks the type.
        bfloat16 = importlib.import_module("ml_dtypes").bfloat16
        view = numpy.asarray(memoryview(array.view("uint16"))).view(bfloat16)
    else:
        view = numpy.asarray(memoryview(array))
    return numpy.array(view, dtype) if copy else numpy.asarray(view, dtype)
