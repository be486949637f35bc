import numpy as np

from search.sampler.stopping import StoppingRule


def test_no_decision_before_half_the_schedule_or_without_like_peers():
    rule = StoppingRule({"s": "d"}, "mean")
    for trial in range(10):
        assert rule.observe(trial, "s", 20, [0.9] * 10)
    assert not any(rule.observe(10, "s", 20, [0.0] * epochs) for epochs in range(10))
    assert rule.observe(10, "s", 20, [0.0] * 10)
    assert rule.is_behind(10)
    assert rule.observe(11, "s", 40, [0.0] * 20)
    assert not rule.is_behind(11)


def test_one_bad_split_of_three_is_not_enough():
    rule = StoppingRule(dict.fromkeys("abc", "d"), "mean")
    for trial in range(10):
        for split in "abc":
            rule.observe(trial, split, 6, [0.5] * 3)
    rule.observe(10, "a", 6, [0.4] * 3)
    assert not rule.is_behind(10)
    rule.observe(10, "b", 6, [0.9] * 3)
    assert not rule.is_behind(10)


def test_the_best_policy_is_seldom_stopped_at_a_realistic_noise():
    """Halfway scores correlate at about 0.55 with another seed's final ones, as on real photos."""
    random, lost, stopped = np.random.default_rng(0), 0, 0
    for _ in range(200):
        rule, quality = StoppingRule({"s": "d"}, "mean"), random.normal(0, 2.4, 24)
        for trial, own in enumerate(quality):
            rule.observe(trial, "s", 20, [own + random.normal(0, 2.5)] * 10)
            stopped += rule.is_behind(trial)
            lost += rule.is_behind(trial) and own == quality.max()
    assert lost / 200 < 0.03
    assert 0.1 < stopped / (200 * 24) < 0.3
