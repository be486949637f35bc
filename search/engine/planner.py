"""Turns a policy and a seed into jobs, each with the pre-training that it must wait for."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

from pipelines.datasets.source_data import source_name
from pipelines.fields import Flat
from pipelines.images.store import DECODER_VERSION
from pipelines.jobs import Pretraining, Training
from pipelines.keys import key_of, seed_of
from pipelines.settings import RunSettings
from pipelines.storage import Location
from search.inputs import Inputs

RACE, SEARCH, VERDICT = "race", "search", "verdict"


@dataclass(frozen=True)
class Plan:
    """A job, the step that it belongs to, and its trial if it is part of one."""

    job: Training
    pretraining: Pretraining | None
    stage: str
    trial_id: int | None

    def without(self, run_ids: Set[str]) -> Plan | None:
        """This plan without the runs in `run_ids`, or None if no run is left."""
        runs = {split: run for split, run in self.job.runs.items() if run not in run_ids}
        if len(runs) in (0, len(self.job.runs)):
            return self if runs else None
        job_id = _job_id(runs)
        checkpoint = self.job.checkpoint.parent / f"{job_id}.pt"
        return replace(self, job=replace(self.job, id=job_id, runs=runs, checkpoint=checkpoint))


def distinct(plans: Iterable[Plan], taken: Iterable[str] = ()) -> list[Plan]:
    """Removes duplicate runs, which equal policies produce.

    A run stays in the first plan that has it. Runs in `taken` are removed from all plans.
    """
    seen, kept = set(taken), []
    for plan in plans:
        if rest := plan.without(seen):
            kept.append(rest)
            seen.update(rest.job.runs.values())
    return kept


def _job_id(runs: Mapping[str, str]) -> str:
    return key_of(runs) if len(runs) > 1 else next(iter(runs.values()))


class Planner:
    def __init__(self, inputs: Inputs, folder: Location) -> None:
        self.inputs, self.folder, self.sweep = inputs, folder, inputs.sweep
        # All trials share this seed, so that the policies are compared under the same randomness.
        self.search_seed = seed_of(self.sweep.search.seed, "search")

    @property
    def fresh_seeds(self) -> list[int]:
        search = self.sweep.search
        return [seed_of(search.seed, "verdict", index) for index in range(search.seeds)]

    def trial_plans(self, policies: Mapping[str, Flat], trial_id: int) -> list[Plan]:
        return self.plans(policies, self.search_seed, SEARCH, trial_id)

    def verdict_plans(self, policies: Mapping[str, Flat]) -> list[tuple[int, Plan]]:
        """The verdict's plans, each with its seed. These are the only jobs that score the test set."""
        return [(s, plan) for s in self.fresh_seeds for plan in self.plans(policies, s, VERDICT)]

    def plans(
        self, policies: Mapping[str, Flat], seed: int, stage: str, trial_id: int | None = None
    ) -> list[Plan]:
        """Plans a run on each split.

        Splits share one job if they share a frozen network's features, or a trained model.
        """
        groups: dict[object, tuple[RunSettings, list[str]]] = {}
        for split, policy in policies.items():
            settings = self.inputs.data.settings_for(split, policy)
            dataset = self.inputs.data.datasets[self.inputs.data.splits[split].reader.title]
            alone = settings.procedure.trains_network and not dataset.one_model
            key = split if alone else (dataset.name, key_of(settings.identity()))
            groups.setdefault(key, (settings, []))[1].append(split)
        return [
            self._plan(splits, settings, seed, stage, trial_id)
            for settings, splits in groups.values()
        ]

    def _plan(
        self, splits: list[str], settings: RunSettings, seed: int, stage: str, trial_id: int | None
    ) -> Plan:
        """A run's id is the hash of what decides its result."""
        inputs = self.inputs
        dataset, pretraining = (
            inputs.data.splits[splits[0]].reader.title,
            self._pretraining(settings, seed),
        )
        start = pretraining.target if pretraining else inputs.weights.file_for(settings)
        if start and not settings.procedure.trains_network and not settings.augments:
            # Nothing is random in this run, so all seeds with the same source model share it.
            seed = self.search_seed
        identity = settings.identity(), start and start.stem
        # A race's run has not scored test, so the verdict must not take it for one of its own.
        owner = RACE if stage == RACE else trial_id
        runs = {split: key_of(*identity, split, seed, owner) for split in splits}
        store, code_key = (
            inputs.stores[dataset, settings.preprocessing],
            inputs.weights.network_key(settings),
        )
        network = settings.model, settings.model_args, settings.size, code_key
        weights = start.stem if start else seed
        features = key_of(network, weights, store.preprocessing.model_dump(), DECODER_VERSION)
        job_id = _job_id(runs)
        job = Training(
            id=job_id,
            settings=settings,
            seed=seed,
            dataset=dataset,
            store=store,
            start=start,
            checkpoint=self.folder / "checkpoints" / f"{job_id}.pt",
            code=inputs.code,
            code_key=code_key,
            features=inputs.cache / "features" / features,
            runs=runs,
            metric=self.sweep.search.metric,
            best_epoch=not self.sweep.evaluation.holds_out,
            weights=self.folder / "weights" if stage == VERDICT else None,
            scores_test=stage == VERDICT,
        )
        return Plan(job, pretraining, stage, trial_id)

    def _pretraining(self, settings: RunSettings, seed: int) -> Pretraining | None:
        """The pre-training job, if any.

        Its id hashes only what affects the model, so policies share it.
        """
        if settings.source.kind != "pretrain":
            return None
        inputs, own, dataset = self.inputs, settings.for_pretraining(), source_name(settings.source)
        seed = seed if self.sweep.search.fresh_sources else self.search_seed
        epsilon, start = settings.source.epsilon, inputs.weights.file_for(settings)
        store, code_key = inputs.stores[dataset, own.preprocessing], inputs.weights.network_key(own)
        data = inputs.fingerprint(dataset), store.shard_rows
        source_id = key_of(own.identity(), code_key, epsilon, data, seed)
        folder = inputs.cache / "sources"
        return Pretraining(
            id=source_id,
            settings=own,
            seed=seed,
            dataset=dataset,
            store=store,
            start=start,
            checkpoint=folder / f"{source_id}.pt",
            code=inputs.code,
            code_key=code_key,
            epsilon=epsilon,
            target=folder / f"{source_id}.safetensors",
        )
