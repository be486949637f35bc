"""Runs a sweep in this process, from reading the data to the verdict."""

import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pipelines.datasets import Dataset
from pipelines.images.store import ImageStore
from pipelines.storage import Location
from search.engine.budget import Budget, Hardware
from search.engine.coordinator import Coordinator
from search.engine.launch import begin_launch, inputs_for, refuse_changed_settings
from search.engine.progress import Progress
from search.record import Record
from search.runtime.bundle import Code, make_importable
from search.runtime.cluster.connect import check_address, is_connected
from search.sweep import Sweep

if TYPE_CHECKING:
    from search.runtime.workers import Workers


def run_sweep(
    sweep: Sweep,
    out: Location | Path | str,
    progress: Progress,
    address: str | None = None,
    code: Code = (),
    began: float | None = None,
) -> Record:
    """Starts, resumes or extends the sweep in `out`. Ray is started only if there is work to do.

    If this program is already connected to Ray, that Ray is used. Otherwise the sweep joins the
    cluster at `address`, or starts a private Ray. In those two cases `code`, the user's own
    modules, is sent to the workers. The sweep's `minutes` count from `began`, a `time.time()`.
    """
    began = began or time.time()
    if address:
        check_address(address)
    make_importable(code)
    record, shared = Record(out), bool(address) or _on_several_nodes(sweep)
    with ExitStack() as stack:
        stack.enter_context(record.locked())
        refuse_changed_settings(record, sweep)
        stack.enter_context(progress)
        progress.say("Reading the data")
        inputs = inputs_for(record, sweep, record.folder / "cache" if shared else None)

        @cache
        def workers() -> Workers:
            from search.runtime.workers import ready_workers  # imports Ray

            return stack.enter_context(
                ready_workers(inputs, record.folder, progress, address, code, shared)
            )

        def build(store: ImageStore, dataset: Dataset) -> None:
            from search.runtime.workers import build_store

            workers()
            build_store(progress, store, dataset)

        @cache
        def hardware() -> Hardware:
            from search.runtime.nodes import live_nodes

            placement, _ = workers()
            nodes = [node["Resources"] for node in live_nodes()]
            return Hardware(max(1, placement.running_at_once(nodes)), placement.device == "GPU")

        inputs.build_stores(build)
        begin_launch(record, sweep, inputs)
        for note in inputs.notes():
            progress.say(note)
        coordinator = Coordinator(inputs, record, progress, Budget(sweep.minutes, began, hardware))
        if coordinator.has_work():
            placement, access = workers()
            from search.runtime.tune.driver import run_jobs

            run_jobs(coordinator, placement, access)
    return record


def _on_several_nodes(sweep: Sweep) -> bool:
    if not is_connected():
        return False
    from search.runtime.nodes import cluster_settings, live_nodes

    limits = cluster_settings(sweep.resources)
    return len(live_nodes()) > 1 or bool(limits.max_gpus or limits.max_cpus)
