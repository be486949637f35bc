"""How the settings of the network and of its input images depend on each other."""

from collections.abc import Mapping
from typing import Any

from pipelines.factories import is_factory
from pipelines.fields import Flat, Rules


class NetworkRules(Rules):
    names = (
        *("model", "model_args.", "method", "max_images"),
        *("image_size", "store_size", "resize", "margin"),
    )
    switches = ("model", "method")

    def has_effect(self, key: str, flat: Mapping[str, Any]) -> bool:
        return not key.startswith("model_args.") or is_factory(flat["model"])

    def defaults(self, flat: Mapping[str, Any]) -> Flat:
        size = int(flat["image_size"] or (40 if flat["model"] == "small" else 224))
        return {"image_size": size, "store_size": round(size * 8 / 7), "margin": 0.2}

    def conflict(self, flat: Mapping[str, Any]) -> str | None:
        model = flat["model"]
        if flat["store_size"] < flat["image_size"]:
            return f"store_size ({flat['store_size']}) is below image_size ({flat['image_size']})"
        return _source_conflict(flat) if names_weights(model) else None


def is_timm(model: str) -> bool:
    return model not in ("small", "alexnet") and not is_factory(model)


def names_weights(model: str) -> bool:
    """Whether `model` names published weights, such as `resnet18.tv_in1k`, and not just a network."""
    return ("." in model or model.startswith("timm/")) and not is_factory(model)


def with_weights_as_source(flat: Mapping[str, Any]) -> Mapping[str, Any]:
    """Rewrites a `model` that names weights as its network, with those weights as the source.

    Settings whose source contradicts the model are unchanged, for `conflict` to report.
    """
    if not names_weights(flat["model"]) or _source_conflict(flat):
        return flat
    name = flat["model"].removeprefix("timm/")
    network, _, tag = name.partition(".")
    kind = "pretrain" if flat["source.kind"] == "pretrain" else "published"
    weights = flat["source.weights"] or (name if tag or kind == "pretrain" else None)
    return {**flat, "model": network, "source.kind": kind, "source.weights": weights}


def weights_conflict(model: str, key: str, value: object) -> str:
    network = model.removeprefix("timm/").partition(".")[0]
    return (
        f"model {model} names published weights, but {key} is {value}: "
        f"remove {key}, or write model: {network}"
    )


def _source_conflict(flat: Mapping[str, Any]) -> str | None:
    model, weights = flat["model"], flat["source.weights"]
    if flat["source.kind"] in ("file", "robust"):
        return weights_conflict(model, "source.kind", flat["source.kind"])
    if flat["source.path"]:
        return weights_conflict(model, "source.path", flat["source.path"])
    if weights and weights.removeprefix("timm/") != model.removeprefix("timm/"):
        return weights_conflict(model, "source.weights", weights)
    return None
