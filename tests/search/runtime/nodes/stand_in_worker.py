"""Trains for real on CPUs, and pretends to on logical GPUs, with the same reads and writes.

A test steers it through files in the folder STAND_IN, and finds there a note of every start.
"""

import json
import os
import pkgutil
import runpy
import time
from functools import cache
from pathlib import Path

import numpy as np
import ray

import pipelines
from pipelines.jobs import Epoch, Outcome, Pretraining, weights_file
from pipelines.keys import seed_of
from pipelines.storage.cache import writing

CONTROLS = Path(os.environ["STAND_IN"])


def device_name(resources):
    return "logical GPU" if resources.gpu_share else "cpu"


def execute(job, dataset, resources):
    note = {
        "job": job.id,
        "pid": os.getpid(),
        "node": ray.get_runtime_context().get_node_id(),
        "share": resources.gpu_share,
        "restored": job.checkpoint.exists(),
        "code": pipelines.__file__,
    }
    if (CONTROLS / "import").exists():
        note["imported"] = pkgutil.resolve_name((CONTROLS / "import").read_text())
    _leave(note, "started")
    for event in (_pretend if resources.gpu_share else _real())(job, dataset, resources):
        if isinstance(event, Epoch) and event.epoch == 1 and (CONTROLS / "hold").exists():
            _leave(note, "held")
            while (CONTROLS / "hold").exists():
                time.sleep(0.05)
        yield event


def _leave(note, kind):
    draft = CONTROLS / f"draft-{os.getpid()}"
    draft.write_text(json.dumps(note))
    draft.rename(CONTROLS / f"{kind}-{time.time_ns()}-{os.getpid()}")


@cache
def _real():
    return runpy.run_path(str(Path(pipelines.__file__).with_name("worker.py")))["execute"]


def _pretend(job, dataset, resources):
    if (CONTROLS / "large").exists() and job.settings.prime.depth == 2 and resources.gpu_share < 1:
        raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 GiB.")
    job.store.pixels(resources.node_cache_bytes)
    if job.start:
        resources.local(job.start).read_bytes()
    epochs = job.settings.train.epochs
    scores = json.loads(job.checkpoint.read_bytes()) if job.checkpoint.exists() else []
    for epoch in range(epochs):
        if epoch == len(scores):
            time.sleep(0.05)
            scores.append(0.5 + seed_of(job.id, scores) % 1000 / 2000)
            if not resources.checkpoint_seconds:
                with writing(job.checkpoint) as draft:
                    draft.write_text(json.dumps(scores))
        yield Epoch(epoch + 1, 1.0, scores[epoch], 0.05)
    if isinstance(job, Pretraining):
        job.target.write_bytes(b"source")
        yield Outcome("complete", score=scores[-1])
        return
    labels, classes = dataset.collection.labels, len(dataset.collection.classes)
    for name, run_id in job.runs.items():
        predictions = {
            part: (labels[rows] + (np.arange(len(rows)) > scores[-1] * len(rows))) % classes
            for part, rows in dataset.splits[name].scored(job.scores_test).items()
        }
        if job.weights:
            weights_file(job.weights, run_id).write_bytes(b"weights")
        yield Outcome("complete", name, scores[-1], epochs, predictions)
