"""The search after a race: the frozen network with a fitted head, then fine-tuning if time allows."""

import math
from functools import cached_property
from statistics import fmean

from pipelines.fields import Flat
from pipelines.metrics import is_clear_gain
from search.display import duration_text
from search.engine.steps.finalists import Contender, finalists_of
from search.engine.steps.race import RaceStep
from search.engine.steps.search import SearchStep
from search.engine.steps.step import StepContext
from search.engine.steps.trials import Search, Trial
from search.record import SHARED
from search.sweep.baselines import FROZEN

# How many frozen passes a training step is taken to cost, until a trial has been timed. It costs
# about twice that on a CPU that embeds in bfloat16, since training there is in float32.
STEP_COST = 4
# The search ends when this many trials in a row have not raised the best score.
PATIENCE = 12
# The share of the budget by which a verdict may be expected to exceed it.
OVERRUN = 0.08


class SearchFromStart(SearchStep):
    def __init__(self, context: StepContext, race: RaceStep) -> None:
        super().__init__(context)
        self.race = race
        self._ended = self._is_judged = False
        self._earlier_trials = 0

    @cached_property
    def search(self) -> Search:
        return Search(self.inputs, self.record, self.race.chosen.policy)

    def start(self) -> None:
        search = self.search
        self._earlier_trials = len(search.finished)
        # An earlier launch, with as many minutes or more, has reached its verdict from this start.
        judged = {row["after_trials"] for row in self.record.rows("candidates", ["after_trials"])}
        self._is_judged = self.race.was_decided and judged == {len(search.finished)}
        self._ended = self._is_judged
        self.progress.begin_search(None, [])
        frozen = self._frozen_trial
        for trial in search.unfinished:
            if trial is frozen or not self._ended:
                self._enqueue(trial)

    def finalists(self) -> list[Contender]:
        """A fine-tuned policy goes on to the verdict only if it is clearly better than the frozen."""
        frozen, score = self._frozen_trial, self._frozen_score
        best = [c for c in finalists_of(self.search) if c.scope == SHARED][:1]
        if score is None:
            return best
        policies = dict.fromkeys(frozen.splits, frozen.policy)
        earned = [contender for contender in best if self._has_earned(contender, score)]
        return [Contender(f"trial {frozen.id}", frozen.id, SHARED, policies), *earned]

    def _has_earned(self, contender: Contender, frozen_score: float) -> bool:
        assert contender.trial_id is not None
        trial = self.search.finished[contender.trial_id]
        if not is_clear_gain(trial["score"], frozen_score, self._val):
            return False
        if self._is_judged:  # Its runs are recorded, or were left out for want of time.
            rows = self.record.rows("candidates", ["trial_id"])
            return contender.trial_id in {row["trial_id"] for row in rows}
        runs = self._trained_policies * self.inputs.sweep.search.seeds
        seconds = math.ceil(runs / self.budget.hardware().slots) * trial["seconds"]
        if seconds <= self.budget.remaining + OVERRUN * self.budget.seconds:
            return True
        self.progress.say(
            f"Fine-tuning did better on val, but its verdict needs {duration_text(seconds)}. "
            "Run again with more minutes"
        )
        return False

    @property
    def _trained_policies(self) -> int:
        """In a fine-tuned finalist's verdict. The frozen ones cost next to nothing."""
        return 1 + len([name for name in self.inputs.sweep.baselines if name != FROZEN])

    @cached_property
    def _frozen_trial(self) -> Trial:
        policy: Flat = self.search.start | {"method": "frozen"}
        known = (trial for trial in self.search.trials.values() if trial.policy == policy)
        return next(known, None) or self.search.add_trial(SHARED, policy)

    @property
    def _frozen_score(self) -> float | None:
        return self.search.finished[self._frozen_trial.id]["score"]

    @property
    def _val(self) -> int:
        return self.race.chosen.images["val"]

    def _wants_trial(self) -> bool:
        if self._ended or self._frozen_trial.id not in self.search.finished:
            return False
        if reason := self._reason_to_end():
            self.progress.say(reason)
        self._ended = reason is not None
        return not self._ended

    def _reason_to_end(self) -> str | None:
        """Empty where there is nothing to tell the user."""
        sweep, search, score = self.inputs.sweep, self.search, self._frozen_score
        if not sweep.procedure.trains_network and not any(
            sweep.has_effect(k, {}) for k in sweep.space
        ):
            return ""
        if score is not None and not is_clear_gain(1, score, self._val):
            return "No fine-tuning: val is too small or too easy to show any further gain"
        own = [search.finished[i] for i in search.searchers[SHARED].policies]
        scores = [row["score"] or 0 for row in own]
        recent = min(len(own), len(search.finished) - self._earlier_trials)
        if recent >= PATIENCE and max(scores[-PATIENCE:]) <= max([score or 0, *scores[:-PATIENCE]]):
            return f"Ending the search: the last {PATIENCE} trials found nothing better"
        measured = [row["seconds"] for row in own if row["status"] == "complete"]
        seconds = fmean(measured) if measured else self._estimated_seconds()
        policies = self._trained_policies
        if self._has_time(seconds, policies):
            return None
        if own or self._open_jobs:
            return "Ending the search, to leave time for the verdict"
        return (
            f"No fine-tuning: one run would take about {duration_text(seconds)}, and "
            f"a trial with its verdict needs {1 + policies * sweep.search.seeds}"
        )

    def _estimated_seconds(self) -> float:
        chosen, sweep = self.race.chosen, self.inputs.sweep
        images, passes = chosen.images, float(sum(chosen.images.values()))
        if sweep.procedure.trains_network:
            passes += sweep.train.epochs * STEP_COST * (images["train"] + images["val"] / 3)
        models = sum(
            1 if d.one_model else len(d.splits) for d in self.inputs.data.datasets.values()
        )
        return passes * chosen.seconds_per_image * models / len(self.inputs.data.datasets)
