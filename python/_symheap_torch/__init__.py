"""Makes symheap a back end of torch.distributed, and of its symmetric memory.

Importing torch calls `register`. This stands outside the package, so that a program which never
asks for a back end loads nothing else of symheap.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any


def register() -> None:
    import torch.distributed as dist

    if not dist.is_available() or hasattr(dist.Backend, "SYMHEAP"):
        return
    dist.Backend.register_backend("symheap", create, extended_api=True, devices=["cpu", "cuda"])
    offer_symmetric_memory()
    handlers = getattr(sys.modules.get("torch.distributed.rendezvous"), "_rendezvous_handlers", {})
    if "env" not in handlers:
        return
    from_environment = handlers["env"]

    def from_any_launcher(url: str, **options: Any) -> Iterator[Any]:
        # Only torchrun sets RANK. A handler is not told the back end, but init_process_group has it.
        backend = str(sys._getframe(1).f_locals.get("backend")).lower()
        if "symheap" in backend and "RANK" not in os.environ and "rank=" not in url:
            from symheap.torch._start import rendezvous

            yield rendezvous()
        else:
            yield from from_environment(url, **options)

    handlers["env"] = from_any_launcher


def offer_symmetric_memory() -> None:
    """PyTorch knows a back end only once its library is loaded, so set_backend must load it."""
    memory: Any = getattr(sys.modules["torch._C._distributed_c10d"], "_SymmetricMemory", None)
    if not (select := getattr(memory, "set_backend", None)):
        return

    def set_backend(name: str) -> None:
        if name.strip().upper() == "SYMHEAP":
            from symheap.torch import symmetric_memory

            symmetric_memory.register()
            name = "SYMHEAP"
        select(name)

    memory.set_backend = staticmethod(set_backend)


def create(options: Any, _: object) -> Any:
    from symheap.torch._start import create_group

    # PyTorch would give this group every device's tensors, whatever the program has asked for.
    backend = str(sys._getframe(1).f_locals.get("backend", "symheap"))
    if any(not pair.strip().lower().endswith("symheap") for pair in backend.split(",")):
        raise ValueError(
            f'symheap cannot share a group with another back end, as in "{backend}"; give each its '
            'own group, with new_group(backend="symheap")'
        )
    return create_group(options)
