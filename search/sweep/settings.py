"""A sweep's settings: the data, the fixed run settings, the space and how to search it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import combinations, product
from typing import Annotated, Literal

from pydantic import Field

from pipelines.datasets import AnyReader, Reader
from pipelines.factories import is_factory
from pipelines.fields import (
    BySplit,
    Flat,
    PathSetting,
    Settings,
    Value,
    on_split,
    splits_named,
)
from pipelines.metrics import Metric
from pipelines.settings import (
    METHODS,
    PROTOCOLS,
    SWITCHES,
    Protocol,
    ProtocolName,
    RunSettings,
    augmentation_of,
    has_effect,
    is_built,
)
from search.sweep.baselines import (
    BASELINES,
    DEFAULT_BASELINES,
    DEFAULT_RACE_BASELINES,
    HEAD_BASELINES,
    baseline_policy,
    head_baseline_policy,
    without_augmentation,
)
from search.sweep.space import Space, extremes_of, values_of
from search.sweep.starts import Starts, start_policies

Combine = Literal["mean", "worst"]

DEFAULT_TRIALS = 24
DEFAULT_MINUTES, MAX_MINUTES = 10, 1_000_000
# Among the baselines, this stands for every named policy.
ALL_POLICIES = "policies"
# Hyperparameters tuned for one value of these do not carry over to another.
_TRAINING_METHOD_KEYS = ("model", "method", "source.kind")


class SearchSettings(Settings):
    trials: Annotated[int, Field(ge=1)] | None = None
    minutes: Annotated[float, Field(gt=0)] | None = None
    sampler: Literal["gp", "tpe", "random", "grid"] = "gp"
    stopping: bool | None = None
    metric: Metric = "accuracy"
    combine: Combine = "mean"
    scope: Literal["shared", "per_split"] = "shared"
    seed: int = 0
    seeds: int = Field(3, ge=1, le=1000)
    finalists: int = Field(3, ge=1)
    baselines: list[str] | None = None
    fresh_sources: bool = True

    @property
    def trial_limit(self) -> int | None:
        """The most trials in each scope.

        By default there is no limit for a grid or with a time budget.
        """
        unlimited = self.minutes is not None or self.sampler == "grid"
        return self.trials or (None if unlimited else DEFAULT_TRIALS)

    @property
    def stops_early(self) -> bool:
        """Early stopping is off by default for a grid, whose purpose is a score for every point."""
        return self.sampler != "grid" if self.stopping is None else self.stopping


class ResourceSettings(Settings):
    device: Literal["auto", "cpu", "gpu"] = "auto"
    trials_per_gpu: int = Field(1, ge=1, le=100)
    cpus_per_trial: int = Field(1, ge=1)
    max_concurrent: Annotated[int, Field(ge=1)] | None = None
    checkpoint_seconds: float = Field(300, ge=0)
    source_workers: int = Field(1, ge=1)
    # What an autoscaler can grow the cluster to. The head's labels may say it instead.
    max_gpus: Annotated[int, Field(ge=0)] | None = None
    max_cpus: Annotated[int, Field(ge=0)] | None = None
    wait_minutes: float = Field(30, gt=0)
    node_cache_gb: float = Field(50, gt=0)


class Published(Settings):
    """Accuracies in percent by split, for the policy `name` or else the trial with `where`."""

    name: str
    where: Flat = Field(default_factory=dict)
    accuracy: dict[str, float]


class Sweep(RunSettings):
    data: list[AnyReader] = Field(min_length=1)
    minutes: Annotated[float, Field(gt=0, le=MAX_MINUTES)] | None = None  # of the whole command
    starts: Starts | None = None
    protocol: ProtocolName = "holdout"
    unreadable: Literal["error", "skip"] = "error"
    space: Space = Field(default_factory=dict)
    policies: dict[str, BySplit] = Field(default_factory=dict)
    published: list[Published] = Field(default_factory=list)
    search: SearchSettings = SearchSettings()
    resources: ResourceSettings = ResourceSettings()
    cache: PathSetting | None = None

    @cached_property
    def fixed(self) -> Flat:
        """Every run setting, as it is where nothing is searched or overridden."""
        return self.flat()

    @property
    def evaluation(self) -> Protocol:
        """The object behind the name in `protocol`."""
        return PROTOCOLS[self.protocol]

    @property
    def factories(self) -> list[str]:
        """The user's own code that any run may call."""
        return sorted(set(_factories_in(self.model_dump())))

    @property
    def baselines(self) -> list[str]:
        named = self.search.baselines
        if named is None:
            named = [*(DEFAULT_RACE_BASELINES if self.starts else DEFAULT_BASELINES), ALL_POLICIES]
        each = (self.policies if name == ALL_POLICIES else [name] for name in named)
        return list(dict.fromkeys(name for names in each for name in names))

    @property
    def searches(self) -> bool:
        """False for a sweep that only compares its named policies."""
        return bool(self.space or self.starts) or not self.policies

    @property
    def trains_on_val(self) -> bool:
        """Whether any run may fit its head on val's photos too."""
        methods = [base["method"] for _, base in self.bases]
        methods += values_of(self.space.get("method", [])) or ()
        return bool(self.starts) or any(METHODS[str(name)].fits_head for name in methods)

    def start_policies(self, gpu: bool = False) -> list[Flat]:
        """What the race chooses from, in order of preference. Empty for a sweep without one."""
        return start_policies(self.starts, self.fixed, gpu) if self.starts else []

    @cached_property
    def checked_starts(self) -> list[Flat]:
        """The starts to validate. The first stands for all built-in ones, and {} for no race."""
        return self.start_policies()[: 1 if self.starts == "auto" else None] or [{}]

    @cached_property
    def bases(self) -> list[tuple[Reader, Flat]]:
        """Each different set of fixed settings that a dataset's splits have."""
        return [
            (reader, self.base(reader, split))
            for reader in self.data
            for split in (None, *sorted(splits_named(reader.overrides)))
        ]

    def base(self, reader: Reader, split: str | None) -> Flat:
        unset = {key: value for key, value in reader.defaults.items() if self.fixed[key] is None}
        return self.fixed | unset | self._before_race | on_split(reader.overrides, split)

    @cached_property
    def _before_race(self) -> Flat:
        """What holds of every start, for the decisions that cannot wait for the race."""
        if not self.starts:
            return {}
        size = self.checked_starts[0]["store_size"]
        unnamed = self.model == "small" and self.source.kind == "none"
        pretrained: Flat = {"source.kind": "published"} if unnamed else {}
        return pretrained | {"image_size": size, "store_size": size}

    def settings_by_dataset(self, policy: Flat) -> Iterator[tuple[Reader, RunSettings]]:
        return ((reader, RunSettings.from_flat(base | policy)) for reader, base in self.bases)

    def baseline(self, name: str, reader: Reader, split: str, winner: Flat | None = None) -> Flat:
        """The settings of the policy `name` on `split`, which is a split's name within its dataset.

        It inherits the `winner`'s tuned settings, except the augmentation. A named policy keeps its
        own values, and inherits nothing if it has another model, method or kind of source.
        """
        inherited = without_augmentation(winner or {})
        base = self.base(reader, split) | inherited
        if name in HEAD_BASELINES and name not in self.policies:
            return head_baseline_policy(name, winner or {}, self.base(reader, split))
        if name not in self.policies:
            return baseline_policy(name, reader, split, self.space, base) | inherited
        own = on_split(self.policies[name], split)
        if self.starts:
            return inherited | own
        unlike = any(own.get(key, base[key]) != base[key] for key in _TRAINING_METHOD_KEYS)
        return own if unlike or RunSettings.from_flat(base | own).conflict() else inherited | own

    def has_effect(self, key: str, policy: Mapping[str, Value]) -> bool:
        """Whether `key` changes a run of any dataset, under the switches that `policy` sets."""
        return any(has_effect(key, {**base, **policy}) for _, base in self.bases)

    def variants(self) -> Iterator[Flat]:
        """Policies that cover every store, source model and switch that the space allows.

        Kinds of augmentation do not depend on each other, so their switches vary one at a time.
        """
        keys = [key for key in self.space if is_built(key) or key in SWITCHES]
        values = {key: values_of(self.space[key]) or () for key in keys}
        crossed = [key for key in keys if not augmentation_of(key)]
        first = {key: extremes_of(self.space[key])[0] for key in self.space}
        first |= {key: own[0] for key, own in values.items() if own}
        changes = [{key: v} for key in keys if key not in crossed for v in values[key][1:]]
        points = list(product(*(values[key] for key in crossed)))
        for start, point in product(self.checked_starts, points):
            for change in ({}, *changes):
                yield start | first | dict(zip(crossed, point, strict=True)) | change

    def edge_cases(self) -> Iterator[Flat]:
        """Policies to validate. If the search space allows an invalid policy, one is among these."""
        yield from self.variants()
        first = next(self.variants())
        for pair in combinations(self.space, min(2, len(self.space))):
            for point in product(*(extremes_of(self.space[key]) for key in pair)):
                yield first | dict(zip(pair, point, strict=True))

    @property
    def known_baselines(self) -> list[str]:
        return list(dict.fromkeys([*BASELINES, *HEAD_BASELINES, *self.policies]))


def _factories_in(content: object, naming: bool = False) -> Iterator[str]:
    """Every factory that a sweep names: fixed, searched, or for a dataset, a split or a policy."""
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _factories_in(value, naming or key in ("model", "transform"))
    elif isinstance(content, list):
        for value in content:
            yield from _factories_in(value, naming)
    elif naming and isinstance(content, str) and is_factory(content):
        yield content
