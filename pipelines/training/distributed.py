"""This process's part in data-parallel training. Alone, every function here does nothing."""

from typing import Any

import torch
from torch import Tensor, distributed, nn


def is_parallel() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    return distributed.get_rank() if is_parallel() else 0


def count() -> int:
    return distributed.get_world_size() if is_parallel() else 1


def own_part(rows: Tensor, dim: int = 0) -> Tensor:
    return rows.tensor_split(count(), dim)[rank()]


def summed(values: Tensor) -> Tensor:
    if is_parallel():
        distributed.all_reduce(values)
    return values


def as_the_first_says(answer: bool, device: torch.device) -> bool:
    """So that no rank takes another path than the others."""
    if not is_parallel():
        return answer
    return bool(summed(torch.tensor(float(answer and not rank()), device=device)))


def synchronised(model: nn.Module) -> nn.Module:
    """`model`, with its gradients averaged over the ranks."""
    if not is_parallel():
        return model
    # Buffers are shared once an epoch, by `share_statistics`. torch 2.13 renamed the option.
    option = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
    options: dict[str, Any] = {option: False}
    return nn.parallel.DistributedDataParallel(model, **options)


def share_statistics(model: nn.Module) -> None:
    """Each rank's batch statistics come from its own images, so all take the mean."""
    for buffer in model.buffers() if is_parallel() else ():
        if buffer.is_floating_point():
            summed(buffer).div_(count())
