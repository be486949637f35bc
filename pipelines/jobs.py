"""The jobs sent to workers and the results they return. Like the driver, it avoids torch."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pipelines.images.store import ImageStore
from pipelines.metrics import Metric
from pipelines.settings import RunSettings
from pipelines.storage import Location

Status = Literal["complete", "pruned", "diverged", "failed"]


@dataclass(frozen=True)
class Job:
    id: str
    settings: RunSettings
    seed: int
    dataset: str
    store: ImageStore
    start: Location | None  # the backbone to start from, or None for random weights
    checkpoint: Location
    # The user's own factories, pickled, and a key that changes with the network's code.
    code: bytes | None = field(default=None, kw_only=True, repr=False)
    code_key: str | None = field(default=None, kw_only=True)
    # For a method that fits a head: where the starting network's embeddings are cached.
    features: Location | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Pretraining(Job):
    """Trains a source model and writes its backbone to `target`."""

    epsilon: float
    target: Location

    @property
    def radius(self) -> float:
        """The attack's L2 radius: `epsilon`, given at 224 px, scaled to the same change per pixel."""
        return self.epsilon * self.settings.size / 224


@dataclass(frozen=True)
class Training(Job):
    """Trains one policy with one seed, once for each split. `runs` maps split names to run ids.

    Only the verdict's jobs set `scores_test`. A job saves its model if it has a `weights` folder.
    """

    runs: dict[str, str]
    metric: Metric
    best_epoch: bool
    weights: Location | None
    scores_test: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Extraction(Training):
    """Caches the embeddings of `rows`, in their order, for about `seconds`. It has no runs.

    A run computes whatever it finds missing, so this only spreads that work over the workers.
    """

    rows: np.ndarray = field(repr=False, compare=False)
    seconds: float
    timed: bool = False  # whether to measure the speed even if all the rows are cached


@dataclass(frozen=True)
class Extracted:
    done: int  # how many of the job's rows, counted from the first, are now cached
    seconds_per_image: float | None  # None if all were cached already


@dataclass(frozen=True)
class HeadFit:
    """The settings with which a head was fitted, whether they were given or chosen."""

    kind: str
    penalty: float
    shifted_weight: float
    centre: bool
    train_images: int
    shifted_images: int


@dataclass(frozen=True)
class Epoch:
    epoch: int  # counted from 1
    loss: float
    score: float  # on val
    seconds: float


@dataclass(frozen=True)
class SvmFit:
    layer: str
    c: float
    converged: bool  # in cross-validation too
    cv_accuracy: float | None
    feature_seconds: float  # this split's share
    svm_seconds: float


@dataclass(frozen=True)
class Outcome:
    """How a run or a pre-training ended. `predictions` are class numbers, by part."""

    status: Status
    split: str | None = None
    score: float | None = None
    epoch: int | None = None
    predictions: dict[str, np.ndarray] = field(default_factory=dict)
    error: str | None = None
    svm: SvmFit | None = None
    head: HeadFit | None = None
    extracted: Extracted | None = None


@dataclass(frozen=True)
class Pace:
    """A job's measured speed, in seconds per image, and its disk usage."""

    setup: float  # seconds per job, not per image
    training: float  # in an epoch, or in a probe's SVM fits
    evaluation: float
    weight_bytes: float
    feature_bytes: float = 0  # per image, summed over a probe's layers


def weights_file(folder: Location, run_id: str) -> Location:
    return folder / f"{run_id}.safetensors"
