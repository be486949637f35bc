"""The networks: `small`, torchvision's AlexNet, every timm model, and users' own."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn

from pipelines.errors import InputError, did_you_mean, listing
from pipelines.factories import build_module, is_factory
from pipelines.fields import Flat
from pipelines.models.classifier import EMBEDDING, Classifier, HeadOnEmbedding, Layer, LinearProbe
from pipelines.models.initialisation import ZeroInitialisation
from pipelines.settings import RunSettings
from pipelines.settings.sections.network import is_timm

SMALL_WIDTHS = (16, 32, 64, 128)


def build_model(
    name: str, classes: int, size: int, weights: str | None = None, arguments: Flat | None = None
) -> Classifier:
    """A network for images of `size` pixels: random, or with the published `weights`."""
    if is_factory(name):
        return _user_network(name, classes, arguments or {})
    if name == "small":
        return _small(classes)
    if name == "alexnet":
        return _alexnet(classes, weights)
    return _timm(name, classes, size, weights)


def model_for(settings: RunSettings, classes: int, blank: bool = False) -> Classifier:
    """With `blank`, a built-in network has zeros for random weights, which is quicker to build."""
    with ZeroInitialisation() if blank and not is_factory(settings.model) else nullcontext():
        return build_model(settings.model, classes, settings.size, arguments=settings.model_args)


def layer_groups(model: Classifier) -> list[list[str]]:
    """Parameter names from the stem to the head, by timm's blocks or else by the model's stages."""
    if groups := _timm_groups(model.network, coarse=False):
        return groups
    staged = {name for stage in model.stages for name in stage}
    rest = [name for name, _ in model.network.named_parameters() if name not in staged]
    return [*model.stages, rest]


def shapes_in(state: Mapping[str, object]) -> dict[str, tuple[int, ...] | None]:
    """Each tensor's shape. None for a lazy layer, which gets its shape from the first batch."""
    return {
        key: None if nn.parameter.is_lazy(value) else tuple(value.shape)
        for key, value in state.items()
        if isinstance(value, Tensor)
    }


def shapes_of(
    settings: RunSettings, classes: int = 7, with_head: bool = True
) -> dict[str, tuple[int, ...] | None]:
    """The shapes of the network's weights, as the current code builds it."""
    model = model_for(settings, classes)
    return shapes_in(model.state_dict() if with_head else model.backbone())


def load_trained(settings: RunSettings, classes: int, state: Mapping[str, Tensor]) -> nn.Module:
    """Rebuilds a run's network, or its backbone and probe. It takes `evaluation_view` images."""
    model = model_for(settings, classes, blank=True).placed(torch.device("cpu"))
    if not settings.procedure.has_linear_head:
        model.load_state_dict(state)
        return model.eval()
    model.load_state_dict(model.state_dict() | {key: state[key] for key in model.backbone()})
    if settings.procedure.fits_head:
        return HeadOnEmbedding(model, state["probe.weight"], state["probe.bias"]).eval()
    layer, unit_length = model.layer_named(settings.probe.layer), settings.probe.unit_length
    return LinearProbe(model, layer, unit_length, state["probe.weight"], state["probe.bias"]).eval()


