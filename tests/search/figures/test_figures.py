import html
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from search.figures import (
    SECTIONS,
    Filters,
    Findings,
    mistakes,
    outcome,
    panels_of,
    papers,
    parameters,
)
from search.record import Record
from tests import sweeps
from tests.support import StandIn, run_here, tiny_sweep


def drawn(drawing, record, **filters):
    return [panel.content for panel in drawing(Findings("sweep", record), Filters(**filters))]


def parquet(record, table):
    return pd.read_parquet(f"{record.folder}/results/{table}")


def test_the_verdict_figure_shows_the_reports_intervals(records):
    (figure,) = drawn(outcome.accuracies, records["cups"], split="S2")
    policies = Findings("cups", records["cups"]).report.splits["S2"].policies
    for mark, policy in zip(figure.data, policies, strict=True):
        ends = mark.x[0] - mark.error_x.arrayminus[0], mark.x[0] + mark.error_x.array[0]
        assert np.divide(ends, 100) == pytest.approx(policy.interval)


def test_compute_adds_up_the_trials_and_the_searchs_source_models(records, tmp_path):
    shutil.copytree(str(records["empty"].folder), tmp_path / "out")
    record, at = Record(tmp_path / "out"), [datetime.now(UTC) + timedelta(n) for n in range(6)]
    trials = [(0.5, 10, at[0]), (None, 5, at[2]), (0.7, 20, at[3]), (0.6, 30, at[5])]
    columns = ("score", "seconds", "finished_at")
    for number, trial in enumerate(trials):
        row = dict(zip(columns, trial, strict=True))
        record.append("trials", [row | {"trial_id": number, "scope": "all"}])
    for stage, ended in (("search", at[1]), ("verdict", at[4])):
        record.append("sources", [{"stage": stage, "seconds": 7, "finished_at": ended}])
    best = drawn(outcome.progress, record)[0].data[1]
    assert (best.x, best.y) == ((10, 42, 72), (50, 70, 70))


def test_the_planted_effects_are_found(records):
    (bars,) = drawn(parameters.importance, records["cups"], split="S1")[0].data
    assert (bars.y[-1], sum(bars.x)) == ("prime.depth", pytest.approx(100))
    runs = parquet(records["cups"], "runs")[["trial_id", "split", "score"]].merge(
        parquet(records["cups"], "trials").drop(columns="score")
    )
    means = 100 * runs.groupby(["prime_depth", "split"])["score"].mean()
    for depth, bars in enumerate(drawn(papers.depth, records["cups"])[0].data, 1):
        assert dict(zip(bars.x, bars.y, strict=True)) == pytest.approx(means[depth].to_dict())
    line = drawn(parameters.effects, records["cups"], split="S2")[0].data[1]
    assert list(line.y) == pytest.approx(means[:, "S2"].tolist())


def test_the_heat_map_puts_alpha_up_and_beta_across(photos, tmp_path):
    space = {"prime.depth": [0, 1], "prime.alpha": [1, 2, 3], "prime.beta": [1, 5]}
    sweep = tiny_sweep(photos, space=space)
    sweep["search"] |= {"sampler": "grid", "trials": 7}
    stand_in = StandIn(lambda s, _: s.prime.alpha / 10 + s.prime.beta / 20, noise=0)
    record = run_here(sweep, tmp_path / "out", execute=stand_in)
    (cells,) = drawn(papers.mixing, record)[0].data
    assert (cells.y, cells.x) == (("1", "2", "3"), ("1", "5"))
    assert cells.z == pytest.approx(np.array([[15, 35], [25, 45], [35, 55]]))
    alpha = drawn(parameters.parallel_coordinates, record)[0].data[0].dimensions[1]
    assert alpha.ticktext[0] == "off"
    assert alpha.values.count(alpha.tickvals[0]) == 1


def test_filters_narrow_the_trials(records):
    findings, trials = Findings("cups", records["cups"]), parquet(records["cups"], "trials")
    filters = Filters(ranges={"zoom.max": (1, 1.5)}, choices={"prime.depth": [1, 3]})
    expected = trials.query("zoom_max <= 1.5 and prime_depth != 2")["trial_id"]
    assert 0 < len(expected) < len(trials)
    assert set(findings.trials(filters)["trial_id"]) == set(expected)
    assert set(Findings("p", records["paper"]).trials(Filters("S2"))["scope"]) == {"S2"}


def test_the_mistakes_are_those_of_the_chosen_policy(records):
    record = records["awkward"]
    runs = parquet(record, "candidates").query("name == @sweeps.AWKWARD_POLICY")
    answers = parquet(record, "predictions").query("part == 'test'").merge(runs)
    (cells,) = drawn(mistakes.confusion, record, policy=sweeps.AWKWARD_POLICY)[0].data
    expected = pd.crosstab(answers["label"], answers["predicted"], normalize="index")
    assert [html.unescape(name) for name in cells.y] == sweeps.AWKWARD
    assert cells.z == pytest.approx(100 * expected.to_numpy())
    (gallery,) = drawn(mistakes.misclassified, record, policy=sweeps.AWKWARD_POLICY)
    assert gallery.count("<img") == answers.query("label != predicted")["example"].nunique() > 0
    assert not drawn(mistakes.misclassified, record, photos=False)


def test_photos_that_have_moved_are_named(tmp_path):
    record = sweeps.awkward(tmp_path / "photos", tmp_path / "out")
    shutil.rmtree(tmp_path / "photos")
    (gallery,) = drawn(mistakes.misclassified, record)
    assert "cannot be read from here" in gallery
    assert str(tmp_path) not in gallery


@pytest.mark.parametrize(
    ("name", "filters", "sections"),
    [
        ("empty", Filters("S1"), []),
        ("running", Filters(), ["Search", "Trials", "Splits"]),
        ("paper", Filters("S3"), list(SECTIONS)),
        ("cups", Filters(statuses=["failed"]), ["Verdict", "Splits", "Mistakes"]),
    ],
)
def test_a_section_is_drawn_when_it_has_something_to_show(records, name, filters, sections):
    findings = Findings(name, records[name])
    assert [each for each in SECTIONS if list(panels_of(each, findings, filters))] == sections
