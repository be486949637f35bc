"""The verdict: the finalists and the baselines, trained again on fresh seeds and scored on test.

A baseline takes the winner's values for the searched settings that are not augmentation, such as
the learning rate. Where the finalists differ in those, the baselines wait until the winner is known.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from pipelines.fields import Flat
from search.engine.planner import VERDICT, Plan, distinct
from search.engine.steps.finalists import Contender, baselines_of
from search.engine.steps.search import SearchStep
from search.engine.steps.step import Step, StepContext
from search.record import SHARED, Row
from search.record.leftovers import forget_runs_without_weights, remove_checkpoints
from search.sweep.baselines import NO_SHIFTED, without_augmentation
from search.verdict.evidence import Evidence
from search.verdict.winners import winners_by_split


class VerdictStep(Step):
    stage = VERDICT

    def __init__(self, context: StepContext, search_step: SearchStep) -> None:
        super().__init__(context)
        self.search_step = search_step
        self.candidates: list[Row] = []
        self._baselines_wait = False

    @cached_property
    def early_plans(self) -> Sequence[Plan]:
        sweep = self.inputs.sweep
        if sweep.starts or without_augmentation(sweep.space) or NO_SHIFTED in sweep.baselines:
            return ()
        return distinct(self._planned(baselines_of(self.inputs, {}))[1])

    def start(self) -> None:
        finalists = self.search_step.finalists()
        inherited = self._common_settings(finalists)
        self._baselines_wait = inherited is None and bool(self.inputs.sweep.baselines)
        if inherited is None:
            self._train("the finalists", finalists, [])
        else:
            baselines = baselines_of(self.inputs, inherited)
            self._train("the finalists and baselines", finalists, baselines)

    @property
    def busy(self) -> bool:
        return self.queue.busy

    def advance(self) -> bool:
        if self._baselines_wait:
            self._baselines_wait = False
            winners = winners_by_split(Evidence(self.record, self.candidates))
            policies = {split: winner.policies[split] for split, winner in winners.items()}
            self._train("the baselines", [], baselines_of(self.inputs, policies))
            return True
        self.record.replace("candidates", self.candidates)
        remove_checkpoints(self.record)
        return False

    def _common_settings(self, finalists: Iterable[Contender]) -> Mapping[str, Flat] | None:
        """By split, what the baselines inherit, if all finalists share it. Otherwise None."""
        whole = NO_SHIFTED in self.inputs.sweep.baselines
        agreed: dict[str, Flat] = {}
        for finalist in (
            f for f in finalists if f.scope in (SHARED, *self.search_step.search.scopes)
        ):
            for split, policy in finalist.policies.items():
                own = policy if whole else without_augmentation(policy)
                if agreed.setdefault(split, own) != own:
                    return None
        return agreed

    def _train(self, who: str, finalists: list[Contender], baselines: list[Contender]) -> None:
        (rows, plans), (base_rows, base_plans) = self._planned(finalists), self._planned(baselines)
        self.candidates += rows + base_rows
        self.queue.recorded -= forget_runs_without_weights(
            self.record, {r["run_id"] for r in rows + base_rows}
        )
        # A run shared by a finalist and a baseline goes in the baseline's job, so that the jobs are
        # the same whether or not the baselines started early.
        added = self.queue.add([*distinct(plans, {r["run_id"] for r in base_rows}), *base_plans])
        begun = [each for each in self.queue.running.values() if each.job is each.plan.job]
        self.progress.begin_verdict(who, len(added) + len(begun))

    def _planned(self, contenders: Iterable[Contender]) -> tuple[list[Row], list[Plan]]:
        """The contenders' rows for the `candidates` table, and their plans."""
        rows, plans = [], []
        for contender in contenders:
            identity = {
                "name": contender.name,
                "trial_id": contender.trial_id,
                "scope": contender.scope,
                "after_trials": len(self.search_step.search.finished),
            }
            for seed, plan in self.planner.verdict_plans(contender.policies):
                plans.append(plan)
                rows += [
                    identity
                    | {"run_id": run_id, "split": split, "dataset": plan.job.dataset}
                    | {"seed": seed, "policy": json.dumps(contender.policies[split])}
                    for split, run_id in plan.job.runs.items()
                ]
        return rows, plans
