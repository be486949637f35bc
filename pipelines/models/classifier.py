"""A uniform wrapper for any network, which exposes its head, stages and layers to probe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.errors import InputError
from pipelines.models.devices import frozen_autocast, frozen_precision
from pipelines.settings.normalisation import IMAGENET

IMAGENET_MEAN, IMAGENET_STD = IMAGENET.mean, IMAGENET.std
# The layer that every network has: its own pooled features, which its classifier takes in.
EMBEDDING = "embedding"


@dataclass(frozen=True)
class Layer:
    """A source of features: the output of `module` pooled over positions, or its input.

    `input` is flattened and `input_avg` is averaged over positions. `pre_logits` reads no module:
    it is what a timm network computes for its classifier.
    """

    module: str
    pooling: Literal["avg", "max", "flat", "input", "input_avg", "pre_logits"] = "avg"
    channels_last: bool = False

    @property
    def reads_input(self) -> bool:
        return self.pooling in ("input", "input_avg")

    def pooled(self, values: Tensor | Sequence[Tensor]) -> Tensor:
        if not isinstance(values, Tensor):  # A stage with several branches.
            parts = [self.pooled(part) for part in values if isinstance(part, Tensor)]
            images = min(map(len, parts))  # A branch may have a row for each patch instead.
            return torch.cat([part for part in parts if len(part) == images], 1)
        if self.pooling in ("flat", "input", "pre_logits") or values.ndim == 2:
            return values.flatten(1).to(torch.float32, copy=True)
        tokens = self.channels_last or values.ndim == 3
        positions = (values.movedim(-1, 1) if tokens else values).flatten(2).float()
        return positions.amax(2) if self.pooling == "max" else positions.mean(2)


class Classifier(nn.Module):
    """A network with input normalisation built in, so attacks and users work in [0, 1] pixels.

    `head` names the layers whose shape depends on the classes. `stages` lists the parameter names
    of each stage before the head; the stem belongs to the first stage. The first of `layers` is
    probed when no layer is named. Unless they include `EMBEDDING`, that is the head's input.
    `head_reads_embedding` is false where other layers come between the two, or beside the head.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        head: Sequence[str],
        stages: list[list[str]],
        layers: Mapping[str, Layer],
        head_reads_embedding: bool = True,
    ) -> None:
        super().__init__()
        self.network, self.head, self.stages = network, tuple(head), stages
        self.layers, self.head_reads_embedding = dict(layers), head_reads_embedding
        is_linear = isinstance(network.get_submodule(head[0]), nn.Linear)
        self.layers.setdefault(EMBEDDING, Layer(head[0], "input_avg", channels_last=is_linear))
        published = getattr(network, "pretrained_cfg", {})
        for name, default in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, torch.tensor(published.get(name, default)).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self._normalised(images))

    def _normalised(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return (images - self.mean).div_(self.std)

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
        found: dict[str, Tensor] = {}

        def keep(name: str, _: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> None:
            layer = self.layers[name]
            found[name] = layer.pooled(inputs[0] if layer.reads_input else output)

        hooked = [name for name in names if self.layers[name].pooling != "pre_logits"]
        modules = {name: self.network.get_submodule(self.layers[name].module) for name in hooked}
        hooks = [module.register_forward_hook(partial(keep, n)) for n, module in modules.items()]
        try:
            if len(hooked) == len(names):
                self(images)
            else:
                network: Any = self.network
                unpooled = network.forward_features(self._normalised(images))
                pre_logits = network.forward_head(unpooled, pre_logits=True)
                found[EMBEDDING] = self.layers[EMBEDDING].pooled(pre_logits)
                if any(name not in found for name in hooked):
                    network.forward_head(unpooled)
        finally:
            for hook in hooks:
                hook.remove()
        return found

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
        if not self.head_reads_embedding or len(holders) < len(heads):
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


class Embedding(nn.Module):
    """From images to a frozen network's float32 embeddings, in half precision where that is fast."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model.eval()
        for module in model.modules():
            # On a CPU, two plain matrix products in bfloat16 beat the fused attention kernel.
            if getattr(module, "fused_attn", False) and frozen_precision(model.mean.device):
                module.fused_attn = not model.mean.is_cpu  # type: ignore[assignment]

    def forward(self, images: Tensor) -> Tensor:
        with frozen_autocast(images.device):
            return self.model.features(images, [EMBEDDING])[EMBEDDING]

    def for_speed(self) -> Self:
        """Rounds the weights once, in place, where autocast would round them for every batch."""
        if half := frozen_precision(self.model.mean.device):
            for module in self.modules():
                if type(module) in (nn.Linear, nn.Conv2d):
                    module.to(half)
        return self


class HeadOnEmbedding(nn.Module):
    """A network with a fitted head on its embedding: from images to class scores."""

    def __init__(self, model: Classifier, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.embedding = Embedding(model)
        self.weight, self.bias = nn.Buffer(weight), nn.Buffer(bias)

    def forward(self, images: Tensor) -> Tensor:
        features = functional.normalize(self.embedding(images))
        return functional.linear(features, self.weight, self.bias)
