"""Builds the optimiser, with a learning rate and a weight decay for each group of parameters."""

from collections import defaultdict
from typing import Any

import torch
from torch import nn

from pipelines.models.classifier import Classifier
from pipelines.models.zoo import layer_groups
from pipelines.settings import TrainSettings


def build_optimizer(
    model: Classifier, train: TrainSettings, device: torch.device
) -> torch.optim.Optimizer:
    """An optimiser of the parameters that are not frozen. Call `set_rate` before each step."""
    groups = _parameter_groups(model, train)
    # The fused step skips an overflow on the device, without making the host wait.
    fused = device.type in ("cpu", "cuda")
    if train.optimizer == "adamw":
        return torch.optim.AdamW(groups, betas=(train.momentum, 0.999), fused=fused)
    return torch.optim.SGD(groups, momentum=train.momentum, fused=fused)


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    """Gives the last layer the learning rate `rate`, and each earlier one its share of it."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group.get("lr_scale", 1)  # An older checkpoint has no scale.


def zero_missing_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Gives every parameter of SGD a momentum buffer before the loss scaler can skip a step.

    Fused SGD allocates the buffers uninitialised in its first step, and a step that overflows
    does not fill them. Starting from zero gives the same update as a first step.
    """
    for group in optimizer.param_groups:
        for parameter in group["params"] if group.get("momentum") else ():
            state = optimizer.state[parameter]
            if state.get("momentum_buffer") is None:
                state["momentum_buffer"] = torch.zeros_like(parameter)


def _parameter_groups(model: Classifier, train: TrainSettings) -> list[dict[str, Any]]:
    scales = _rate_scales(model, train.layer_decay or 1)
    undecayed = _undecayed(model.network) if train.optimizer == "adamw" else set()
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.network.named_parameters():
        if parameter.requires_grad:
            decay = 0 if name in undecayed else train.weight_decay
            groups[scales.get(name, 1), decay].append(parameter)
    return [
        {"params": parameters, "lr_scale": scale, "weight_decay": decay}
        for (scale, decay), parameters in groups.items()
    ]


def _rate_scales(model: Classifier, layer_decay: float) -> dict[str, float]:
    layers = layer_groups(model) if layer_decay != 1 else []
    return {
        name: layer_decay**depth for depth, layer in enumerate(reversed(layers)) for name in layer
    }


def _undecayed(network: nn.Module) -> set[str]:
    """The names of biases, normalisation weights, and learned positions and tokens."""
    listed = set(network.no_weight_decay()) if hasattr(network, "no_weight_decay") else set()  # type: ignore[operator]
    return {
        name
        for name, parameter in network.named_parameters()
        if name in listed
        or name.rpartition(".")[2] in _LEARNED_INPUTS
        or (not nn.parameter.is_lazy(parameter) and parameter.ndim <= 1)
    }


_LEARNED_INPUTS = (
    *("pos_embed", "cls_token", "reg_token", "dist_token"),
    *("relative_position_bias_table", "attention_biases"),
)
