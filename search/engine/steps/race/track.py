"""Runs a race's jobs for its entrants: fetching weights, embedding images and scoring a sample.

The methods that are generators yield whenever they have queued jobs, and go on once those have ended.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow.compute as pc

from pipelines.datasets.manifest import PARTS
from pipelines.errors import InputError
from pipelines.fields import Flat
from pipelines.jobs import Extraction
from search.display import counted
from search.engine.planner import RACE, Plan
from search.engine.steps.race.samples import Samples
from search.engine.steps.step import StepContext
from search.engine.steps.trials import headline
from search.sweep.objective import combined
from search.sweep.starts import start_name

# Embedding goes in rounds of at most this long and this many rows a job, to report its progress.
ROUND_SECONDS, ROUND_ROWS = 30, 50_000
# The parts that a run needs before the verdict.
RACED_PARTS = ("train", "in_domain", "val")


@dataclass(eq=False)
class Entrant:
    policy: Flat
    cached: dict[str, np.ndarray]  # by dataset, whether each row's embedding is known to be
    status: str = "not raced"
    note: str | None = None
    source_id: str | None = None
    seconds_per_image: float | None = None  # on one worker
    # Of its latest run: the size of the sample, the score on val, and how long the head took.
    size: int | None = None
    score: float | None = None
    head_seconds: float = 0

    @property
    def name(self) -> str:
        return start_name(self.policy)

    @property
    def is_out(self) -> bool:
        return self.status in ("unavailable", "failed")


class Track:
    def __init__(self, context: StepContext, samples: Samples) -> None:
        self.context, self.samples, self.inputs = context, samples, context.inputs
        self.counts_images = False  # whether to report them as progress
        self._job_numbers = itertools.count()

    def fetch(self, entrant: Entrant) -> bool:
        """Whether the entrant's weights can be had. If not, it leaves the race."""
        settings = self.inputs.data.settings_for(
            next(iter(self.inputs.data.splits)), entrant.policy
        )
        self.context.progress.say(f"Loading {entrant.name}")
        try:
            with self.context.budget.fetching():
                file = self.inputs.weights.file_for(settings)
        except InputError as error:
            self._leave(entrant, "unavailable", " ".join(str(error).split()))
            return False
        entrant.source_id = file.stem if file else None
        return True

    def embed(
        self,
        entrants: Sequence[Entrant],
        size: int,
        seconds: float,
        parts: Sequence[str] = PARTS,
        timed: bool = False,
    ) -> Iterator[None]:
        """Caches the embeddings of a sample, as far as `seconds` allow. With `timed`, one round."""
        budget, queue = self.context.budget, self.context.queue
        end = budget.clock() + seconds
        while True:
            left = seconds if timed else end - budget.clock()
            busy = [
                e for e in entrants if not e.is_out and self.samples.count(size, parts, e.cached)
            ]
            if not busy or left <= 0:
                return
            workers = max(1, budget.hardware().slots // len(busy))
            share = min(left, ROUND_SECONDS) * min(1, budget.hardware().slots / len(busy))
            jobs = [(e, j) for e in busy for j in self._jobs(e, size, parts, workers, share, timed)]
            for _, job in jobs:
                queue.add_extraction(job, RACE)
            yield
            for entrant, job in jobs:
                self._note_extraction(entrant, job)
            if timed:
                return

    def score(self, entrants: Sequence[Entrant], size: int) -> Iterator[None]:
        """Fits a head for each on the sample. The runs are recorded, so a later launch has them."""
        plans = [(e, self._plans(e, self.samples.max_images(size))) for e in entrants]
        self.context.queue.add(plan for _, own in plans for plan in own)
        yield
        recorded = self.context.record.read("runs").filter(pc.field("stage") == RACE).to_pylist()
        by_id = {run["run_id"]: run for run in recorded}
        data, combine = self.inputs.data, self.inputs.sweep.search.combine
        for entrant, own in plans:
            runs = {split: by_id[i] for plan in own for split, i in plan.job.runs.items()}
            if broken := [run for run in runs.values() if run["status"] != "complete"]:
                self._leave(entrant, "failed", headline(broken[0]["error"]))
                continue
            scores = {split: run["score"] for split, run in runs.items()}
            entrant.size, entrant.score = size, float(combined(scores, data.dataset_of, combine))
            entrant.head_seconds = sum(run["seconds"] for run in runs.values())
            images = counted(self.samples.count(size, ["val"]), "val image")
            self.context.progress.say(f"{entrant.name}: {100 * entrant.score:.1f}% on {images}")

    def _plans(self, entrant: Entrant, max_images: int | None = None) -> list[Plan]:
        policy = entrant.policy | {"method": "frozen", "max_images": max_images}
        planner, policies = self.context.planner, dict.fromkeys(self.inputs.data.splits, policy)
        return planner.plans(policies, planner.search_seed, RACE)

    def _jobs(
        self,
        entrant: Entrant,
        size: int,
        parts: Sequence[str],
        workers: int,
        seconds: float,
        timed: bool,
    ) -> Iterator[Extraction]:
        """Deals each dataset's rows to the workers in turn, so that they advance together."""
        missing = self.samples.missing(size, entrant.cached, parts)
        total = sum(map(len, missing.values()))
        for job in {plan.job.dataset: plan.job for plan in self._plans(entrant)}.values():
            rows = missing[job.dataset]
            same = {
                f.name: getattr(job, f.name) for f in fields(job) if f.name not in ("id", "runs")
            }
            for worker in range(min(workers, len(rows))):
                yield Extraction(
                    **same,
                    id=f"embedding-{next(self._job_numbers)}",
                    runs={},
                    rows=rows[worker::workers][:ROUND_ROWS],
                    seconds=seconds * len(rows) / total,
                    timed=timed,
                )

    def _note_extraction(self, entrant: Entrant, job: Extraction) -> None:
        outcome = self.context.queue.extractions.pop(job.id)
        if not (extracted := outcome.extracted):
            self._leave(entrant, "failed", headline(outcome.error))
            return
        entrant.cached[job.dataset][job.rows[: extracted.done]] = True
        entrant.seconds_per_image = extracted.seconds_per_image or entrant.seconds_per_image
        if self.counts_images:
            self.context.progress.images_done(extracted.done)

    def _leave(self, entrant: Entrant, status: str, why: str) -> None:
        if not entrant.is_out:
            self.context.progress.say(f"{entrant.name} leaves the race: {why}")
        entrant.status, entrant.note = status, why