def _small(classes: int) -> Classifier:
    network = nn.Sequential()
    for stage, (into, out) in enumerate(zip((3, *SMALL_WIDTHS), SMALL_WIDTHS, strict=False), 1):
        # Pooling first leaves batch normalisation a quarter of the values to process.
        pool = nn.MaxPool2d(2) if stage < len(SMALL_WIDTHS) else nn.Identity()
        convolution = nn.Conv2d(into, out, 3, padding=1, bias=False)
        layers = nn.Sequential(convolution, pool, nn.BatchNorm2d(out), nn.ReLU(inplace=True))
        network.add_module(f"stage{stage}", layers)
    stages = [name for name, _ in network.named_children()]
    network.add_module("pool", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    network.add_module("head", nn.Linear(SMALL_WIDTHS[-1], classes))
    probed = _with_pools({stage: Layer(stage) for stage in stages})
    return Classifier(network, ["head"], _parameters_of(network, stages), probed)


def _alexnet(classes: int, weights: str | None) -> Classifier:
    from torchvision.models import alexnet

    network = alexnet(weights="IMAGENET1K_V1" if weights else None, progress=False)
    network.classifier[6] = nn.Linear(network.classifier[6].in_features, classes)
    stages = [f"features.{index}" for index in (0, 3, 6, 8, 10)] + ["classifier.1", "classifier.4"]
    after_relu = {"pool5": "avgpool", "fc6": "classifier.2", "fc7": "classifier.5"}
    layers = {name: Layer(module, "flat") for name, module in after_relu.items()}
    return Classifier(network, ["classifier.6"], _parameters_of(network, stages), layers)


def _timm(name: str, classes: int, size: int, weights: str | None) -> Classifier:
    import timm

    # Checked by exact name: timm would also fetch a configuration for "hf-hub:..." names.
    known = ["small", "alexnet", *timm.list_models()]
    if name not in known:
        hint = did_you_mean(name, known) or " Use small, alexnet or a timm name."
        raise InputError(f"model: there is no network {name!r}.{hint}")
    tags = [tag for tag in timm.list_pretrained() if tag.startswith(f"{name}.")] if weights else []
    if weights and (weights not in (name, *tags) or not tags):
        raise InputError(
            f"source.weights: timm has no {weights}. For {name} it has:{listing(tags)}"
        )
    published = timm.get_pretrained_cfg(name)
    options: dict = {"img_size": size} if published and published.fixed_input_size else {}
    network = timm.create_model(weights or name, bool(weights), num_classes=classes, **options)
    head = (published.classifier if published else None) or "head"
    heads = [head] if isinstance(head, str) else list(head)
    modules = dict(network.named_modules())
    if not all(head in modules and list(modules[head].parameters()) for head in heads):
        raise InputError(f"model: {name} is an encoder with no classifier. Choose another network.")
    layers = _timm_layers(network) | {
        "head_input": Layer(heads[0], "input"),
        EMBEDDING: Layer("", "pre_logits"),
    }
    stages = _timm_stages(network, heads)
    return Classifier(network, heads, stages, layers, _is_whole_classifier(network, heads))


def _timm_groups(network: Any, coarse: bool) -> list[list[str]]:
    """Parameter names by stage if `coarse`, or else by block. Empty if the network has no groups."""
    if hasattr(network, "group_matcher"):
        from timm.models import group_parameters

        with suppress(AssertionError, NotImplementedError):
            groups = group_parameters(network, network.group_matcher(coarse=coarse))
            return [groups[number] for number in sorted(groups)]
    return []


def _timm_stages(network: nn.Module, heads: list[str]) -> list[list[str]]:
    groups = (
        _timm_groups(network, coarse=True)
        or _timm_groups(network, coarse=False)
        or _parameters_of(network, [name for name, _ in network.named_children()])
    )
    outside = tuple(f"{name}." for name in heads)
    stages = [[key for key in group if not key.startswith(outside)] for group in groups]
    stem, first, *later = [stage for stage in stages if stage] + [[]]
    return [stem + first, *later[:-1]]


def _timm_layers(network: nn.Module) -> dict[str, Layer]:
    """The stages whose outputs timm offers as features."""
    modules, last = dict(network.named_modules()), getattr(network, "output_fmt", "") == "NHWC"
    layers = {}
    for name in (info["module"] for info in getattr(network, "feature_info", [])):
        if isinstance(blocks := modules.get(name), nn.ModuleList):  # A list is never called itself.
            layers[name] = Layer(f"{name}.{len(blocks) - 1}", channels_last=last)
        elif name and name in modules:
            layers[name] = Layer(name, channels_last=last)
    return _with_pools(layers) if layers else {}


def _is_whole_classifier(network: Any, heads: list[str]) -> bool:
    """Whether `heads` hold all the parameters between the network's pre-logits and its scores."""
    own = network.get_classifier()
    parts = own if isinstance(own, tuple | list) else [own]
    in_classifier = {id(p) for part in parts if part is not None for p in part.parameters()}
    return in_classifier == {id(p) for h in heads for p in network.get_submodule(h).parameters()}


def _parameters_of(network: nn.Module, modules: list[str]) -> list[list[str]]:
    return [[key for key, _ in network.get_submodule(m).named_parameters(m)] for m in modules]


def _with_pools(stages: Mapping[str, Layer]) -> dict[str, Layer]:
    """`avg` and `max` over the last stage, and then every stage's average."""
    *_, last = stages.values()
    return {"avg": last, "max": Layer(last.module, "max", last.channels_last), **stages}


def _user_network(name: str, classes: int, arguments: Flat) -> Classifier:
    """Wraps a custom network.

    Its head is the last layer with one output per class, and its stages are its child modules.
    """
    network = build_module(name, classes, arguments=arguments)
    layers = [
        (key, m) for key, m in network.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)
    ]
    heads = [key for key, module in layers if len(module.weight) == classes]
    if not heads:
        raise InputError(f"{name} should end in a Linear layer with an output for each class.")
    stages = [
        key
        for key, child in network.named_children()
        if list(child.parameters()) and not f"{heads[-1]}.".startswith(f"{key}.")
    ]
    taps = {"head_input": Layer(heads[-1], "input")}
    taps |= {stage: Layer(stage) for stage in stages if stage != EMBEDDING}
    return Classifier(network, heads[-1:], _parameters_of(network, stages), taps)


def check_model(settings: RunSettings) -> None:
    """Raises the errors that a run would hit. Built-in networks are checked on the meta device."""
    name, size = settings.model, settings.size
    with torch.device("cpu" if is_factory(name) else "meta"), torch.no_grad():
        try:
            model = model_for(settings, 7).eval()
        except (AssertionError, ZeroDivisionError, RuntimeError) as error:
            if is_factory(name):
                raise
            raise _wrong_size(name, size, error) from None
        layers = [EMBEDDING] if settings.procedure.fits_head else []
        if settings.procedure.trains_network:
            model.freeze(settings.train.freeze if settings.source.kind != "none" else 0)
        elif not layers:
            layers = [model.layer_named(settings.probe.layer)]
        images = torch.zeros(2, 3, size, size)
        try:
            scores = model(images)
            features = model.features(images, layers) if layers else {}
        except NotImplementedError:
            return  # A layer cannot run on the meta device; the first run will check it.
        except (RuntimeError, AssertionError) as error:
            raise _wrong_size(name, size, error) from None
    if getattr(scores, "shape", None) != (2, 7):
        raise InputError(f"{name} should return scores of shape (batch, classes).")
    for layer in layers:
        if layer not in features or len(features[layer]) != 2:
            advice = "" if layer == EMBEDDING else f" Set probe.layer to {EMBEDDING}."
            raise InputError(f"{name} gives no features for each image at {layer}.{advice}")


def _wrong_size(name: str, size: int, error: Exception) -> InputError:
    message = f"{name} cannot take an image_size of {size}" + (f": {error}" if str(error) else ".")
    if is_timm(name):
        import timm

        if published := timm.get_pretrained_cfg(name):
            message += f"\nIt was designed for an image_size of {published.input_size[-1]}."
    return InputError(message)
