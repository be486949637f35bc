"""Whole sweeps, with the real search, record and verdict around a stand-in for training."""

import json
import math
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from pipelines.errors import InputError
from pipelines.jobs import Pretraining, Training
from search.report import report_of
from tests.support import StandIn, run_here, tiny_sweep, write_photos

RENDERED = {"kind": "rendered", "images": 192}
SPACE = {
    "prime.depth": [1, 2, 3],
    "prime.alpha": {"low": 1, "high": 6},
    "prime.beta": {"low": 1, "high": 6},
    "zoom.max": {"low": 1, "high": 2.5},
}
SOURCE = {"kind": "pretrain", "format": "shapes", "train": {"epochs": 3}}


def table(record, name):
    return pd.read_parquet(record.folder / "results" / name)


def planted(settings, split):
    """Best at depth 1, Beta(1.5, 5) and zoom 2.2, far from the papers' values."""
    prime = settings.prime
    if not prime.depth:
        return 0.4
    away = ((prime.alpha - 1.5) / 5) ** 2 + ((prime.beta - 5) / 5) ** 2
    return 0.9 - 0.2 * (away + ((settings.zoom.max - 2.2) / 1.5) ** 2) - 0.04 * (prime.depth - 1)


@pytest.mark.parametrize("seed", range(4))
def test_finds_a_planted_optimum(photos, tmp_path, seed):
    sweep = tiny_sweep(
        photos, space=SPACE, search={"trials": 40, "seed": seed}, train={"epochs": 6}
    )
    record = run_here(sweep, tmp_path / "out", execute=StandIn(planted, salt=seed))
    report, trials = report_of(record), table(record, "trials").set_index("trial_id")
    searched = report.policies[0]
    assert list(trials.loc[0, ["prime_depth", "prime_alpha", "prime_beta", "zoom_max"]]) == [
        3,
        5,
        1,
        1,
    ]
    assert report.recommended == searched.name == "searched"
    assert searched.test_accuracy > 0.83
    assert all(gap.beats for gap in searched.versus.values())
    assert trials.score.isna().equals(trials.status == "pruned")


@pytest.mark.parametrize("seed", range(4))
def test_recommends_a_baseline_where_augmentation_only_hurts(photos, tmp_path, seed):
    def quality(settings, split):
        augmented = bool(settings.prime.depth) or settings.auto_augment != "none"
        return 0.8 - 0.06 * augmented - 0.05 * (settings.zoom.max - 1)

    sweep = tiny_sweep(photos, space=SPACE, search={"trials": 16, "seed": seed})
    report = report_of(run_here(sweep, tmp_path / "out", execute=StandIn(quality, salt=seed)))
    assert report.recommended == "none"
    assert not report.policies[0].versus["none"].beats


def test_the_recommendation_ignores_test(photos, tmp_path):
    class Misleading(StandIn):
        def __call__(self, job, dataset, resources):
            for event in super().__call__(job, dataset, resources):
                if job.settings.prime.depth and "test" in getattr(event, "predictions", {}):
                    event.predictions["test"] = (
                        dataset.collection.labels[dataset.splits["shifted"].test] + 1
                    ) % 3
                yield event

    report = report_of(
        run_here(tiny_sweep(photos), tmp_path / "out", execute=Misleading(planted, 0))
    )
    assert (report.recommended, report.policies[0].test_accuracy) == ("searched", 0)


@pytest.mark.parametrize(("combine", "expected"), [("mean", np.mean), ("worst", np.min)])
def test_a_trial_scores_one_policy_over_every_split(tmp_path, combine, expected):
    stand_in = StandIn(lambda settings, split: {"S1": 0.9, "S2": 0.6, "S3": 0.3}[split])
    record = run_here(
        tiny_sweep(RENDERED), tmp_path / "out", f"search.combine={combine}", execute=stand_in
    )
    runs = table(record, "runs")
    for trial in table(record, "trials").itertuples():
        own = runs[runs.trial_id == trial.trial_id]
        assert sorted(own.split) == ["S1", "S2", "S3"]
        assert trial.score == pytest.approx(expected(own.score))
    assert not set(runs.seed[runs.stage == "search"]) & set(runs.seed[runs.stage == "verdict"])
    assert (report_of(record).policies[0].objective is None) == (combine == "mean")


