"""Progress on standard error: a live table on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Iterable, Sequence
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from pipelines.fields import Flat
from pipelines.jobs import Extraction, Job, Pretraining, Training
from search.display import counted, percent, policy_text, printable, table_of
from search.engine.planner import Plan
from search.engine.progress import Progress
from search.engine.recording import Result
from search.record import SHARED, Row
from search.sweep.starts import searched_part

SHOWN_TRIALS, SHOWN_JOBS, SHOWN_SPLITS = 5, 8, 4
# Without a terminal, a long job prints a progress line at least this often.
HEARTBEAT_SECONDS = 60
VERDICT = "Verdict runs"


class ConsoleProgress(Progress):
    def __init__(self, console: Console) -> None:
        self.console = console
        self.live = console.is_terminal and not console.is_dumb_terminal
        self.started = self.last_line = time.monotonic()
        self.total: int | None
        self._begin("Starting", None)
        self.best: list[tuple[float, int, str, str]] = []
        self.jobs: dict[str, list[str]] = {}
        self.slots: int | None = None
        self._display = Live(
            console=console, get_renderable=self._render, transient=True, refresh_per_second=2
        )

    def __enter__(self) -> Self:
        if self.live:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._display.stop()

    def say(self, line: str) -> None:
        self.last_line = time.monotonic()
        self.console.print(f"[{self._clock()}] {printable(line)}", soft_wrap=True)

    def begin_images(self, activity: str, total: int) -> None:
        self._begin("Images", total)
        self.say(activity)

    def images_done(self, count: int) -> None:
        self.done += count
        self.total = self.total and max(self.total, self.done)  # A race's total is an estimate.
        self._heartbeat(f"{self._count()} images")

    def workers_available(self, slots: int, device: str) -> None:
        waiting = f"Waiting for a node with a {device}"
        if slots != self.slots:
            self.say(f"Running {slots} at a time on the {device}" if slots else waiting)
        elif not slots:
            self._heartbeat(waiting)
        self.slots = slots

    def retrying(self, job: Job, why: str) -> None:
        name = self.jobs[job.id][0] if job.id in self.jobs else f"embedding {job.dataset}"
        self.say(f"{name}: {why}")

    def begin_search(self, total: int | None, earlier: Iterable[tuple[Row, Flat]]) -> None:
        self._begin("Trials", total)
        for row, policy in earlier:
            self._rank(row, policy)
        if self.done:
            self.say(f"Resuming after {counted(self.done, 'finished trial')}")

    def begin_verdict(self, who: str, jobs: int) -> None:
        self._begin(VERDICT, jobs)
        if jobs:
            self.say(f"Verdict: {counted(jobs, 'run')} of {who}, on fresh seeds")

    def running(self, job: Job, plan: Plan, result: Result) -> None:
        if isinstance(job, Extraction):
            return  # Its progress is counted in images.
        if isinstance(job, Training):
            owner = plan.stage if plan.trial_id is None else f"trial {plan.trial_id}"
            name = f"{owner} on {next(iter(job.runs)) if len(job.runs) == 1 else job.dataset}"
        else:
            assert isinstance(job, Pretraining)
            name = f"source model, epsilon {job.epsilon:g}"
        trains = job.settings.procedure.trains_network
        epoch = f"{len(result.epochs)}/{job.settings.train.epochs}" if trains else "-"
        self.jobs[job.id] = [
            name,
            epoch,
            percent(result.epochs[-1].score if result.epochs else None),
        ]
        self._heartbeat(f"{name}: epoch {epoch}" if trains else name)

    def source_ended(self, row: Row) -> None:
        self.jobs.pop(row["source_id"], None)
        self._log(f"source model, epsilon {row['epsilon']:g}: {_ending(row)}")

    def run_ended(self, plan: Plan, runs: Sequence[Row]) -> None:
        self.jobs.pop(plan.job.id, None)
        ending = ", ".join(f"{run['split']}: {_ending(run)}" for run in runs[:SHOWN_SPLITS])
        ending += f" and {len(runs) - SHOWN_SPLITS} more" if runs[SHOWN_SPLITS:] else ""
        if plan.stage == "verdict" and self.stage != VERDICT:
            self._log(f"baseline run on {ending}")
        elif plan.stage == "verdict":
            self.done += 1
            self._log(f"verdict run {self._count()} on {ending}")

    def trial_ended(self, row: Row, policy: Flat) -> None:
        self._rank(row, policy)
        scope = "" if row["scope"] == SHARED else f" on {row['scope']}"
        text = policy_text(searched_part(policy))
        self._log(f"{self._count()} trial {row['trial_id']}{scope}: {_ending(row)}  {text}")

    def _begin(self, stage: str, total: int | None) -> None:
        self.stage, self.done, self.total = stage, 0, total

    def _rank(self, row: Row, policy: Flat) -> None:
        self.done += 1
        if row["score"] is not None:
            entry = row["score"], row["trial_id"], row["scope"], policy_text(searched_part(policy))
            self.best = sorted([*self.best, entry], reverse=True)[:SHOWN_TRIALS]

    def _log(self, line: str) -> None:
        if not self.live:
            self.say(line.rstrip())

    def _heartbeat(self, line: str) -> None:
        if time.monotonic() - self.last_line >= HEARTBEAT_SECONDS:
            self._log(line)

    def _count(self) -> str:
        return f"{self.done:,}" + (f"/{self.total:,}" if self.total else "")

    def _clock(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        return f"{minutes}:{seconds:02}"

    def _render(self) -> RenderableType:
        parts: list[RenderableType] = [
            Text(f"[{self._clock()}] {self.stage}: {self._count()}", "bold")
        ]
        if best := [[str(i), scope, percent(score), text] for score, i, scope, text in self.best]:
            parts += ["", table_of(["best trials", "scope", "val", "policy"], best, (0, 1, 3))]
        if jobs := list(self.jobs.values())[:SHOWN_JOBS]:
            parts += ["", table_of(["running", "epoch", "val"], jobs)]
        return Group(*parts)


def _ending(row: Row) -> str:
    return row["status"] if row["score"] is None else f"val {percent(row['score'])}"
