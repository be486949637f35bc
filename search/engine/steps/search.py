"""The search: trials of the policies that the sampler suggests, scored on val."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from search.engine.planner import SEARCH, Plan
from search.engine.recording import Result
from search.engine.steps.finalists import Contender, finalists_of
from search.engine.steps.step import Step, StepContext
from search.engine.steps.trials import Search, Trial
from search.record import Row


class SearchStep(Step):
    stage = SEARCH

    def __init__(self, context: StepContext) -> None:
        super().__init__(context)
        self._open_jobs: Counter[int] = Counter()  # waiting or running, by trial

    @cached_property
    def search(self) -> Search:
        return Search(self.inputs, self.record)

    def finalists(self) -> list[Contender]:
        return finalists_of(self.search)

    def start(self) -> None:
        search = self.search
        earlier = [(row, search.trials[i].policy) for i, row in search.finished.items()]
        self.progress.begin_search(search.planned(), earlier)
        for trial in search.unfinished:
            self._enqueue(trial)

    @property
    def busy(self) -> bool:
        return bool(self._open_jobs)

    def advance(self) -> bool:
        if self._open_trial():
            return True
        self.search.check_health(at_end=True)
        return False

    def look_ahead(self, slots: int) -> bool:
        """Opens extra trials while source models train.

        Only a few, since the sampler must suggest them without the results of those still open.
        """
        return len(self._open_jobs) < 2 * slots and self._open_trial()

    def should_stop(self, plan: Plan, result: Result) -> bool:
        trial, scores = self._trial_of(plan), [epoch.score for epoch in result.epochs]
        epochs = plan.job.settings.train.epochs
        # The stopping rule must hear of every split, even once one has decided.
        stops = [self.search.should_stop(trial, split, epochs, scores) for split in plan.job.runs]
        return any(stops)

    def on_runs(self, plan: Plan, runs: Sequence[Row]) -> None:
        trial = self._trial_of(plan)
        self._open_jobs[trial.id] -= 1
        trial.runs |= {run["split"]: run for run in runs}
        self._close_if_ended(trial)

    def _trial_of(self, plan: Plan) -> Trial:
        assert plan.trial_id is not None
        return self.search.trials[plan.trial_id]

    def _has_time(self, trial_seconds: float, policies: int) -> bool:
        """For the open trials and one more, and then for the verdict's seeds of `policies`."""
        seeds, slots = self.inputs.sweep.search.seeds, self.budget.hardware().slots
        waves = math.ceil((len(self._open_jobs) + 1) / slots) + math.ceil(policies * seeds / slots)
        return waves * trial_seconds <= self.budget.remaining

    def _wants_trial(self) -> bool:
        """With `minutes`, the search ends in time for the verdict, once a trial has completed."""
        sweep, trials = self.inputs.sweep, self.search.finished.values()
        if sweep.minutes is None:
            return True
        if not (seconds := [row["seconds"] for row in trials if row["status"] == "complete"]):
            return True
        policies = min(sweep.search.finalists, len(seconds) + 1) + len(sweep.baselines)
        return self._has_time(fmean(seconds), policies * len(self.search.scopes))

    def _open_trial(self) -> bool:
        if not self._wants_trial():
            return False
        if trial := self.search.open_trial():
            self._enqueue(trial)
        return trial is not None

    def _enqueue(self, trial: Trial) -> None:
        policies = dict.fromkeys(trial.missing, trial.policy)
        plans = self.planner.trial_plans(policies, trial.id)
        self._open_jobs[trial.id] += len(self.queue.add(plans))
        self._close_if_ended(trial)

    def _close_if_ended(self, trial: Trial) -> None:
        """A trial with a run that did not complete has no score, so its waiting runs are dropped."""
        if trial.status != "complete":
            self._open_jobs[trial.id] -= self.queue.drop(lambda plan: plan.trial_id == trial.id)
        if not self._open_jobs[trial.id]:
            del self._open_jobs[trial.id]
            self.progress.trial_ended(self.search.close(trial), trial.policy)
            self.search.check_health()