def test_per_split_finds_each_splits_winner(tmp_path):
    best = {"S1": 3, "S2": 1, "S3": 2}
    stand_in = StandIn(lambda settings, split: 0.5 + 0.4 * (settings.prime.depth == best[split]))
    sweep = tiny_sweep(RENDERED, space={"prime.depth": [1, 2, 3]})
    report = report_of(
        run_here(sweep, tmp_path / "out", "search.scope=per_split", execute=stand_in)
    )
    assert {k: s.policies[0].settings["prime.depth"] for k, s in report.splits.items()} == best
    assert report.trials == {"complete": 9}
    assert report.policies[0].test_accuracy == pytest.approx(0.9, abs=0.03)


def test_datasets_weigh_equally_and_the_cost_of_sharing_is_reported(photos, tmp_path):
    def quality(settings, split):
        by_depth = (0.5, 0.9, 0.8, 0.4) if split == "shifted" else (0.5, 0.4, 0.8, 0.9)
        return by_depth[settings.prime.depth]

    sweep = tiny_sweep(photos, space={"prime.depth": [1, 2, 3]}) | {"data": [photos, RENDERED]}
    record = run_here(sweep, tmp_path / "out", execute=StandIn(quality, 0))
    report = report_of(record)
    assert sorted(table(record, "trials").score) == pytest.approx([0.65, 0.65, 0.8], abs=0.02)
    assert report.policies[0].settings == {"prime.depth": 2}
    for name, depth in (("shifted", 1), ("rendered", 3)):
        assert report.datasets[name].policies[1].settings == {"prime.depth": depth}
        assert report.datasets[name].sharing_cost.difference == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_nothing_finished_is_lost_or_repeated_however_often_it_is_cut(tmp_path, seed):
    random, stand_in, ended = np.random.default_rng(seed), StandIn(planted), set()
    sweep = tiny_sweep(RENDERED, space=SPACE | {"source.epsilon": [0, 1]}, source=SOURCE)
    for events in [*random.integers(8, 25, 6), None]:
        stand_in.started.clear()
        record = run_here(sweep, tmp_path / "out", execute=stand_in, events=events)
        assert not ended & {job.id for job in stand_in.started}
        runs = table(record, "runs")
        assert ended <= set(runs.run_id)
        ended = set(runs.run_id)
    assert sorted(table(record, "trials").trial_id) == [0, 1, 2, 3]
    assert len(runs) == len(ended) == 4 * 3 + 2 * 2 * 3
    assert not table(record, "epochs").duplicated(["run_id", "epoch"]).any()


def test_more_trials_extend_and_reuse_the_baselines_runs(photos, tmp_path):
    stand_in, sweep = StandIn(planted), tiny_sweep(photos, space=SPACE)
    before = table(run_here(sweep, tmp_path / "out", execute=stand_in), "trials")
    stand_in.started.clear()
    run_here(sweep, tmp_path / "out", execute=stand_in)
    assert not stand_in.started
    after = table(run_here(sweep, tmp_path / "out", "search.trials=12", execute=stand_in), "trials")
    pd.testing.assert_frame_equal(after[:4], before)
    assert len(after.drop_duplicates([key.replace(".", "_") for key in SPACE])) == 12
    assert all(job.settings.prime.depth for job in stand_in.started)


def test_a_time_budget_ends_the_search_and_stays_spent(photos, tmp_path):
    sweep = tiny_sweep(photos, search={"minutes": 0.005})
    trials = table(run_here(sweep, tmp_path / "out", execute=StandIn()), "trials")
    assert trials.elapsed.max() > 0.25
    assert (trials.elapsed > 0.3).sum() <= 2
    if trials.elapsed.max() >= 0.3:
        assert len(table(run_here(sweep, tmp_path / "out", execute=StandIn()), "trials")) == len(
            trials
        )


@pytest.mark.parametrize(
    "change",
    ["train.epochs=3", "search.metric=balanced", "space.prime.depth=[1, 2]", "protocol=paper"],
)
def test_an_incomparable_change_is_refused_by_name(photos, tmp_path, change):
    run_here(tiny_sweep(photos), tmp_path / "out", execute=StandIn())
    with pytest.raises(InputError, match=f"{change.partition('=')[0]} was .* and is now"):
        run_here(tiny_sweep(photos), tmp_path / "out", change, execute=StandIn())


def test_moved_data_resumes_and_changed_data_is_refused(tmp_path):
    entry = write_photos(tmp_path / "a")
    run_here(tiny_sweep(entry), tmp_path / "out", execute=StandIn())
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    moved = entry | {part: str(tmp_path / "b" / part) for part in ("train", "shifted")}
    run_here(tiny_sweep(moved), tmp_path / "out", execute=None)
    shutil.copy(tmp_path / "b/train/red/frame_0.png", tmp_path / "b/train/red/frame_1.png")
    with pytest.raises(InputError, match="The dataset shifted has changed"):
        run_here(tiny_sweep(moved), tmp_path / "out", execute=None)


