import math

import numpy as np
import pytest

from pipelines.keys import key_of
from search.sampler import Sampler, Searcher
from search.sweep.loading import load_sweep
from search.sweep.space import contains
from tests.support import tiny_sweep


def drain(photos, space, sampler="gp", most=200, first=(), **changes):
    sweep = load_sweep(tiny_sweep(photos, space=space, search={"sampler": sampler}, **changes))
    source, policies = Sampler(sweep, 0, first), []
    while len(policies) < most and (policy := source.ask()) is not None:
        source.tell(policy, "complete", float(policy.get("prime.depth") == 0))
        policies.append(policy)
    return policies


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random", "grid"])
def test_a_finite_space_is_used_up_without_repeats(photos, sampler):
    space = {
        "prime.depth": {"low": 1, "high": 3},
        "zoom.max": {"low": 1, "high": 1.3, "step": 0.1},
        "train.flip": [True, False],
    }
    policies = drain(photos, space, sampler)
    assert len(policies) == len({key_of(policy) for policy in policies}) == 3 * 4 * 2
    assert {policy["zoom.max"] for policy in policies} == {1, 1.1, 1.2, 1.3}


@pytest.mark.parametrize("sampler", ["gp", "tpe", "grid"])
def test_a_setting_without_effect_is_not_searched(photos, sampler):
    space = {
        "source.epsilon": [0, 1],
        "prime.alpha": [1, 2],
        "prime.depth": [0, 1],
        "source.kind": ["none", "pretrain"],
    }
    policies = drain(photos, space, sampler, source={"format": "shapes"})
    assert len(policies) == 3 * 3
    assert all(("source.epsilon" in p) == (p["source.kind"] == "pretrain") for p in policies)
    assert all(("prime.alpha" in p) == (p["prime.depth"] == 1) for p in policies)


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
def test_a_best_point_that_cannot_be_repeated_does_not_end_the_search(photos, sampler):
    space = {"prime.depth": [0, 1], "prime.alpha": {"low": 1, "high": 6}}
    policies = drain(photos, space, sampler, most=30)
    assert len({key_of(policy) for policy in policies}) == 30


def test_first_points_are_tried_as_far_as_the_space_allows(photos):
    space = {"prime.depth": [1, 2], "prime.alpha": {"low": 1, "high": 6}}
    first = [{"prime.depth": 3, "prime.alpha": 5.0}] * 2 + [{"prime.depth": 1, "prime.alpha": 6.0}]
    one, two = drain(photos, space, most=2, first=first)
    assert (one["prime.alpha"], two) == (5, first[2])


MIXED = {
    "train.lr": {"low": 1e-4, "high": 1, "log": True},
    "train.batch_size": {"low": 8, "high": 256, "log": True},
    "train.epochs": {"low": 2, "high": 20, "step": 3},
    "train.flip": [True, False],
    "auto_augment": ["none", "augmix", "rand_augment", "trivial_augment"],
    "prime.depth": [3, 0, 1],
    "prime.beta": {"low": 0.5, "high": 6},
    "zoom.max": {"low": 1, "high": 2, "step": 0.1},
    "zoom.min": {"low": 1, "high": 1},
}
LINE = {"zoom.max": {"low": 1, "high": 3}}


def sweep_of(photos, space):
    return load_sweep(tiny_sweep(photos, space=space, search={}))


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_outcomes_gives_new_policies_within_the_space(photos, seed):
    sweep, random = sweep_of(photos, MIXED), np.random.default_rng(seed)
    sampler, pending, keys = Sampler(sweep, seed), [], set()
    for _ in range(30):
        pending.append(policy := sampler.ask())
        assert all(contains(sweep.space[key], value) for key, value in policy.items())
        assert ("prime.beta" in policy) == (policy["prime.depth"] != 0)
        keys.add(key_of(policy))
        while pending and random.random() < 0.5:
            status = random.choice(["complete", "pruned", "diverged", "failed"])
            scores = {"complete": [0.5, random.random()], "pruned": [None, 0.3]}.get(status, [None])
            sampler.tell(pending.pop(), status, scores[random.integers(len(scores))])
    assert len(keys) == 30


def test_finds_a_rate_and_mostly_a_choice_among_idle_settings_and_shuns_divergence(photos):
    def quality(policy):
        away = math.log10(policy["train.lr"] / 0.01)
        return 0.7 - 0.05 * away**2 + 0.06 * (policy["auto_augment"] == "rand_augment")

    found, diverged = [], 0
    for seed in range(8):
        searcher = Searcher(sweep_of(photos, MIXED), {"s": "d"}, seed)
        random = np.random.default_rng(seed)
        for trial in range(30):
            policy = searcher.sampler.ask()
            if policy["train.lr"] > 0.1:
                diverged += 1
                searcher.tell(trial, policy, "diverged", None)
            else:
                searcher.tell(trial, policy, "complete", quality(policy) + random.normal(0, 0.01))
        found.append(quality(searcher.policies[searcher.ranking()[0]]))
    assert min(found) > 0.68
    # A choice that was first tried with a bad learning rate is sometimes never tried again.
    assert np.median(found) > 0.75
    assert diverged < 8 * 30 / 8  # Random draws would diverge twice as often.


def test_pending_trials_send_the_next_ones_elsewhere(photos):
    sampler = Sampler(sweep_of(photos, LINE), 0)
    assert np.diff(sorted(sampler.ask()["zoom.max"] for _ in range(4))).min() > 0.15


@pytest.mark.parametrize("count", [25, 600])
def test_a_sampler_rebuilt_from_results_goes_to_their_peak(photos, count):
    sampler, random = Sampler(sweep_of(photos, LINE), 0), np.random.default_rng(0)
    for zoom in random.uniform(1, 3, count).tolist():
        score = 0.8 - 0.2 * (zoom - 2.4) ** 2 + random.normal(0, 0.005)
        sampler.tell({"zoom.max": zoom}, "complete", score)
    assert sampler.ask()["zoom.max"] == pytest.approx(2.4, abs=0.2)


def test_a_lucky_run_among_poor_neighbours_comes_second_in_any_order_of_results(photos):
    random, zooms = np.random.default_rng(0), np.linspace(1, 3, 30)
    scores = 0.7 - 0.04 * (zooms - 1) + random.normal(0, 0.01, 30)
    scores[20] = scores.max() + 0.002
    rankings = []
    for seed in (1, 2):
        searcher = Searcher(sweep_of(photos, LINE), {"s": "d"}, seed)
        for trial in random.permutation(30).tolist():
            searcher.tell(trial, {"zoom.max": float(zooms[trial])}, "complete", scores[trial])
        rankings.append(searcher.ranking())
    assert rankings[0] == rankings[1]
    assert rankings[0][0] < 5
    assert rankings[0][1] == 20


def test_finalists_that_are_nearly_one_policy_give_way_to_others(photos):
    searcher, zooms = (
        Searcher(sweep_of(photos, LINE), {"s": "d"}, 0),
        [2.0, 2.01, 2.02, 1.5, 2.6, 1],
    )
    for trial, zoom in enumerate(zooms):
        searcher.tell(trial, {"zoom.max": zoom}, "complete", 0.8 - 0.2 * (zoom - 2) ** 2)
    first, *others = searcher.ranking()
    assert first < 3
    assert others[:2] == [3, 4]
