"""The real searcher on recorded learning curves, and the replay's own bookkeeping."""

import numpy as np
import pandas as pd
import pytest

from tests.benchmarks.replay import CURVES, TASKS, Replay, Task, augtune, random_search


def test_six_trainings_find_a_better_policy_than_random_search_does_on_eth80():
    task = Task.named("eth80")

    def regret(search, replays):
        return np.mean([Replay(task, number).regrets(search, [6]) for number in range(replays)])

    assert regret(augtune(), 40) < 0.85 * regret(random_search, 300)


def test_a_trial_that_ends_past_the_budget_is_not_seen():
    task = Task.named("eth80")
    policies, seen = list(task.policies.values())[:4], []

    def search(replay):
        for policy in policies:
            yield task.epochs, lambda: seen[-1]
            seen.append(policy)

    replay = Replay(task, 0)
    assert replay.regrets(search, [1, 2.5, 9]) == [replay.regret(policies[i]) for i in (0, 1, 3)]


@pytest.mark.parametrize("name", TASKS)
def test_a_replay_is_judged_on_the_three_seeds_that_it_cannot_see(name):
    runs = pd.read_parquet(CURVES / f"{name}.parquet").fillna(0)
    runs = runs[runs.epochs == runs.epochs.max()].assign(final=runs.scores.str[-1])
    finals = runs.pivot(
        index=["prime_depth", "prime_alpha", "prime_beta", "zoom_max"],
        columns="seed",
        values="final",
    )
    assert finals.dropna().shape == (52, 6)
    task = Task.named(name)
    for replay in (Replay(task, number) for number in (0, 7, 19)):
        quality = finals.drop(columns=list(replay.seeds)).mean(axis=1)
        regret = replay.regret({"prime.depth": 0, "zoom.max": 2.0})
        assert regret == pytest.approx(quality.max() - quality[0, 0, 0, 2.0])
