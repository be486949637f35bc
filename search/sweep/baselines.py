"""The built-in baselines and the papers' values."""

from collections.abc import Mapping

from pipelines.datasets import Reader
from pipelines.fields import Flat, flatten
from pipelines.settings import AUGMENTATIONS, METHODS, PrimeSettings, augmentation_of
from pipelines.settings.sections.head import DEFAULT_PENALTIES
from search.sweep.space import Space, contains

_FLIPS_ONLY: Flat = {key: value for kind in AUGMENTATIONS for key, value in kind.off.items()}
_PAPER: Flat = _FLIPS_ONLY | flatten({"prime": PrimeSettings().model_dump()})
_TORCHVISION = ("trivial_augment", "rand_augment", "augmix")

# Each of these sets the augmentation and nothing else.
BASELINES: dict[str, Flat] = {
    "none": _FLIPS_ONLY,
    "paper": _PAPER,
    **{name: _FLIPS_ONLY | {"auto_augment": name} for name in _TORCHVISION},
}
DEFAULT_BASELINES = ("none", "paper", "trivial_augment")
# The script that a user would otherwise write, and the winner without val's shifted photos.
FROZEN, NO_SHIFTED = "frozen", "no_shifted"
HEAD_BASELINES = (FROZEN, NO_SHIFTED)
# For a sweep with `starts`.
DEFAULT_RACE_BASELINES = (*HEAD_BASELINES, "none")
_SCRIPT: Flat = {"method": "frozen", "head.kind": "logistic", "head.centre": False}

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


def head_baseline_policy(name: str, winner: Flat, base: Flat) -> Flat:
    """`frozen` is logistic regression on the winner's starting network, given the same photos."""
    settings = base | winner
    fits_head = METHODS[str(settings["method"])].fits_head
    if name == NO_SHIFTED:
        return winner | ({"head.shifted_weight": 0.0, "head.centre": False} if fits_head else {})
    weight = float(fits_head and settings["head.shifted_weight"] != 0)
    head: Flat = {"head.penalty": DEFAULT_PENALTIES["logistic"], "head.shifted_weight": weight}
    return without_augmentation(winner) | _SCRIPT | head
