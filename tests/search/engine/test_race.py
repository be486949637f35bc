"""The race and the time budget, on a simulated clock, with stand-ins for the networks."""

import json

import numpy as np
import pytest

from pipelines.errors import InputError
from pipelines.jobs import Epoch, Extracted, Extraction, Outcome
from pipelines.models.pretrained import Start
from pipelines.models.weights import save_weights
from pipelines.models.zoo import build_model
from pipelines.storage import Location
from search.engine.budget import CLOSING_SECONDS, CONVERSION_SECONDS, Budget
from search.report import report_of
from search.report.sentences import conclusion
from tests.support import StandIn, run_here, tiny_sweep, write_photos

SLOTS = 2


@pytest.fixture(scope="module")
def many_photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("many"), train=200, shifted=300)


class World:
    """Networks by name, each with its seconds for an image and its accuracy. Jobs move the clock."""

    def __init__(self, folder, fine_tuning_gain=0.0, **networks):
        self.folder, self.networks, self.gain = folder, networks, fine_tuning_gain
        self.now, self.cached, self.jobs = 0.0, {name: set() for name in networks}, []
        for name in networks:
            save_weights(build_model("small", 3, 16).backbone(), Location(self.file(name)))

    def file(self, name):
        return str(self.folder / f"{name}.safetensors")

    def run(self, photos, minutes, *changes, names=None, **options):
        starts = [
            {"model": "small", "source": {"kind": "file", "path": self.file(name)}}
            for name in names or self.networks
        ]
        sweep = {"data": [photos], "image_size": 16, "starts": starts, "minutes": minutes}
        sweep["space"] = {"zoom.max": {"low": 1.1, "high": 2}}
        sweep["search"] = {"sampler": "random"}
        self.jobs, began = [], self.now
        record = run_here(
            sweep, self.folder / "out", *changes, execute=self, clock=lambda: self.now, **options
        )
        self.took = self.now - began + CLOSING_SECONDS
        self.rows = {
            Location(json.loads(r["policy"])["source.path"]).stem: r for r in record.rows("starts")
        }
        (self.chosen,) = (name for name, row in self.rows.items() if row["status"] == "chosen")
        self.max_images = json.loads(self.rows[self.chosen]["policy"])["max_images"]
        return report_of(record)

    def __call__(self, job, dataset, resources):
        self.jobs.append(job)
        name = Location(job.settings.source.path).stem
        seconds, accuracy = self.networks[name]
        if isinstance(job, Extraction):
            missing = [at for at, row in enumerate(job.rows) if row not in self.cached[name]]
            count = min(len(missing), max(2, int(job.seconds / seconds)))
            self.cached[name].update(job.rows[missing[:count]])
            self.now += count * seconds / SLOTS
            done = missing[count] if count < len(missing) else len(job.rows)
            yield Outcome("complete", extracted=Extracted(done, seconds))
            return
        trains = job.settings.procedure.trains_network
        quality = accuracy + self.gain * trains
        for event in StandIn(lambda *_: quality, noise=0)(job, dataset, resources):
            if trains or not isinstance(event, Epoch):
                yield event


def test_with_time_to_spare_it_uses_every_image_and_ends_early(many_photos, tmp_path):
    world = World(tmp_path, strong=(0.2, 0.9), weak=(0.02, 0.6))
    world.run(many_photos, 10)
    assert (world.chosen, world.max_images) == ("strong", None)
    assert world.rows["weak"]["status"] == "raced"
    assert len(world.cached["weak"]) < 100
    assert world.took < 200


@pytest.mark.parametrize("minutes", [2, 4, 5])
def test_short_of_time_it_samples_and_ends_within_a_tenth(many_photos, tmp_path, minutes):
    world = World(tmp_path, strong=(0.45, 0.9), weak=(0.02, 0.6))
    report = world.run(many_photos, minutes)
    assert world.chosen == "strong"
    assert 0.9 * 60 * minutes < world.took < 1.1 * 60 * minutes
    assert report.resolution.images == world.max_images < 450
    assert len(world.cached["strong"]) > 0.8 * (60 * minutes - CLOSING_SECONDS) * SLOTS / 0.45


def test_a_network_too_slow_for_enough_images_gives_way(many_photos, tmp_path):
    world = World(tmp_path, huge=(3, 0.99), fair=(0.05, 0.8))
    world.run(many_photos, 2)
    assert (world.chosen, world.rows["huge"]["status"]) == ("fair", "too slow")
    assert world.took < 132


@pytest.mark.parametrize(("challenger", "winner"), [(0.72, "first"), (0.95, "third")])
def test_a_challenger_wins_only_by_a_clear_margin(many_photos, tmp_path, challenger, winner):
    world = World(tmp_path, first=(0.1, 0.7), second=(0.05, 0.4), third=(0.05, challenger))
    world.run(many_photos, 10, "method=frozen")
    assert world.chosen == winner
    assert world.rows["second"]["val_images"] < world.rows["third"]["val_images"]


