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
from search.runtime.cluster.access import AccessCheck, diagnose_node
from search.runtime.faults import Cause, fault_of_worker
from search.runtime.local.start import environment
from search.runtime.nodes import LiveNodes
from search.runtime.placement import Placement
from search.runtime.ray_internals import TuneInternals
from search.runtime.stalls import StallLimits
from search.runtime.tune.dispatch import Dispatcher, WorkerReport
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


class _DriverState:
    """The state that the Tune hooks share. It stores any error, which Tune would wrap or swallow."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.watchdog = Watchdog(StallLimits.from_environment(), dispatcher.progress.say)
        self.internals: TuneInternals | None = None
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, but we never restore it.

    @property
    def finished(self) -> bool:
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
    def __init__(self, state: _DriverState) -> None:
        super().__init__()
        self.state = state

    def suggest(self, trial_id: str) -> Any:
        if assignment := self.state.call(self.state.dispatcher.next_assignment):
            return {"assignment": assignment}
        return Searcher.FINISHED if self.state.finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has already passed this on."""


class _JobScheduler(FIFOScheduler):
    def __init__(self, state: _DriverState) -> None:
        super().__init__()
        self.state = state

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune calls this once in every step."""
        state, dispatcher = self.state, self.state.dispatcher
        internals = state.internals = state.internals or TuneInternals(tune_controller)
        internals.forget_ended()
        state.call(state.watchdog.check, internals)
        usual = request_for(dispatcher.placement, tuple(dispatcher.excluded_nodes))
        internals.keep_idle_workers(None if dispatcher.reserving_slots or state.finished else usual)
        return internals.oldest_unplaced()

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        state, assignment = self.state, trial.config["assignment"]
        report: WorkerReport = result["report"]
        state.watchdog.on_report(assignment, report)
        if state.call(state.dispatcher.on_report, assignment.job.id, report):
            return self.CONTINUE
        worker_unusable = report.fault and report.fault.cause not in (Cause.JOB, Cause.STORAGE)
        if state.internals and (worker_unusable or assignment.workers > 1):
            state.internals.discard_worker(trial)
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        fault = self.state.watchdog.fault_of(trial) or fault_of_worker(str(trial.get_error()))
        self.state.call(self.state.dispatcher.on_fault, trial.config["assignment"].job.id, fault)


class _OnStart(tune.Callback):
    def __init__(self, state: _DriverState) -> None:
        self.state = state

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self.state.call(self.state.dispatcher.on_start, trial.config["assignment"].job.id)


class _StopOnError(tune.Stopper):
    def __init__(self, state: _DriverState) -> None:
        self.state = state

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.state.error is not None


def run_jobs(
    coordinator: Coordinator,
    placement: Placement,
    access: AccessCheck | None = None,
    execute: Execute | None = None,
) -> None:
    """Until the sweep is complete, on the running Ray. `execute` stands in for real training."""
    diagnose = partial(diagnose_node, access) if access else lambda _: None
    state = _DriverState(Dispatcher(coordinator, placement, LiveNodes(), diagnose))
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
        stack.callback(lambda: state.internals.close() if state.internals else None)
        stack.callback(state.watchdog.close)
        tune.Tuner(
            runner,
            tune_config=tune.TuneConfig(
                search_alg=_JobSearcher(state),
                scheduler=_JobScheduler(state),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=Path(scratch).name,
                storage_path=scratch,
                stop=_StopOnError(state),
                callbacks=[_OnStart(state)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    if state.error:
        raise state.error
    if not coordinator.finished:
        raise RuntimeError("Ray Tune ended before the sweep was complete")
