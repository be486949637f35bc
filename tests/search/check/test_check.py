import io
import json
import shutil
from types import SimpleNamespace

import pytest
from rich.console import Console

from pipelines.jobs import Pace, Pretraining
from pipelines.models.classifier import Classifier
from pipelines.resources import Resources
from pipelines.speed import pace_of
from search.check import check_of, print_check
from search.check.cost import JOB_SECONDS, SimulatedSweep
from search.console_progress import ConsoleProgress
from search.sweep.loading import load_sweep
from tests.support import augtune, prepared, run_here, tiny_sweep, write_photos, write_sweep

SOURCE = {"kind": "pretrain", "format": "folders", "train": {"epochs": 3}}


def quick(content, *assignments):
    return check_of(
        load_sweep(content, assignments), ConsoleProgress(Console(file=io.StringIO())), True
    )


def test_counts_the_splits_and_classes_under_each_protocol(photos):
    (split,) = (found := quick(tiny_sweep(photos))).splits
    assert (split.train, split.val, split.test, split.classes) == (
        60,
        60,
        60,
        ["blue", "green", "red"],
    )
    assert split.by_class["red"] == {"train": 20, "val": 20, "test": 20}
    assert (found.cost.trials, found.cost.verdict_runs) == (4, 4)
    (split,) = quick(tiny_sweep(photos), "protocol=paper").splits
    assert (split.train, split.val, split.test, split.missing) == (60, 120, 0, {})


def test_names_the_classes_that_a_part_lacks(tmp_path):
    entry = write_photos(tmp_path)
    shutil.rmtree(tmp_path / "shifted/green")
    found, output = quick(tiny_sweep(entry)), io.StringIO()
    assert found.splits[0].missing == {"val": ["green"], "test": ["green"]}
    print_check(found, Console(file=output))
    assert "shifted: test has no images of green." in output.getvalue()


def test_the_command_names_copies_and_bad_files_and_times_the_sweep(tmp_path):
    sweep = write_sweep(tmp_path, tiny_sweep(write_photos(tmp_path), unreadable="skip"))
    shutil.copy(tmp_path / "train/red/frame_0.png", tmp_path / "shifted/red/leak.png")
    (tmp_path / "train/red/empty.jpg").touch()
    found = json.loads(augtune("check", sweep, "--json").stdout)
    ((copy,), (split,)) = found["copies"], found["splits"]
    assert copy["image"] == str(tmp_path / "shifted/red/leak.png")
    assert copy["original"] == str(tmp_path / "train/red/frame_0.png")
    assert found["skipped"] == [f"{tmp_path}/train/red/empty.jpg: the file is empty"]
    assert (split["train"], split["val"] + split["test"]) == (60, 120)
    # Eight jobs on two slots cannot take less than their overhead. The next test has the rest.
    assert 8 * JOB_SECONDS / found["cost"]["slots"] < found["cost"]["seconds"]
    assert found["cost"]["store_bytes"] == 182 * 18 * 18 * 3


@pytest.mark.parametrize("method", ["finetune", "probe"])
def test_the_pace_is_the_networks_time_for_an_image(photos, monkeypatch, method):
    """Uses a fake clock that the network advances: 3 s per image in training, 1 s in evaluation."""
    clock, forward = [0.0], Classifier.forward

    def timed(model, images):
        clock[0] += len(images) * (3 if model.training else 1)
        return forward(model, images)

    monkeypatch.setattr(Classifier, "forward", timed)
    monkeypatch.setattr("pipelines.speed.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    inputs = prepared(tiny_sweep(photos, method=method))
    job = SimulatedSweep(inputs).jobs_to_time()[0]
    pace = pace_of(job, inputs.data.datasets[job.dataset], Resources())
    assert (pace.training, pace.evaluation) == ({"finetune": 3, "probe": 0}[method], 1)


def test_the_time_is_that_of_the_jobs_on_the_slots(photos):
    """Four trials and four verdict runs of 2 epochs, after two source models of 3."""
    source = SOURCE | {"data": photos["train"]}
    search = {"trials": 4, "seeds": 2, "finalists": 1, "baselines": ["none"]}
    sweep = tiny_sweep(photos, source=source, search=search | {"fresh_sources": False})
    simulated = SimulatedSweep(
        prepared(sweep, "space={source.epsilon: [0, 1]}", "search.trials=40")
    )
    paces = {job.id: Pace(-JOB_SECONDS, 1, 0, 0) for job in simulated.jobs_to_time()}
    cost = simulated.cost(paces, slots=1, startup=7)
    assert cost.source_models == 2
    assert cost.seconds == 7 + 2 * 3 * 57 + (40 + 4) * 2 * 54
    assert simulated.cost(paces, slots=2, startup=7).seconds == 7 + 3 * 57 + 22 * 2 * 54


def test_a_time_budget_bounds_the_search(photos):
    simulated = SimulatedSweep(
        prepared(tiny_sweep(photos), "search.trials=null", "search.minutes=60")
    )
    paces = {job.id: Pace(1 - JOB_SECONDS, 0, 0, 0) for job in simulated.jobs_to_time()}
    assert simulated.cost(paces, 1, 0).seconds == pytest.approx(3600 + 4, abs=5)


@pytest.mark.parametrize("method", ["finetune", "probe"])
def test_the_disk_is_what_the_sweep_then_takes(photos, tmp_path, cache, method):
    sweep = tiny_sweep(photos, method=method, source=SOURCE | {"data": photos["train"]})
    simulated = SimulatedSweep(inputs := prepared(sweep))
    jobs = simulated.jobs_to_time()
    paces = {
        job.id: pace_of(job, inputs.data.all_datasets[job.dataset], Resources()) for job in jobs
    }
    assert any(isinstance(job, Pretraining) for job in jobs)
    record = run_here(sweep, tmp_path / "out")
    taken = record.folder.size() + cache.size()
    assert simulated.cost(paces, 2, 0).disk_bytes == pytest.approx(taken, rel=0.15)


def test_says_what_difference_the_images_can_resolve(photos, tmp_path):
    def checked(entry, *assignments):
        found, output = quick(tiny_sweep(entry), *assignments), io.StringIO()
        print_check(found, Console(file=output))
        return json.loads(found.model_dump_json())["resolution"], output.getvalue()

    resolution, text = checked(photos)
    assert (resolution["images"], resolution["clusters"]) == (60, 9)
    # McNemar's test, on the 12 of 60 images that two policies are taken to differ on
    assert resolution["difference"] == pytest.approx(1.96 * 12**0.5 / 60, rel=0.15)
    assert resolution["difference_if_alike"] > 2 * resolution["difference"]
    assert f"a gain must be about {100 * resolution['difference']:.1f} points" in text
    assert checked(photos, "search.metric=worst_group")[0]["difference"] > resolution["difference"]
    assert checked(photos, "protocol=paper")[0]["difference"] < resolution["difference"]
    resolution, text = checked(write_photos(tmp_path, shifted=2))
    assert resolution["difference"] == 1
    assert "3 images: too few to show any difference" in text
