"""The starts: the pre-trained networks and input sizes that a sweep races on frozen features."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Literal

from pipelines.factories import is_factory
from pipelines.fields import Flat, Value

Starts = Literal["auto"] | list[Flat]

MAX_STARTS = 100
DEFAULT_SIZE = 224
# From the usually strongest on shifted photos to the cheapest. A tie goes to the earlier one.
AUTO = (
    ("vit_base_patch14_dinov2.lvd142m", 224),
    ("vit_small_patch14_dinov2.lvd142m", 224),
    ("vit_small_patch14_dinov2.lvd142m", 112),
    ("resnet50.a1_in1k", 224),
    ("mobilenetv3_large_100.ra_in1k", 224),
    ("resnet18.tv_in1k", 128),
)
AUTO_ON_GPU = (("vit_large_patch14_dinov2.lvd142m", 224), *AUTO)
_SOURCE_KEYS = tuple(f"source.{k}" for k in ("kind", "weights", "path", "epsilon", "normalisation"))


def is_start_key(key: str) -> bool:
    """Whether one entry of `starts` may set `key`."""
    return key in ("model", "image_size", *_SOURCE_KEYS) or key.startswith("model_args.")


def start_policies(starts: Starts, fixed: Flat, gpu: bool) -> list[Flat]:
    """A policy for each start. They share one image store, of the largest size among them.

    `fixed` are the sweep's own settings. A `model` among them is the only start.
    """
    entries: Sequence[Flat]
    if starts != "auto":
        entries = starts
    elif names_network(fixed):
        entries = [{key: v for key, v in fixed.items() if is_start_key(key) and v is not None}]
    else:
        listed = AUTO_ON_GPU if gpu else AUTO
        entries = [{"model": m, "image_size": fixed["image_size"] or size} for m, size in listed]
    sized = [{"image_size": fixed["image_size"] or DEFAULT_SIZE} | entry for entry in entries]
    store_size = fixed["store_size"] or max(int(entry["image_size"] or 0) for entry in sized)
    policies = [_with_weights(entry) | {"store_size": store_size} for entry in sized]
    return [policy for at, policy in enumerate(policies) if policy not in policies[:at]]


def names_network(fixed: Flat) -> bool:
    return fixed["model"] != "small" or fixed["source.kind"] != "none"


def start_name(policy: Mapping[str, Value]) -> str:
    """Such as ``resnet18.tv_in1k at 224 px``."""
    name, kind = policy.get("source.weights") or policy["model"], policy.get("source.kind")
    arguments = [f"{k.partition('.')[2]}={v}" for k, v in policy.items() if "model_args." in k]
    detail = f" ({', '.join(arguments)})" if arguments else ""
    if kind == "robust":
        detail += f" robust to epsilon {policy.get('source.epsilon', 0):g}"
    elif kind == "file":
        detail += f" from {'/'.join(PurePosixPath(str(policy['source.path'])).parts[-2:])}"
    return f"{name}{detail} at {policy['image_size']} px"


def searched_part(policy: Mapping[str, Value]) -> Flat:
    """A policy without what a race chose for it. Only after a race does one hold `max_images`."""
    if "max_images" not in policy:
        return dict(policy)
    chosen = ("max_images", "store_size")
    return {k: value for k, value in policy.items() if not is_start_key(k) and k not in chosen}


def _with_weights(entry: Flat) -> Flat:
    """A timm name alone means its published weights. A user's factory loads its own."""
    model = str(entry["model"])
    if entry.get("source.kind", "none") != "none" or is_factory(model):
        return {"source.kind": "none"} | entry
    name = model.removeprefix("timm/")
    weights = name if "." in name else entry.get("source.weights")
    published: Flat = {"model": name.partition(".")[0], "source.kind": "published"}
    return entry | published | {"source.weights": weights}