def broken(settings, split):
    raise RuntimeError("the disk is on fire")


@pytest.mark.parametrize(
    ("quality", "cause"), [(broken, "on fire"), (lambda *_: math.nan, "finite")]
)
@pytest.mark.parametrize("trials", [2, 50])
def test_a_hopeless_sweep_stops_early_and_names_no_winner(photos, tmp_path, quality, cause, trials):
    from search.record import Record

    with pytest.raises(InputError, match=f"no winner. The cause: .*{cause}"):
        run_here(
            tiny_sweep(photos),
            tmp_path / "out",
            f"search.trials={trials}",
            execute=StandIn(quality),
        )
    report = report_of(Record(tmp_path / "out"))
    assert (report.recommended, sum(report.trials.values())) == (None, min(trials, 5))


def test_a_failed_run_voids_its_trial_and_is_tried_again_at_the_next_launch(tmp_path):
    def quality(settings, split):
        return broken(settings, split) if (settings.prime.depth, split) == (1, "S2") else 0.7

    sweep = tiny_sweep(RENDERED, space={"prime.depth": [1, 2, 3]})
    trials = table(run_here(sweep, tmp_path / "out", execute=StandIn(quality)), "trials")
    failed = trials[trials.prime_depth == 1].iloc[0]
    assert (failed.status, math.isnan(failed.score), failed.error) == (
        "failed",
        True,
        "the disk is on fire",
    )
    trials = table(run_here(sweep, tmp_path / "out", execute=StandIn()), "trials")
    assert list(trials.status) == ["complete"] * 3


def test_a_finalist_that_diverges_on_a_fresh_seed_is_left_out(photos, tmp_path):
    stand_in = StandIn()
    stand_in.quality = lambda s, _: (
        math.nan if s.prime.depth and stand_in.started[-1].weights else 0.7
    )
    report = report_of(run_here(tiny_sweep(photos), tmp_path / "out", execute=stand_in, slots=1))
    assert [policy.name for policy in report.policies] == [report.recommended] == ["none"]
    assert any(note.startswith("Left out: trial") for note in report.notes)


def test_each_source_model_is_trained_once_and_no_run_waits_for_one(photos, tmp_path):
    class Watchful(StandIn):
        def __call__(self, job, dataset, resources):
            assert not isinstance(job, Training) or job.start.exists()
            return super().__call__(job, dataset, resources)

    sweep = tiny_sweep(photos, space=SPACE | {"source.epsilon": [0, 0.5, 1]}, source=SOURCE)
    record = run_here(sweep, tmp_path / "one", "search.trials=20", execute=Watchful(), slots=4)
    sources = table(record, "sources")
    assert sorted(sources.epsilon[sources.stage == "search"]) == [0, 0.5, 1]
    assert sources[sources.stage == "verdict"].seed.nunique() == 2
    assert not any("one source model" in note for note in report_of(record).notes)
    again = Watchful()
    record = run_here(
        sweep, tmp_path / "two", "search.trials=20", "search.fresh_sources=no", execute=again
    )
    assert Counter(type(job) for job in again.started)[Pretraining] == 0
    assert any("one source model" in note for note in report_of(record).notes)


