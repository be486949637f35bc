"""Whole sweeps from JPEG files, start-up included, beside the usual script and the bare passes."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import pandas as pd
import psutil
import torch
from torch.nn import functional

from pipelines.models.memory import keep_freed_memory
from pipelines.models.zoo import build_model
from tests.benchmarks.jpegs import CLASSES, write_jpegs
from tests.support import AUGTUNE, write_sweep

BATCH, RATE = 32, 0.01
ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Workload:
    model: str
    image_size: int
    train: int
    shifted: int
    epochs: int
    rounds: int  # A round is a run on each core. The last one is the verdict.


WORKLOADS = {
    "full": [Workload("small", 40, 960, 192, 20, 24), Workload("resnet18", 224, 192, 64, 5, 5)],
    "tiny": [Workload("small", 40, 64, 32, 2, 2), Workload("resnet18", 32, 32, 32, 2, 2)],
}


def timed(*command, **environment):
    """The wall time and the standard output."""
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started, done.stdout


def run_augtune(work, entry, top, cores):
    """From an empty cache, with no trial stopped early. Also the policy of every run."""
    search = {"trials": cores * (work.rounds - 1), "stopping": False, "seeds": 1}
    sweep = {
        "data": [entry],
        "model": work.model,
        "image_size": work.image_size,
        "protocol": "paper",
        "train": {"epochs": work.epochs, "batch_size": BATCH, "lr": RATE},
        "prime": {"depth": 3},
        "space": {"prime.alpha": {"low": 1, "high": 6}, "zoom.max": {"low": 1, "high": 2.5}},
        "search": search | {"finalists": cores, "baselines": []},
        "resources": {"device": "cpu"},
    }
    command = AUGTUNE, "run", write_sweep(top, sweep), "--out", top / "out"
    seconds, _ = timed(*command, AUGTUNE_CACHE=str(top / "cache"))
    runs, trials = (pd.read_parquet(top / "out/results" / name) for name in ("runs", "trials"))
    assert list(runs.status) == ["complete"] * cores * work.rounds
    policies = trials[["prime_alpha", "zoom_max"]].to_dict("records")
    return seconds, policies + policies[:cores]


def run_script(work, top, policies, prime=None, epochs=None):
    """The wall time, and the time of the trials added up."""
    setup = {"model": work.model, "image_size": work.image_size, "epochs": epochs or work.epochs}
    setup |= {"photos": str(top), "batch_size": BATCH, "lr": RATE, "prime": prime}
    argument = json.dumps(setup | {"policies": policies})
    command = sys.executable, "-m", "tests.benchmarks.usual_script", argument
    path = os.pathsep.join(str(Path(folder).resolve()) for folder in sys.path)
    seconds, output = timed(*command, PYTHONPATH=path)
    return seconds, float(output.split()[-1])


def bare_epoch(work):
    """The seconds of an epoch's forward and backward passes, on one batch that is already there."""
    keep_freed_memory(work)
    torch.set_num_threads(1)
    model = build_model(work.model, CLASSES, work.image_size).to(memory_format=torch.channels_last)
    images = torch.rand(BATCH, work.image_size, work.image_size, 3).permute(0, 3, 1, 2)
    labels = torch.arange(BATCH) % CLASSES

    def passes(training, evaluation):
        started = time.perf_counter()
        for _ in range(training):
            functional.cross_entropy(model.train()(images), labels).backward()
            model.zero_grad()
        with torch.no_grad():
            for _ in range(evaluation):
                model.eval()(images)
        return time.perf_counter() - started

    passes(2, 1)
    return passes(2 * work.train // BATCH, 2 * work.shifted // BATCH) / 2


def compare(work, top, cores, peers):
    def show(name, seconds):
        print(f"  {name:<58}{seconds:8.1f} s   {seconds / ours:5.2f} times ours", flush=True)

    def bare_sweep():
        with multiprocessing.get_context("spawn").Pool(cores) as pool:
            return fmean(pool.map(bare_epoch, [work] * cores, 1)) * work.epochs * work.rounds

    before = bare_sweep()
    ours, policies = run_augtune(work, write_jpegs(top, work.train, work.shifted), top, cores)
    print(
        f"{work.model} at {work.image_size} px: {len(policies)} runs of {work.epochs} epochs "
        f"on {work.train} + {work.shifted} images"
    )
    show("augtune run", ours)
    after = bare_sweep()
    print(
        f"  ours is {ours / fmean([before, after]):.2f} times the bare passes, scaled from two "
        f"epochs before it ({before:.1f} s) and two after ({after:.1f} s)"
    )
    show("the script with AugMix", run_script(work, top, policies)[0])
    for peer in peers if work.model == "resnet18" else ():
        wall, busy = run_script(work, top, policies[:cores], peer, epochs=1)
        scaled = wall + (work.epochs * work.rounds - 1) * busy / cores
        show(f"the script with {peer}, scaled from one epoch", scaled)


def main(options):
    if options.device != "cpu":
        print("These sweeps are sized for a CPU. On a GPU, see the `trial` benchmark.")
        return
    for work in WORKLOADS[options.size]:
        with tempfile.TemporaryDirectory() as top:
            compare(work, Path(top), psutil.cpu_count(), options.peer)
