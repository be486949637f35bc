"""Estimates a sweep's time and disk use, by planning its jobs and timing a sample of them."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from itertools import islice

import numpy as np
from pydantic import BaseModel

from pipelines.datasets.samples.subsets import capped, merged
from pipelines.fields import Flat
from pipelines.jobs import Job, Pace, Pretraining, Training
from pipelines.keys import key_of
from pipelines.settings import AUGMENTATIONS
from search.engine.planner import Plan, Planner
from search.engine.steps.finalists import baselines_of
from search.inputs import Inputs
from search.sampler import Sampler
from search.sampler.stopping import MIN_PEERS, STOPPED_SHARE, halfway
from search.sweep.starts import start_name

# At most this many trials are planned. The cost of the rest is extrapolated from them.
MAX_PLANNED = 60
TIMED_PER_KIND, MAX_TIMED = 3, 48
# The overhead of Tune and the record for each job, and the bytes per pixel of a stored JPEG.
JOB_SECONDS, ENCODED_BYTES = 0.25, 0.6
# The bytes that the record uses for each run, epoch, prediction and example.
RUN_BYTES, EPOCH_BYTES, PREDICTION_BYTES, EXAMPLE_BYTES = 500, 25, 1, 30


class Cost(BaseModel):
    """The counts are upper bounds, and null where only a time budget ends the search."""

    trials: int | None
    search_runs: int | None
    verdict_runs: int
    store_bytes: int
    minutes: float | None = None  # the limit on the whole command
    starts: list[str] = []  # those that a race chooses from, on a CPU
    # The rest is known only after timing some jobs.
    seconds: float | None = None
    disk_bytes: int | None = None
    source_models: int | None = None  # still to be trained
    slots: int | None = None
    device: str | None = None


def counted_cost(inputs: Inputs) -> Cost:
    search, splits, trials = inputs.sweep.search, len(inputs.data.splits), _trials(inputs)
    stores = {
        store: len(inputs.data.all_datasets[name].collection.manifest)
        * preprocessing.size**2
        * (ENCODED_BYTES if store.shard_rows else 3)
        for (name, preprocessing), store in inputs.stores.items()
    }
    policies = _finalists(inputs, trials) + len(inputs.sweep.baselines)
    return Cost(
        trials=trials and trials * (splits if search.scope == "per_split" else 1),
        search_runs=trials and trials * splits,
        verdict_runs=policies * search.seeds * splits,
        store_bytes=round(sum(stores.values())),
        minutes=inputs.sweep.minutes,
        starts=[start_name(policy) for policy in inputs.sweep.start_policies()],
    )


def _trials(inputs: Inputs) -> int | None:
    if inputs.sweep.starts:
        return inputs.sweep.search.trials
    limit = inputs.sweep.search.trial_limit
    return (
        (Sampler(inputs.sweep, 0).size(limit or 100_000) or limit) if inputs.sweep.searches else 0
    )


def _finalists(inputs: Inputs, trials: int | None) -> int:
    """How many finalists train on a split. With several datasets, each also has its own."""
    search = inputs.sweep.search
    twice = len(inputs.data.datasets) > 1 and search.scope == "shared"
    return min(search.finalists * (1 + twice), 2 * search.finalists if trials is None else trials)


@dataclass(frozen=True)
class _JobCost:
    seconds: float
    disk: float


class SimulatedSweep:
    """The jobs of a sweep whose policies are drawn at random, in place of the sampler's."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.trials, sweep = inputs, _trials(inputs), inputs.sweep
        planner = Planner(inputs, inputs.cache)
        at_random = {"search": sweep.search.model_copy(update={"sampler": "random"})}
        count = MAX_PLANNED if self.trials is None else min(self.trials, MAX_PLANNED)
        drawn = list(islice(iter(Sampler(sweep.model_copy(update=at_random), 0).ask, None), count))
        policies: list[dict[str, Flat]] = [dict.fromkeys(inputs.data.splits, p) for p in drawn]
        self.planned = len(policies)
        self.search = _jobs(
            plan for at, policy in enumerate(policies) for plan in planner.trial_plans(policy, at)
        )
        baselines = [each.policies for each in baselines_of(inputs, next(iter(policies), {}))]
        contenders = [*baselines, *policies[: _finalists(inputs, self.trials)]]
        verdict = _jobs(plan for each in contenders for _, plan in planner.verdict_plans(each))
        self.verdict = {key: job for key, job in verdict.items() if key not in self.search}

    def jobs_to_time(self) -> list[Job]:
        """A sample of jobs to time: a few different ones of each kind."""
        kinds: dict[str, dict[str, Job]] = defaultdict(dict)
        for job in (self.search | self.verdict).values():
            kinds[_kind(job)].setdefault(key_of(job.settings.identity()), job)
        each = max(1, min(TIMED_PER_KIND, MAX_TIMED // len(kinds)))
        return [job for jobs in kinds.values() for job in islice(jobs.values(), each)]

    def cost(self, paces: dict[str, Pace], slots: int, startup: float) -> Cost:
        search, jobs = self.inputs.sweep.search, self.search | self.verdict
        by_kind = defaultdict(list)
        for job_id, pace in paces.items():
            by_kind[_kind(jobs[job_id])].append(astuple(pace))
        means = {kind: Pace(*np.mean(own, 0)) for kind, own in by_kind.items()}
        extracted: set[str] = set()
        spent = {
            key: self._job_cost(job, means[_kind(job)], extracted) for key, job in jobs.items()
        }
        sources = [key for key, job in jobs.items() if isinstance(job, Pretraining)]
        trials = [key for key in self.search if key not in sources]
        busy = sum(spent[key].seconds for key in trials) / slots
        scale = (self.trials or 0) / max(1, self.planned)
        if search.minutes and busy:
            # The trials that are under way when the time is up run to their end.
            allowed = 60 * search.minutes / busy + slots / len(trials)
            scale = allowed if self.trials is None else min(scale, allowed)
        ends = _finish_times(
            [spent[key].seconds for key in self.search if key in sources], [0.0] * slots
        )
        if scale == 1:
            ends = _finish_times([spent[key].seconds for key in trials], ends)
        else:
            ends = [end + scale * busy for end in ends]
        ends = _finish_times([spent[key].seconds for key in self.verdict], ends)
        counts = counted_cost(self.inputs)
        examples = sum(len(d.collection.manifest) for d in self.inputs.data.datasets.values())
        disk = sum(own.disk * (scale if key in trials else 1) for key, own in spent.items())
        found = {
            "seconds": round(startup + max(ends), 1),
            "disk_bytes": round(counts.store_bytes + EXAMPLE_BYTES * examples + disk),
            "source_models": len(sources),
            "slots": slots,
        }
        return counts.model_copy(update=found)

    def _job_cost(self, job: Job, pace: Pace, extracted: set[str]) -> _JobCost:
        """`extracted` collects the features and backbones that later probes will find in the cache."""
        settings = job.settings
        dataset = capped(self.inputs.data.all_datasets[job.dataset], settings.max_images)
        splits = [dataset.splits[name] for name in getattr(job, "runs", dataset.splits)]
        saves_weights = isinstance(job, Pretraining) or (
            isinstance(job, Training) and bool(job.weights)
        )
        scored = sum(len(rows) for split in splits for rows in split.scored(saves_weights).values())
        seconds = JOB_SECONDS + pace.setup
        disk: float = RUN_BYTES * len(splits) + PREDICTION_BYTES * scored
        if settings.procedure.trains_network:
            split = merged(dataset) if dataset.one_model else splits[0]
            epochs = settings.train.epochs * self._share_trained(job, saves_weights)
            epoch = len(split.train) * pace.training + len(split.val) * pace.evaluation
            disk += EPOCH_BYTES * settings.train.epochs + saves_weights * pace.weight_bytes
            return _JobCost(seconds + epochs * epoch + scored * pace.evaluation, disk)
        copies = settings.probe.copies if settings.augments else 0
        backbone = key_of(str(job.start or job.seed), settings.model)
        images = copies * len(np.unique(np.concatenate([split.train for split in splits])))
        if (features := key_of(backbone, str(job.store.folder))) not in extracted:
            images += len(dataset.collection.manifest)
            disk += len(dataset.collection.manifest) * pace.feature_bytes
        if saves_weights and backbone not in extracted:
            disk += pace.weight_bytes
        extracted.update([features, backbone] if saves_weights else [features])
        rows = (1 + copies) * sum(len(split.train) for split in splits)
        return _JobCost(seconds + images * pace.evaluation + rows * pace.training, disk)

    def _share_trained(self, job: Job, saves_weights: bool) -> float:
        """The expected fraction of a run's epochs that is trained, given early stopping."""
        if (
            saves_weights
            or not self.inputs.sweep.search.stops_early
            or not halfway(job.settings.train.epochs)
        ):
            return 1
        return 1 - STOPPED_SHARE / 2 * max(0, 1 - MIN_PEERS / (self.trials or MAX_PLANNED))


def _jobs(plans: Iterable[Plan]) -> dict[str, Job]:
    """The jobs by id. Each is preceded by the pre-training that it needs, unless that is cached."""
    jobs: dict[str, Job] = {}
    for plan in plans:
        if (source := plan.pretraining) and source.id not in jobs and not source.target.exists():
            jobs[source.id] = source
        jobs[plan.job.id] = plan.job
    return jobs


def _kind(job: Job) -> str:
    """A key that is equal for jobs that run at about the same speed."""
    settings = job.settings
    network = settings.model, settings.size, settings.method, settings.train.freeze
    view = [kind.cost_class(settings.flat()) for kind in AUGMENTATIONS]
    return key_of(job.dataset, network, view, settings.probe.layer, getattr(job, "epsilon", 0) > 0)


def _finish_times(durations: Iterable[float], ends: Sequence[float]) -> list[float]:
    """When each worker slot finishes, if every job goes to the first free slot."""
    free = sorted(ends)
    for seconds in durations:
        heapq.heapreplace(free, free[0] + seconds)
    return free
