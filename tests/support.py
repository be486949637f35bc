"""Small datasets, single jobs, and ways to run a sweep through the command or without Ray.

Only the functions that need `search` import it. The GPU tests use the others, and must run on
Python 3.12, where `search` cannot be imported.
"""

import itertools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from pipelines import worker
from pipelines.datasets import divide
from pipelines.datasets.readers.folders import Folders
from pipelines.datasets.samples.subsets import capped
from pipelines.images.build import prepare
from pipelines.images.store import ImageStore
from pipelines.jobs import Epoch, Outcome, Pretraining, Training
from pipelines.keys import key_of, seed_of
from pipelines.resources import Resources
from pipelines.settings import PROTOCOLS, RunSettings
from pipelines.storage import Location

AUGTUNE = str(Path(sys.executable).with_name("augtune"))
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def write_photos(top, train=20, shifted=40, classes=COLOURS):
    random = np.random.default_rng(seed_of(train, shifted))
    for part, count in (("train", train), ("shifted", shifted)):
        for (name, colour), number in itertools.product(classes.items(), range(count)):
            (top / part / name).mkdir(parents=True, exist_ok=True)
            pixels = random.normal(colour, 40, (20, 24, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(top / part / name / f"frame_{number}.png")
    return {"kind": "folders", "train": str(top / "train"), "shifted": str(top / "shifted")}


def tiny_sweep(entry, **changes):
    sweep = {
        "data": [entry],
        "image_size": 16,
        "train": {"epochs": 2, "batch_size": 16},
        "space": {"prime.depth": [1, 2, 3], "zoom.max": {"low": 1, "high": 2}},
        "search": {"trials": 4, "seeds": 2, "finalists": 1, "baselines": ["none"]},
    }
    return sweep | changes


def settings_of(changes):
    return RunSettings.from_flat(RunSettings().flat() | changes)


def write_sweep(folder, content):
    file = folder / "sweep.yaml"
    file.write_text(yaml.safe_dump(content))
    return file


def augtune(*arguments, expect=0, **options):
    done = subprocess.run(
        [AUGTUNE, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == expect, done.stderr
    assert "Traceback" not in done.stderr
    return done


def build_store_here(store, dataset):
    prepare(store, dataset.collection.manifest, lambda _: None, map)


def training_job(entry, folder, changes, seed=1, protocol="holdout", map_blocks=map):
    """A job that keeps its weights and scores test, and its dataset, for a `folders` entry."""
    folder, settings, reader = Location(folder), settings_of(changes), Folders(**entry)
    name, collection = reader.title, reader.collection(folder / "cache")
    dataset = divide(name, collection, PROTOCOLS[protocol], {name: name})
    store = ImageStore.of(collection.manifest, settings.preprocessing, folder / "cache")
    prepare(store, collection.manifest, lambda _: None, map_blocks)
    run_id = key_of(settings.identity(), seed, protocol)
    job = Training(
        id=run_id,
        settings=settings,
        seed=seed,
        dataset=name,
        store=store,
        start=None,
        checkpoint=folder / "checkpoints" / f"{run_id}.pt",
        runs={name: run_id},
        metric="accuracy",
        best_epoch=not PROTOCOLS[protocol].holds_out,
        weights=folder / "weights",
        scores_test=True,
    )
    return job, dataset


def prepared(content, *assignments):
    from search.inputs import Inputs
    from search.sweep.loading import load_sweep

    inputs = Inputs(load_sweep(content, assignments))
    inputs.build_stores(build_store_here)
    return inputs


def run_here(
    content,
    out,
    *assignments,
    execute=worker.execute,
    slots=2,
    events=None,
    clock=time.time,
    progress=None,
    threads=1,
    seconds=0,
):
    """As Tune would, taking the running jobs' epochs in turn. Quits after `events`, like a kill."""
    from search.engine.budget import Budget, Hardware
    from search.engine.coordinator import Coordinator
    from search.engine.launch import begin_launch, inputs_for, refuse_changed_settings
    from search.engine.progress import Progress
    from search.engine.recording import Result
    from search.record import Record
    from search.sweep.loading import load_sweep

    sweep, record = load_sweep(content, assignments), Record(out)
    refuse_changed_settings(record, sweep)
    inputs = inputs_for(record, sweep)
    inputs.build_stores(build_store_here)
    begin_launch(record, sweep, inputs)
    budget = Budget(sweep.minutes, hardware=lambda: Hardware(slots), clock=clock)
    coordinator = Coordinator(inputs, record, progress or Progress(), budget)
    resources = Resources(threads, checkpoint_seconds=inputs.sweep.resources.checkpoint_seconds)
    running = []
    for _ in itertools.islice(itertools.count(), events):
        while len(running) < slots and (job := coordinator.next_job(slots)):
            running.append(
                (job, execute(job, inputs.data.all_datasets[job.dataset], resources), Result())
            )
        if not running:
            assert coordinator.finished
            break
        job, stream, result = running.pop(0)
        try:
            event = next(stream, None)
        except RuntimeError as error:
            coordinator.on_failure(job.id, str(error))
            continue
        if isinstance(event, Outcome):
            result.outcomes += [event, *stream]
            result.done, result.seconds = True, seconds
        else:
            result.epochs.append(event)
        if coordinator.on_result(job.id, result):
            running.append((job, stream, result))
    return record


class StandIn:
    """Takes training's place. A run's accuracy is `quality(settings, split)`, with noise."""

    def __init__(self, quality=lambda settings, split: 0.7, noise=0.02, salt=0):
        self.quality, self.noise, self.salt = quality, noise, salt
        self.started = []

    def __call__(self, job, dataset, resources):
        self.started.append(job)
        random = np.random.default_rng(seed_of(job.id, self.salt))
        epochs = job.settings.train.epochs
        if isinstance(job, Pretraining):
            yield from (Epoch(epoch + 1, 1.0, 0.5, 0.0) for epoch in range(epochs))
            job.target.write_bytes(b"")
            yield Outcome("complete", score=0.5)
            return
        dataset = capped(dataset, job.settings.max_images)
        labels, classes = dataset.collection.labels, len(dataset.collection.classes)
        for name in job.runs:
            quality = self.quality(job.settings, name)
            if np.isnan(quality):
                yield Outcome("diverged", name, error="the loss is no longer finite")
                continue
            accuracy = np.clip(quality + random.normal(0, self.noise), 0, 1)
            for epoch in range(epochs if len(job.runs) == 1 else 0):
                yield Epoch(epoch + 1, 1.0, accuracy * (epoch + 1) / epochs, 0.0)
            predictions = {}
            for part, rows in dataset.splits[name].scored(job.scores_test).items():
                wrong = random.permutation(len(rows)) >= round(accuracy * len(rows))
                predictions[part] = (labels[rows] + wrong) % classes
            score = (predictions["val"] == labels[dataset.splits[name].val]).mean()
            yield Outcome("complete", name, float(score), epochs, predictions)


def robust_checkpoint(state, container="model"):
    """In the shape of the published robust ImageNet checkpoints."""
    network = {f"module.model.{key}": value for key, value in state.items()}
    network |= {f"module.attacker.model.{key}": value for key, value in state.items()}
    network["module.normalizer.new_mean"] = state["bn1.bias"][:3, None, None]
    return {container: network, "optimizer": {"state": {}}, "schedule": None, "epoch": 90}
