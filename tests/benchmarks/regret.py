"""The regret of the search after a budget of full trainings, beside peers that get twice as many."""

import numpy as np
from scipy.stats import spearmanr

from tests.benchmarks.replay import (
    DIVISIONS,
    PAPERS_VALUES,
    SHORT_SEEDS,
    TASKS,
    Replay,
    Task,
    augtune,
    random_search,
    tune_search,
)

BUDGETS = (6, 12, 24)
OURS = "augtune"


def regrets_of(task, search, first, replays, budgets=BUDGETS, one_seed=False):
    """In points of accuracy, ``(replays, budgets)``."""
    runs = (Replay(task, number, first, one_seed) for number in range(replays))
    return 100 * np.array([run.regrets(search, budgets) for run in runs])


def print_row(name, regrets):
    errors = regrets.std(0, ddof=1) / len(regrets) ** 0.5
    cells = (
        f"{mean:7.2f} ± {error:.2f}" for mean, error in zip(regrets.mean(0), errors, strict=True)
    )
    print(f"  {name:<36}", *cells, flush=True)


def compare(task, first, replays):
    peers = {
        "random search": random_search,
        "OptunaSearch with ASHA": tune_search(asha=True),
        "OptunaSearch, no stopping": tune_search(asha=False),
        "TPE without repeats, no stopping": augtune(sampler="tpe", stopping=False),
    }
    print(f"  {'budget':<36}", *(f"{budget:>14}" for budget in BUDGETS))
    # A sweep trains all its trials with one seed, which the usual script does not.
    print_row(OURS, ours := regrets_of(task, augtune(), first, replays, one_seed=True))
    unpaired = regrets_of(task, augtune(), first, replays, BUDGETS[:-1])
    print_row(f"{OURS}, a seed for each trial", unpaired)
    means = {}
    for name, peer in peers.items():
        print_row(name, regrets := regrets_of(task, peer, first, replays))
        means[name] = regrets.mean(0)
    for index, budget in enumerate(BUDGETS[:-1]):
        own, bar = ours[:, index].mean(), min(mean[index + 1] for mean in means.values())
        verdict = "met" if own <= bar else "missed"
        print(f"  at {budget}: {own:.2f}, the best peer at {2 * budget}: {bar:.2f}, {verdict}")


def describe(task):
    """What there is to gain, what a search of any length gains, and what a cheaper look tells."""

    def scores(curves, seeds):
        return np.array([[curves[key, seed] for key in task.policies] for seed in seeds])

    def regrets(seen):
        return 100 * np.array(list(task.regrets(seen).values()))

    blind = np.mean([regrets(seen) for seen in DIVISIONS])
    print(f" {len(task.policies)} policies, whose mean regret is {blind:.2f} points")
    best = [regrets(s)[scores(task.curves, s)[..., -1].mean(0).argmax()] for s in DIVISIONS]
    print(f" the highest mean of all policies on three seeds: {np.mean(best):.2f}")
    full, short = (scores(curves, SHORT_SEEDS) for curves in (task.curves, task.short_curves))
    looks = {
        "a quarter of the schedule": full[..., short.shape[2] - 1],
        "a whole schedule of that length": short[..., -1],
        "half the schedule": full[..., task.epochs // 2 - 1],
        "the whole schedule": full[..., -1],
    }
    for name, look in looks.items():
        agreement = np.mean([spearmanr(own, -regrets(SHORT_SEEDS)).statistic for own in look])
        print(f" rank correlation with quality after {name}: {agreement:.2f}")


def report(name, replays):
    print(name)
    describe(task := Task.named(name))
    for start, first in (("the papers' values first", PAPERS_VALUES), ("from nothing", ())):
        print(f" {start}, {replays} replays")
        compare(task, first, replays)


def main(options):
    for name in TASKS:
        report(name, 240 if options.size == "full" else 2)
