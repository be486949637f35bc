"""The driver's side of Ray Tune, which schedules the coordinator's jobs.

Every launch starts a new Tuner. `Tuner.restore` cannot add trials and forgets what a stopping rule
has seen, whereas the coordinator rebuilds everything from the record. Tune retries nothing: a job
that broke is a new trial to it, which may ask for other resources.
"""

import logging
import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from search.engine.coordinator import Coordinator
from search.runtime.cluster.access import AccessCheck, fault_of_node
from search.runtime.faults import Cause, fault_of_worker
from search.runtime.local.start import environment
from search.runtime.nodes import LiveNodes
from search.runtime.placement import Placement
from search.runtime.ray_internals import TuneInternals
from search.runtime.stalls import StallLimits
from search.runtime.tune.dispatch import Dispatcher, Report
from search.runtime.tune.trainable import Execute, JobRunner, request_for
from search.runtime.tune.watchdog import Watchdog

SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints a banner at any verbosity.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Otherwise fit() returns as if all were well.
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),  # The dispatcher counts the slots.
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


class _Link:
    """Tune's hold on the dispatcher. It keeps an error, which Tune would wrap or swallow."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.watchdog = Watchdog(StallLimits.from_environment(), dispatcher.progress.say)
        self.internals: TuneInternals | None = None
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, for a restore that never comes.

    @property
    def over(self) -> bool:
        return self.dispatcher.coordinator.finished or self.error is not None

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if self.error:
            return None
        try:
            return method(*arguments)
        except Exception as error:
            self.error = error
            return None


class _JobSearcher(Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self.link = link

    def suggest(self, trial_id: str) -> Any:
        if order := self.link.call(self.link.dispatcher.next_order):
            return {"order": order}
        return Searcher.FINISHED if self.link.over else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has already passed this on."""


class _JobScheduler(FIFOScheduler):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self.link = link

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune calls this once in every step."""
        link, dispatcher = self.link, self.link.dispatcher
        internals = link.internals = link.internals or TuneInternals(tune_controller)
        internals.forget_ended()
        link.call(link.watchdog.check, internals)
        usual = request_for(dispatcher.placement, tuple(dispatcher.unfit))
        internals.keep_idle_workers(None if dispatcher.making_room or link.over else usual)
        return internals.oldest_unplaced()

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        link, order = self.link, trial.config["order"]
        report: Report = result["report"]
        link.watchdog.on_report(order, report)
        if link.call(link.dispatcher.on_report, order.job.id, report):
            return self.CONTINUE
        spoilt = report.fault and report.fault.cause not in (Cause.JOB, Cause.STORAGE)
        if link.internals and (spoilt or order.workers > 1):
            link.internals.discard_worker(trial)
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        fault = self.link.watchdog.fault_of(trial) or fault_of_worker(str(trial.get_error()))
        self.link.call(self.link.dispatcher.on_fault, trial.config["order"].job.id, fault)


class _OnStart(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self.link = link

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self.link.call(self.link.dispatcher.on_start, trial.config["order"].job.id)


class _StopOnError(tune.Stopper):
    def __init__(self, link: _Link) -> None:
        self.link = link

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.link.error is not None


def run_jobs(
    coordinator: Coordinator,
    placement: Placement,
    access: AccessCheck | None = None,
    execute: Execute | None = None,
) -> None:
    """Until the sweep is complete, on the running Ray. `execute` stands in for real training."""
    diagnose = partial(fault_of_node, access) if access else lambda _: None
    link = _Link(Dispatcher(coordinator, placement, LiveNodes(), diagnose))
    runner = tune.with_parameters(
        JobRunner, datasets=coordinator.inputs.data.all_datasets, access=access, execute=execute
    )
    with ExitStack() as stack:
        logger = logging.getLogger("ray.tune")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        stack.enter_context(environment(SETTINGS))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="augtune-"))
        stack.callback(lambda: link.internals.close() if link.internals else None)
        stack.callback(link.watchdog.close)
        tune.Tuner(
            runner,
            tune_config=tune.TuneConfig(
                search_alg=_JobSearcher(link),
                scheduler=_JobScheduler(link),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=Path(scratch).name,
                storage_path=scratch,
                stop=_StopOnError(link),
                callbacks=[_OnStart(link)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    if link.error:
        raise link.error
    if not coordinator.finished:
        raise RuntimeError("Ray Tune ended before the sweep was complete")
