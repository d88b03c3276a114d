"""Trains a small model in each way, to the losses that Gloo gives. Usage: training.py [DEVICE]"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import symheap.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

Wrap = Callable[[nn.Sequential, Any], nn.Module]

warnings.simplefilter("ignore", FutureWarning)
device = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cpu")
if device.type == "cuda":
    device = torch.device("cuda", torch.cuda.current_device())
dist.init_process_group("symheap")
me = dist.get_rank()


def replicate(model: nn.Sequential, group: Any) -> nn.Module:
    return DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.05)


def with_unused_parameters(model: nn.Sequential, group: Any) -> nn.Module:
    model.unused = nn.Parameter(torch.zeros(3, device=device))
    return DistributedDataParallel(
        model, process_group=group, find_unused_parameters=True, gradient_as_bucket_view=True
    )


def with_sparse_gradients(model: nn.Sequential, group: Any) -> nn.Module:
    model[0] = nn.Embedding(50, 32, sparse=True, device=device)
    return replicate(model, group)


def with_a_hook(model: nn.Sequential, group: Any) -> nn.Module:
    replicated = DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.05)
    replicated.register_comm_hook(group, fp16_compress_hook)
    return replicated


def with_calls_in_callbacks(model: nn.Sequential, group: Any) -> nn.Module:
    """Gloo gives these calls no order, so there each bucket's end before the next's begin."""

    def hook(state, bucket):  # type: ignore[no-untyped-def]
        future = powerSGD_hook.powerSGD_hook(state, bucket)
        if group is gloo:
            future.wait()
        return future

    replicated = DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.001)
    replicated.register_comm_hook(powerSGD_hook.PowerSGDState(group, 4, 2), hook)
    return replicated


def shard_flat(model: nn.Sequential, group: Any) -> nn.Module:
    return FullyShardedDataParallel(model, group, device_id=device)


def shard_each(model: nn.Sequential, group: Any) -> nn.Module:
    for module in model[1], model[3], model:
        fully_shard(module, mesh=DeviceMesh.from_group(group, device.type))
    return model


def losses(wrap: Wrap, group: Any) -> torch.Tensor:
    # A sharded model must start alike everywhere, and a replicated one is broadcast.
    torch.manual_seed(0 if wrap in (shard_flat, shard_each) else me)
    layers = [nn.Embedding(50, 32), nn.Linear(32, 301), nn.Tanh(), nn.Linear(301, 301)]
    model = wrap(nn.Sequential(*layers, nn.Tanh(), nn.Linear(301, 1)).to(device), group)
    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.02), []
    words = torch.randint(50, [64], generator=torch.Generator().manual_seed(me)).to(device)
    for _ in range(12):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(words)[:, 0], (words % 3).float())
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        history.append(loss.item())
    return torch.tensor(history)


gloo = dist.new_group(backend="gloo")
replicating = [replicate, with_unused_parameters, with_sparse_gradients, with_a_hook]
replicating.append(with_calls_in_callbacks)
for wrap in *replicating, shard_flat, shard_each:
    # Sharding changes no loss, and some releases of Gloo get fully_shard's wrong.
    reference = wrap if wrap in replicating else replicate
    ours, theirs = losses(wrap, dist.group.WORLD), losses(reference, gloo)
    is_lossy = wrap in (with_a_hook, with_calls_in_callbacks)
    torch.testing.assert_close(ours, theirs, rtol=1e-3 if is_lossy else 1e-5, atol=0)
    assert ours[-1] < 0.8 * ours[0], ours
    if me == 0:
        print(f"passed: {wrap.__name__}, from {ours[0]:.6f} to {ours[-1]:.6f}", flush=True)
# Gloo's destructor can deadlock on the GIL with a thread that is still dropping its last work.
dist.barrier(gloo)
dist.destroy_process_group()
