"""The device that a job computes on, and its precision."""

import torch

from pipelines.resources import Resources


def device_for(resources: Resources) -> torch.device:
    """A job that was allocated a GPU fails without one, instead of running slowly on the CPU."""
    return torch.device("cuda" if resources.gpu_share else "cpu")


def autocast(device: torch.device) -> torch.autocast:
    half = half_precision(device)
    return torch.autocast("cuda" if half else "cpu", half, enabled=bool(half))


def half_precision(device: torch.device) -> torch.dtype | None:
    if device.type != "cuda":
        return None
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def frozen_precision(device: torch.device) -> torch.dtype | None:
    """For a network that is not being trained, a CPU with bfloat16 instructions uses them too."""
    if device.type != "cpu":
        return half_precision(device)
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def frozen_autocast(device: torch.device) -> torch.autocast:
    half = frozen_precision(device)
    return torch.autocast(device.type if half else "cpu", half, enabled=bool(half))
