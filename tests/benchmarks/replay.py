"""Runs a search on recorded learning curves, in place of training."""

import itertools
import math
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pandas as pd

from pipelines.keys import key_of
from search.record import column_of
from search.sampler import Searcher
from search.sweep.loading import load_sweep

CURVES = Path(__file__).with_name("curves")
TASKS = ("office", "eth80", "containers")
SPACE = {
    "prime.depth": [0, 1, 2, 3],
    "prime.alpha": [1.0, 5.0],
    "prime.beta": [1.0, 5.0],
    "zoom.max": [1.0, 1.5, 2.0, 2.5],
}
PAPERS_VALUES = (
    {"prime.depth": 3, "prime.alpha": 5.0, "prime.beta": 1.0, "zoom.max": 1.0},
    {"prime.depth": 0, "zoom.max": 2.0},
)
SEEDS, SHORT_SEEDS = range(6), (0, 1, 2)
# The seeds that a search may see. Replays take each choice in turn, so no seed's luck decides.
DIVISIONS = list(itertools.combinations(SEEDS, 3))


def policy_of(row):
    """From settings by column. Beta has no effect at depth 0."""
    keys = SPACE if row["prime_depth"] else ("prime.depth", "zoom.max")
    return {key: type(SPACE[key][0])(row[column_of(key)]) for key in keys}


def sweep_of(search):
    return load_sweep({"data": [{"kind": "rendered"}], "space": SPACE, "search": search})


class Task:
    """The recorded curves, by policy and seed."""

    def __init__(self, runs):
        self.epochs = int(runs.epochs.max())
        self.policies, self.curves, self.short_curves = {}, {}, {}
        for row in runs.to_dict("records"):
            key = key_of(policy := policy_of(row))
            curves = self.curves if row["epochs"] == self.epochs else self.short_curves
            self.policies[key], curves[key, row["seed"]] = policy, list(row["scores"])

    @classmethod
    def named(cls, name):
        return cls(pd.read_parquet(CURVES / f"{name}.parquet"))

    def regrets(self, seen):
        """By policy, how far its mean on the seeds that were not `seen` lies below the best."""
        others = [seed for seed in SEEDS if seed not in seen]
        means = {key: fmean(self.curves[key, seed][-1] for seed in others) for key in self.policies}
        return {key: max(means.values()) - mean for key, mean in means.items()}


class Replay:
    """One search's trainings. Each takes any of three seeds, or with `one_seed` all the same."""

    def __init__(self, task, number, first=(), one_seed=False):
        self.task, self.number, self.first = task, number, list(first)
        self.random = np.random.default_rng(number)
        turn, seen = number // len(DIVISIONS), DIVISIONS[number % len(DIVISIONS)]
        self.seeds, self.truth = [seen[turn % 3]] if one_seed else seen, task.regrets(seen)

    def regret(self, policy):
        return self.truth[key_of(policy)]

    def curve(self, policy):
        return self.task.curves[key_of(policy), self.seeds[self.random.integers(len(self.seeds))]]

    def regrets(self, search, budgets):
        """At each budget, counted in full trainings, the regret of the policy then recommended.

        `search` yields each trial's epochs, and then takes the trial's result and waits for the
        next. With them comes a function that names its choice. A trial past the budget is unseen.
        """
        regrets, spent, choice = [], 0, None
        for epochs, choice in search(self):
            spent += epochs
            while spent > budgets[len(regrets)] * self.task.epochs:
                regrets.append(self.regret(choice()))
                if len(regrets) == len(budgets):
                    return regrets
        return regrets + [self.regret(choice())] * (len(budgets) - len(regrets))


def augtune(**settings):
    """The product's sampler, stopping rule and first finalist, under these `search` settings."""
    sweep = sweep_of(settings)

    def search(replay):
        searcher = Searcher(sweep, {"split": "dataset"}, replay.number, replay.first)
        for trial_id, policy in enumerate(iter(searcher.sampler.ask, None)):
            curve = replay.curve(policy)
            stops = (
                epoch
                for epoch in range(1, len(curve))
                if searcher.should_stop(trial_id, "split", len(curve), curve[:epoch])
            )
            stop = next(stops, None)
            yield stop or len(curve), lambda: searcher.policies[searcher.ranking()[0]]
            outcome = ("pruned", None) if stop else ("complete", curve[-1])
            searcher.tell(trial_id, policy, *outcome)

    return search


class Highest:
    """The usual choice: the complete run with the highest score."""

    def __init__(self):
        self.score, self.policy = -math.inf, None

    def add(self, policy, score):
        if score > self.score:
            self.score, self.policy = score, policy

    def __call__(self):
        return self.policy


def random_search(replay):
    """It never repeats a policy."""
    others = [policy for policy in replay.task.policies.values() if policy not in replay.first]
    best = Highest()
    for policy in replay.first + [others[i] for i in replay.random.permutation(len(others))]:
        yield replay.task.epochs, best
        best.add(policy, replay.curve(policy)[-1])


def tune_search(asha):
    """Ray Tune's own `OptunaSearch` and `ASHAScheduler` at their defaults. Ray is not started."""
    import optuna
    from optuna.distributions import FloatDistribution, IntDistribution
    from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {  # Ranges, from which TPE learns more than from choices.
        "prime_depth": IntDistribution(0, 3),
        "prime_alpha": IntDistribution(1, 5, step=4),
        "prime_beta": IntDistribution(1, 5, step=4),
        "zoom_max": FloatDistribution(1, 2.5, step=0.5),
    }

    def search(replay):
        goal, epochs, best = {"metric": "score", "mode": "max"}, replay.task.epochs, Highest()
        first = [{column_of(key): point.get(key, 1) for key in SPACE} for point in replay.first]
        searcher = OptunaSearch(space, **goal, points_to_evaluate=first, seed=replay.number)
        scheduler = ASHAScheduler(**goal, max_t=epochs) if asha else FIFOScheduler()
        for name in map(str, itertools.count()):
            policy = policy_of(searcher.suggest(name))
            trial = SimpleNamespace(trial_id=name)
            scheduler.on_trial_add(None, trial)
            for epoch, score in enumerate(replay.curve(policy), 1):
                result = {"training_iteration": epoch, "score": score}
                if scheduler.on_trial_result(None, trial, result) == scheduler.STOP:
                    break
                searcher.on_trial_result(name, result)
            yield epoch, best
            searcher.on_trial_complete(name, result)
            if epoch == epochs:
                best.add(policy, score)

    return search
