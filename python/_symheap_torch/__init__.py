"""Makes "symheap" a back end of torch.distributed. Importing torch calls `register`.

This stands outside the package, so that a program which never asks for the back end loads nothing
else of symheap.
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
    handlers = getattr(sys.modules.get("torch.distributed.rendezvous"), "_rendezvous_handlers", {})
    if "env" not in handlers:
        return
    from_environment = handlers["env"]

    def from_any_launcher(url: str, **options: Any) -> Iterator[Any]:
        # Only torchrun sets RANK. A handler is not told the back end, but init_process_group has it.
        backend = str(sys._getframe(1).f_locals.get("backend"))
        if "symheap" in backend and "RANK" not in os.environ and "rank=" not in url:
            from symheap.torch._start import rendezvous

            yield rendezvous()
        else:
            yield from from_environment(url, **options)

    handlers["env"] = from_any_launcher


def create(options: Any, _: object) -> Any:
    from symheap.torch._start import create_group

    return create_group(options)
