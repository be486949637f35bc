"""How the settings of the network and of its input images depend on each other."""

from collections.abc import Mapping
from typing import Any

from pipelines.factories import is_factory
from pipelines.fields import Flat, Rules


class NetworkRules(Rules):
    names = (
        *("model", "model_args.", "method", "most_images"),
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
        if "." in model and not is_factory(model):
            network = model.removeprefix("timm/").partition(".")[0]
            return (
                f"{model} includes a weights tag: write model: {network} "
                f"and source: {{kind: published, weights: {model}}}"
            )
        return None