def test_the_leaderboard_holds_every_finalist(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("search.report.contents.LEADERS", 1)
    record = run_here(tiny_sweep(photos), tmp_path, "search.finalists=3", execute=StandIn())
    finalists = {row["trial_id"] for row in record.rows("candidates")} - {None}
    assert len(finalists) == 3
    assert {trial.trial_id for trial in report_of(record).leaderboard} == finalists


def verdict_settings(record):
    """By policy and split, the settings that its verdict runs had."""
    runs = table(record, "candidates").merge(table(record, "runs")[["run_id", "settings"]])
    return {(run.name, run.split): json.loads(run.settings) for run in runs.itertuples()}


@pytest.mark.parametrize("slots", [1, 4])
def test_a_gain_from_the_learning_rate_is_not_credited_to_the_augmentation(photos, tmp_path, slots):
    stand_in = StandIn(lambda settings, _: {0.01: 0.7, 0.02: 0.9, 0.1: 0.4}[settings.train.lr], 0)
    sweep = tiny_sweep(photos, space={"train.lr": [0.01, 0.02], "prime.depth": [1, 2]})
    sweep["policies"] = {"zoomed": {"zoom.max": 2}, "slow": {"train.lr": 0.01}}
    sweep["search"] |= {"finalists": 4, "baselines": ["none", "paper", "policies"]}
    record = run_here(sweep, tmp_path / "out", execute=stand_in, slots=slots)
    report, settings = report_of(record), verdict_settings(record)
    rates = {name: settings[name, "shifted"]["train.lr"] for name in report.policies[0].versus}
    assert rates == {"none": 0.02, "paper": 0.02, "zoomed": 0.02, "slow": 0.01}
    assert not [job for job in stand_in.started if job.settings.train.lr == 0.1]
    assert report.policies[0].versus["none"].difference == pytest.approx(0)
    assert report.recommended == "none"
    notes = " ".join(report.notes)
    assert "none, paper, zoomed differs from the searched policy in the augmentation alone" in notes
    assert "slow also differs from the searched policy in train.lr" in notes


def test_each_splits_baseline_inherits_from_that_splits_winner(tmp_path):
    best = {"S1": 1, "S2": 0, "S3": 3}
    stand_in = StandIn(lambda settings, split: 0.5 + 0.3 * (settings.source.epsilon == best[split]))
    sweep = tiny_sweep(RENDERED, space={"source.epsilon": [0, 1, 3]}, source=SOURCE)
    sweep["search"] |= {"finalists": 2, "scope": "per_split", "baselines": ["none", "paper"]}
    settings = verdict_settings(run_here(sweep, tmp_path / "out", execute=stand_in))
    for name in ("none", "paper"):
        assert {split: settings[name, split]["source.epsilon"] for split in best} == best


def test_a_named_policy_that_trains_another_way_inherits_nothing(photos, tmp_path):
    sweep = tiny_sweep(photos, space={"train.lr": [0.3], "image_size": [24]})
    sweep["policies"] = {"pretrained": {"source": SOURCE}, "zoomed": {"zoom.max": 2}}
    sweep["search"]["baselines"] = ["policies"]
    settings = verdict_settings(run_here(sweep, tmp_path / "out", execute=StandIn()))
    found = {name: (own["train.lr"], own["image_size"]) for (name, _), own in settings.items()}
    assert found == {"trial 0": (0.3, 24), "zoomed": (0.3, 24), "pretrained": (0.005, 16)}


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    entry = write_photos(tmp_path_factory.mktemp("folds"), train=16, shifted=0)
    return {"kind": "folders", "train": entry["train"], "folds": 2}


@pytest.mark.parametrize("source", ["none", "pretrain", "one pretrained"])
@pytest.mark.parametrize("protocol", ["holdout", "paper"])
@pytest.mark.parametrize("scope", ["shared", "per_split"])
@pytest.mark.parametrize("method", ["finetune", "probe"])
def test_every_run_has_one_row(folds, tmp_path, method, scope, protocol, source):
    """A finalist at depth 0 is the baseline `none` too, and a probe's job holds several splits."""
    sweep = tiny_sweep(folds, space={"prime.depth": [0, 1]}, method=method, protocol=protocol)
    sweep |= {"source": SOURCE} if source != "none" else {}
    sweep["search"] |= {"scope": scope, "finalists": 2, "fresh_sources": source == "pretrain"}
    jobs = []
    for slots, cut in [(1, None), (2, None), (5, 9)]:
        stand_in, out = StandIn(), tmp_path / str(slots)
        for events in dict.fromkeys([cut, None]):
            record = run_here(sweep, out, execute=stand_in, slots=slots, events=events)
        runs = table(record, "runs")
        assert runs.run_id.is_unique
        assert set(table(record, "candidates").run_id) == set(runs.run_id[runs.stage == "verdict"])
        assert not table(record, "predictions").duplicated(["run_id", "part", "example"]).any()
        assert report_of(record).recommended
        jobs.append({job.id for job in stand_in.started if getattr(job, "weights", None)})
    assert jobs[0] == jobs[1] == jobs[2]  # A probe's augmented copies depend on its job's splits.


def test_a_run_that_was_recorded_twice_is_trained_again(photos, tmp_path):
    record = run_here(tiny_sweep(photos), tmp_path / "out", execute=StandIn())
    before, twice = report_of(record), record.rows("candidates")[0]["run_id"]
    for name in ("predictions", "runs"):
        record.append(name, [row for row in record.rows(name) if row["run_id"] == twice])
    assert report_of(record).policies == before.policies
    record = run_here(tiny_sweep(photos), tmp_path / "out", execute=StandIn())
    assert table(record, "runs").run_id.is_unique
    assert report_of(record).policies == before.policies
