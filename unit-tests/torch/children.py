"""Ranks that are multiprocessing's children, which leave by os._exit. Nothing imports symheap."""

import multiprocessing
import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist


def run(rank: int, store: str, crashes: bool) -> None:
    dist.init_process_group("symheap", f"file://{store}", rank=rank, world_size=2)
    if rank == 1 and crashes:
        os._exit(3)
    work = dist.all_reduce(tensor := torch.ones(1 << 20), async_op=True)
    if rank == 0:
        work.wait()
        assert tensor.eq(2).all()
    dist.destroy_process_group()
    if rank == 0:
        # This stands for saving a model.
        time.sleep(1)


if __name__ == "__main__":
    print("the entry point is", sys.modules["_symheap_torch"].__file__, flush=True)
    for method, crashes in ("fork", False), ("forkserver", False), ("fork", True):
        with tempfile.TemporaryDirectory() as folder:
            make = multiprocessing.get_context(method).Process  # type: ignore[attr-defined]
            ranks = [make(target=run, args=[rank, f"{folder}/store", crashes]) for rank in (0, 1)]
            for process in ranks:
                process.start()
            for process in ranks:
                process.join()
        print(method, "gave", *(process.exitcode for process in ranks), flush=True)
