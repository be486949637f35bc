"""What a trial costs the driver as a sweep grows: Tune, the sampler and the record, on 16 slots.

The runs are stand-ins that take no time, so the time between two trials is all overhead, the
workers' included. The driver's own share is its CPU time.
"""

import io
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from rich.console import Console

from pipelines.jobs import Epoch, Outcome
from search.console_progress import ConsoleProgress
from search.engine.coordinator import Coordinator
from search.engine.launch import begin_launch
from search.record import Record
from search.runtime.local.start import local_ray
from tests.support import prepared, tiny_sweep, write_photos

EPOCHS = 20
# Slots, trials, and how many trials each figure is the mean of.
SIZES = {"full": (16, 2_000, 100), "tiny": (2, 4, 2)}
SPACE = {
    "prime.depth": [1, 2, 3],
    "prime.alpha": {"low": 1, "high": 6},
    "prime.beta": {"low": 1, "high": 6},
    "zoom.max": {"low": 1, "high": 2.5},
}


class Stopwatch(ConsoleProgress):
    def __init__(self, scratch, trials, window):
        super().__init__(Console(file=io.StringIO()))
        self.trials, self.window = trials, window
        self.scratch, self.last = scratch, (time.perf_counter(), time.process_time())

    def trial_ended(self, row, policy):
        super().trial_ended(row, policy)
        if self.done % self.window:
            return
        now = time.perf_counter(), time.process_time()
        wall, cpu = ((b - a) / self.window for a, b in zip(self.last, now, strict=True))
        if self.done in (2 * self.window, self.trials) or not self.done % 500:
            memory = psutil.Process().memory_info().rss / 2**20
            folders = len(list(self.scratch.glob("session_2*/artifacts/*/*/*/*")))
            span = f"{self.done - self.window + 1:,} to {self.done:,}"
            print(f"  {span:<16}{wall:>8.3f}{cpu:>14.3f}{memory:>12,.0f}{folders:>16}", flush=True)
        self.last = time.perf_counter(), time.process_time()


def main(options):
    from search.runtime.nodes import place_on_ray
    from search.runtime.tune.driver import run_jobs

    def stand_in(job, dataset, resources):  # Local, so that a worker need not import torch for it.
        quality = 0.9 - abs(job.settings.zoom.max - 2) / 5 - abs(job.settings.prime.alpha - 2) / 50
        yield from (Epoch(at + 1, 1.0, quality * (at + 1) / EPOCHS, 0.0) for at in range(EPOCHS))
        for name in job.runs:
            parts = dataset.splits[name].scored(job.scores_test)
            predictions = {part: np.zeros(len(rows), int) for part, rows in parts.items()}
            yield Outcome("complete", name, quality, EPOCHS, predictions)

    slots, trials, window = SIZES[options.size]
    with tempfile.TemporaryDirectory() as folder, local_ray(num_cpus=slots, num_gpus=0) as scratch:
        content = tiny_sweep(write_photos(Path(folder)), space=SPACE, train={"epochs": EPOCHS})
        # The last trials of a sweep need no new suggestion, so the timed ones are not the last.
        inputs = prepared(content, f"search.trials={trials + slots}", f"cache={folder}/cache")
        record, progress = Record(f"{folder}/out"), Stopwatch(scratch, trials, window)
        begin_launch(record, inputs.sweep, inputs)
        print(
            f"  {'trials':<16}{'s each':>8}{'driver CPU s':>14}{'driver MiB':>12}  Tune's folders"
        )
        placement = place_on_ray(inputs.sweep.resources, progress.say)
        run_jobs(Coordinator(inputs, record, progress), placement, execute=stand_in)
