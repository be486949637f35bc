"""The built-in baselines and the papers' values. Each sets the augmentation and nothing else."""

from collections.abc import Mapping

from pipelines.datasets import Reader
from pipelines.fields import Flat, flatten
from pipelines.settings import AUGMENTATIONS, METHODS, PrimeSettings, augmentation_of
from search.sweep.space import Space, contains

_FLIPS_ONLY: Flat = {key: value for kind in AUGMENTATIONS for key, value in kind.off.items()}
_PAPER: Flat = _FLIPS_ONLY | flatten({"prime": PrimeSettings().model_dump()})
_TORCHVISION = ("trivial_augment", "rand_augment", "augmix")

BASELINES: dict[str, Flat] = {
    "none": _FLIPS_ONLY,
    "paper": _PAPER,
    **{name: _FLIPS_ONLY | {"auto_augment": name} for name in _TORCHVISION},
}
DEFAULT_BASELINES = ("none", "paper", "trivial_augment")

# The robot paper's zoom, which the search tries after the filling-level paper's values.
PAPER_ZOOM: Flat = {
    "zoom.min": 1.0,
    "zoom.max": 2.0,
    "source.zoom.min": 1.0,
    "source.zoom.max": 2.0,
}


def is_augmentation(key: str) -> bool:
    """Whether the setting decides how images are augmented, in a run or in its pre-training."""
    return key == "probe.copies" or augmentation_of(key.removeprefix("source.")) is not None


def without_augmentation[T](settings: Mapping[str, T]) -> dict[str, T]:
    return {key: value for key, value in settings.items() if not is_augmentation(key)}


def baseline_policy(name: str, reader: Reader, split: str, space: Space, base: Flat) -> Flat:
    """The settings of the built-in baseline `name` on one split.

    `paper` uses the split's published epsilon only if the search space includes that source model.
    For a linear probe with pre-training, `paper` pre-trains with the robot paper's zoom and `none`
    without it. The user's own transform counts as an augmentation, so no baseline applies it.
    """
    frozen = not METHODS[str(base["method"])].trains_network
    own: Flat = dict(reader.paper_policy(split)) if name == "paper" else {}
    if not contains(space.get("source.epsilon", []), own.get("source.epsilon")):
        own.pop("source.epsilon", None)
    policy = BASELINES[name] | own
    if frozen and base["source.kind"] == "pretrain" and name in ("none", "paper"):
        zoom = 2.0 if name == "paper" else 1.0
        policy = _FLIPS_ONLY | {"source.zoom.min": 1.0, "source.zoom.max": zoom}
    return {key: value for key, value in policy.items() if (value, base[key]) != (None, None)}