def test_a_start_that_cannot_be_had_leaves_with_a_note(many_photos, tmp_path):
    world = World(tmp_path, there=(0.1, 0.7))
    report = world.run(many_photos, 5, names=["gone", "there"])
    assert world.chosen == "there"
    assert (report.starts[0].status, "there is no file" in report.starts[0].note) == (
        "unavailable",
        True,
    )


def test_with_no_start_it_says_how_to_go_on_and_trains_nothing(many_photos, tmp_path):
    world = World(tmp_path)
    with pytest.raises(InputError, match=r"(?s)not start from random.*kind: file.*gone"):
        world.run(many_photos, 5, names=["gone"])
    assert not world.jobs


def test_the_same_minutes_again_does_nothing_and_more_extends(many_photos, tmp_path):
    world = World(tmp_path, strong=(0.45, 0.9))
    before = world.run(many_photos, 2)
    assert world.run(many_photos, 2) == before
    assert not world.jobs
    after = world.run(many_photos, 5)
    assert world.max_images is None
    assert after.resolution.images > before.resolution.images
    assert world.took < 0.9 * 300  # It did not embed the first launch's images again.


@pytest.mark.parametrize(("gain", "method"), [(0.01, "frozen"), (0.2, "lp_ft")])
def test_fine_tuning_must_earn_its_place_on_val(many_photos, tmp_path, gain, method):
    world = World(tmp_path, fine_tuning_gain=gain, quick=(0.001, 0.7))
    report = world.run(many_photos, 10)
    assert 12 <= sum(report.trials.values()) <= 16
    assert (report.recommended, report.model.method) == ("searched", method)
    names = {"searched", "frozen", "no_shifted"} | ({"none"} if method == "lp_ft" else set())
    assert {policy.name for policy in report.policies} == names
    assert ("fine-tuned (zoom.max=" in next(conclusion(report))) == (method == "lp_ft")
    world.run(many_photos, 10)
    assert not world.jobs


def test_only_the_verdict_scores_test_and_its_baselines_get_the_same_photos(many_photos, tmp_path):
    world = World(tmp_path, strong=(0.45, 0.9), weak=(0.02, 0.6))
    world.run(many_photos, 3)
    verdict = [job for job in world.jobs if job.scores_test]
    assert verdict == world.jobs[-3:]
    assert {job.settings.max_images for job in verdict} == {world.max_images}
    assert [job.settings.head.shifted_weight for job in verdict] == [None, 1, 0]


def test_minutes_end_an_ordinary_search_in_time_for_its_verdict(photos, tmp_path):
    now, stand_in = [0.0], StandIn()

    def execute(job, dataset, resources):
        now[0] += 10 / SLOTS
        yield from stand_in(job, dataset, resources)

    sweep = tiny_sweep(photos, minutes=2)
    record = run_here(
        sweep, tmp_path, "search.trials=100", execute=execute, clock=lambda: now[0], seconds=10
    )
    assert 108 <= now[0] + CLOSING_SECONDS <= 120
    assert report_of(record).recommended


def test_a_download_does_not_count():
    now = [0.0]
    budget = Budget(1, clock=lambda: now[0])
    with budget.fetching():
        now[0] += 500
    assert np.isclose(budget.remaining, 60 - CLOSING_SECONDS - CONVERSION_SECONDS)


def test_auto_fetches_no_challenger_that_val_could_not_show_to_be_better(tmp_path, monkeypatch):
    fetched = []

    def ready_made(settings, *_):
        fetched.append(settings.source.weights)
        return Start(Location(tmp_path / "weights.safetensors"))

    def execute(job, dataset, resources):
        if isinstance(job, Extraction):
            return iter([Outcome("complete", extracted=Extracted(len(job.rows), 0.01))])
        return (
            e for e in StandIn(lambda *_: 1, 0)(job, dataset, resources) if isinstance(e, Outcome)
        )

    monkeypatch.setattr("search.inputs.weights.ready_made", ready_made)
    sweep = {"data": [write_photos(tmp_path, train=20, shifted=8)], "starts": "auto"}
    report = report_of(run_here(sweep, tmp_path / "out", execute=execute))
    assert fetched == ["vit_base_patch14_dinov2.lvd142m"]
    assert [start.status for start in report.starts] == ["chosen"] + 5 * ["not raced"]


def test_a_fine_tuned_model_whose_verdict_would_overrun_waits_for_more_minutes(
    many_photos, tmp_path
):
    """Each run is recorded as taking 100 seconds, far more than the plan expected."""
    world = World(tmp_path, fine_tuning_gain=0.2, quick=(0.001, 0.7))
    assert world.run(many_photos, 7, seconds=100).model.method == "frozen"
    assert world.run(many_photos, 7, seconds=100).model.method == "frozen"
    assert world.run(many_photos, 30, seconds=100).model.method == "lp_ft"
