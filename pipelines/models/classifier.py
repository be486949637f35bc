"""A uniform wrapper for any network, which exposes its head, stages and layers to probe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.errors import InputError
from pipelines.settings.normalisation import IMAGENET

IMAGENET_MEAN, IMAGENET_STD = IMAGENET.mean, IMAGENET.std
# The layer that every network has: its own pooled features, which its classifier takes in.
EMBEDDING = "embedding"


@dataclass(frozen=True)
class Layer:
    """A source of features: the output of `module` pooled over positions, or its input.

    The features of the modules in `twins` are averaged with those of `module`.
    """

    module: str
    pooling: Literal["avg", "max", "flat", "input"] = "avg"
    channels_last: bool = False
    twins: tuple[str, ...] = ()

    def pooled(self, values: Tensor) -> Tensor:
        if self.pooling in ("flat", "input") or values.ndim == 2:
            return values.flatten(1).to(torch.float32, copy=True)
        tokens = self.channels_last or values.ndim == 3
        positions = (values.movedim(-1, 1) if tokens else values).flatten(2).float()
        return positions.mean(2) if self.pooling == "avg" else positions.amax(2)


class Classifier(nn.Module):
    """A network with input normalisation built in, so attacks and users work in [0, 1] pixels.

    `head` names the layers whose shape depends on the classes. `stages` lists the parameter names
    of each stage before the head; the stem belongs to the first stage. The first of `layers` is
    probed by default. Unless they include `EMBEDDING`, that is the mean of the heads' inputs.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        head: Sequence[str],
        stages: list[list[str]],
        layers: Mapping[str, Layer],
    ) -> None:
        super().__init__()
        self.network, self.head, self.stages = network, tuple(head), stages
        self.layers = dict(layers)
        self.layers.setdefault(EMBEDDING, Layer(head[0], "input", twins=self.head[1:]))
        published = getattr(network, "pretrained_cfg", {})
        for name, default in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, torch.tensor(published.get(name, default)).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return self.network((images - self.mean).div_(self.std))

    def placed(self, device: torch.device) -> Self:
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def layer_named(self, name: str | None) -> str:
        if name is not None and name not in self.layers:
            raise InputError(
                f"probe.layer is {name}, but the network's layers are {', '.join(self.layers)}."
            )
        return name or next(iter(self.layers))

    def features(self, images: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        """Float32 ``(B, D)`` for each named layer, from one forward pass."""
        found: dict[str, dict[nn.Module, Tensor]] = {name: {} for name in names}

        def keep(name: str, module: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> None:
            layer = self.layers[name]
            found[name][module] = layer.pooled(inputs[0] if layer.pooling == "input" else output)

        hooks = [
            self.network.get_submodule(module).register_forward_hook(partial(keep, name))
            for name in names
            for module in (self.layers[name].module, *self.layers[name].twins)
        ]
        try:
            self(images)
        finally:
            for hook in hooks:
                hook.remove()
        return {name: _mean([*parts.values()]) for name, parts in found.items() if parts}

    def set_head(self, weight: Tensor, bias: Tensor) -> bool:
        """Makes the network's scores a linear classifier of its embedding.

        `weight` is ``(classes, D)`` and `bias` is ``(classes,)``. Returns False, and changes
        nothing, if the network's own head cannot hold them.
        """
        heads = [self.network.get_submodule(name) for name in self.head]
        holders = [
            (head.weight, head.bias)
            for head in heads
            if isinstance(head, nn.Linear | nn.Conv2d)
            and head.bias is not None
            and head.weight.shape in (weight.shape, (*weight.shape, 1, 1))
        ]
        if len(holders) < len(heads):
            return False
        with torch.no_grad():
            for own_weight, own_bias in holders:
                own_weight.copy_(weight.reshape(own_weight.shape))
                own_bias.copy_(bias)
        return True

    def backbone(self) -> dict[str, Tensor]:
        """The state_dict without the head, which can be reused with other classes."""
        head = tuple(f"network.{name}." for name in self.head)
        return {key: value for key, value in self.state_dict().items() if not key.startswith(head)}

    def freeze(self, count: int) -> None:
        if count > len(self.stages):
            raise InputError(f"freeze is {count}, but the network has {len(self.stages)} stages.")
        for stage in self.stages[:count]:
            for name in stage:
                self.network.get_parameter(name).requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers stay in eval mode, so their batch-norm statistics do not change either."""
        super().train(mode)
        for module in self.modules():
            own = list(module.parameters(recurse=False))
            if own and not any(parameter.requires_grad for parameter in own):
                module.training = False
        return self


def _mean(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.stack(list(parts)).mean(0)


class LinearProbe(nn.Module):
    """A frozen network with a linear SVM on one layer: from images to class scores."""

    def __init__(
        self, model: Classifier, layer: str, unit_length: bool, weight: Tensor, bias: Tensor
    ) -> None:
        super().__init__()
        self.model, self.layer, self.unit_length = model, layer, unit_length
        self.weight, self.bias = nn.Buffer(weight), nn.Buffer(bias)

    def forward(self, images: Tensor) -> Tensor:
        features = self.model.features(images, [self.layer])[self.layer]
        features = functional.normalize(features) if self.unit_length else features
        return functional.linear(features, self.weight, self.bias)
