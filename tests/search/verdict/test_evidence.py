"""What a verdict says when its images cannot separate the policies."""

import numpy as np
import pytest

from pipelines.jobs import Outcome
from search import Results
from search.report import Report
from search.report.sentences import conclusion
from search.verdict.intervals import Resolution
from search.verdict.judge import Difference, PolicyResult
from tests.support import COLOURS, run_here, tiny_sweep, write_photos


def always_right(job, dataset, resources):
    for name in job.runs:
        scored = dataset.splits[name].scored(True).items()
        answers = {part: dataset.collection.labels[rows] for part, rows in scored}
        yield Outcome("complete", name, 1.0, 1, answers)


def report_on(folder, shifted, *assignments):
    entry = write_photos(folder, shifted=shifted, classes=dict(list(COLOURS.items())[:2]))
    sweep, assignments = tiny_sweep(entry), ("search.trials=1", *assignments)
    return Results(run_here(sweep, folder / "out", *assignments, execute=always_right)).report()


@pytest.mark.parametrize("metric", ["accuracy", "balanced", "worst_group"])
def test_four_shifted_images_decide_nothing(tmp_path, metric):
    report = report_on(tmp_path, 2, f"search.metric={metric}")
    searched = report.named("searched")
    for estimate in (searched, searched.objective or searched):
        low, high = estimate.versus["none"].interval
        assert min(-low, high) > 0.8
        assert estimate.interval[0] < 0.4
    assert (report.resolution.images, report.resolution.difference) == (2, 1)
    assert "With 2 test images, no difference of any size" in " ".join(conclusion(report))


def test_an_undecided_verdict_says_what_it_could_not_resolve(tmp_path):
    report = report_on(tmp_path, 40)
    margin = np.ptp(report.named("searched").versus["none"].interval) / 2
    assert f"a difference under about {100 * margin:.1f} points" in " ".join(conclusion(report))


@pytest.mark.parametrize(
    ("gap", "interval", "seeds", "sentence"),
    [
        (0.05, (0.01, 0.09), 3, "it beats the paper's settings by 5.0 points"),
        (-0.05, (-0.09, -0.01), 3, "it is worse than the paper's settings by 5.0 points"),
        (0.027, (-0.096, 0.15), 3, "settings is 2.7 points, which is within the noise"),
        (-0.027, (-0.15, 0.096), 3, "its loss against the paper's settings is 2.7 points"),
        (0.05, (0.01, 0.09), 1, "5.0 points, which may be noise with only one seed"),
    ],
)
def test_the_conclusion_gives_each_gain_with_its_interval(gap, interval, seeds, sentence):
    versus = Difference(difference=gap, interval=interval, beats=seeds > 1 and interval[0] > 0)
    best = PolicyResult.model_construct(
        name="searched",
        settings={},
        objective=None,
        versus={"paper": versus},
        test_accuracy=0.7,
        interval=(0.6, 0.8),
    )
    report = Report.model_construct(
        recommended="searched",
        policies=[best],
        protocol="holdout",
        seeds=seeds,
        resolution=Resolution.model_construct(images=90, difference=0.1),
    )
    _, accuracy, said, *_ = conclusion(report)
    assert accuracy == "It is right on 70.0% of 90 test images (95% interval 60.0 to 80.0)."
    assert sentence in said
    assert said.endswith(f"(95% interval {100 * interval[0]:+.1f} to {100 * interval[1]:+.1f}).")
