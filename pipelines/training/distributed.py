"""Helpers for data-parallel training. In a single process, they leave their arguments unchanged."""

from typing import Any

import torch
from torch import Tensor, distributed, nn


def is_parallel() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    return distributed.get_rank() if is_parallel() else 0


def world_size() -> int:
    return distributed.get_world_size() if is_parallel() else 1


def local_slice(rows: Tensor, dim: int = 0) -> Tensor:
    """This rank's share of `rows`."""
    return rows.tensor_split(world_size(), dim)[rank()]


def sum_over_ranks(values: Tensor) -> Tensor:
    """Sums in place."""
    if is_parallel():
        distributed.all_reduce(values)
    return values


def broadcast_flag(flag: bool, device: torch.device) -> bool:
    """Rank 0's value of `flag`, so that every rank takes the same branch."""
    if not is_parallel():
        return flag
    return bool(sum_over_ranks(torch.tensor(float(flag and not rank()), device=device)))


def data_parallel(model: nn.Module) -> nn.Module:
    """Wraps `model` so that its gradients are averaged over the ranks."""
    if not is_parallel():
        return model
    # Buffers are averaged once an epoch instead, by `average_buffers`. torch 2.13 renamed the option.
    option = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
    options: dict[str, Any] = {option: False}
    return nn.parallel.DistributedDataParallel(model, **options)


def average_buffers(model: nn.Module) -> None:
    """Averages batch norm's running statistics, which each rank computed from its own images."""
    for buffer in model.buffers() if is_parallel() else ():
        if buffer.is_floating_point():
            sum_over_ranks(buffer).div_(world_size())
