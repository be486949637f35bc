"""Every use of Ray's private API, each with its reason. These are why Ray's version is pinned.

Importing this module does not import Ray, which must first find `local_ray`'s environment.
"""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from search.runtime.activity import ProcessId

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient
    from ray.tune import PlacementGroupFactory
    from ray.tune.experiment import Trial

# Only the head node has this resource. No node label marks the head.
HEAD_RESOURCE = "node:__internal_head__"
# These log each upload of a job's code, and the job client has no setting to quiet them.
UPLOAD_LOGGERS = (
    "ray._private.runtime_env.packaging",
    "ray.dashboard.modules.dashboard_sdk",
    "ray.dashboard.modules.job.sdk",
)
# How long idle workers are kept. A new worker takes seconds to import torch and load its images,
# but an idle one stops the autoscaler from removing its node.
IDLE_SECONDS = 60


def force_local_settings() -> None:
    """Ray reads these from the environment once, and the user's program may have imported it."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False


def worker_errors_hidden() -> AbstractContextManager[object]:
    """Ray prints each lost worker on standard output, even with `log_to_driver=False`."""
    from unittest.mock import patch

    return patch("ray._private.worker._worker_logs_enabled", False)


def own_services() -> dict[str, int]:
    """The pids of the raylet and the GCS, if this process started them. No public call has them."""
    from ray._private.worker import global_worker

    started = global_worker.node.all_processes
    names = {"raylet": "raylet", "GCS": "gcs_server"}
    return {name: started[key][0].process.pid for name, key in names.items() if key in started}


def usable_cpus() -> int:
    """The CPUs that Ray would offer. Unlike `os.process_cpu_count`, it knows a container's limit."""
    from ray._private.utils import get_num_cpus

    return max(1, int(get_num_cpus(override_docker_cpu_warning=True)))


def server_ray_version(client: JobSubmissionClient) -> str:
    """The client's public `get_version` gives the version of the job API, not of Ray."""
    return client._server_ray_version or ""


def quiet_uploads() -> None:
    for name in UPLOAD_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)


class WithoutLogFolder:
    """A mixin for a `Trainable`."""

    def _setup_logdir(self) -> None:
        """Tune would leave an empty folder on the node for every job."""


@dataclass(frozen=True)
class TuneWorker:
    trial: Trial | None  # None while it is idle
    processes: list[ProcessId]  # its own first, then those of the actors that it started
    key: Any  # Tune's name for it
    handle: Any


class TuneInternals:
    """What a long sweep needs of Tune's controller, and Tune has no setting for."""

    def __init__(self, view: Any) -> None:
        """From the restricted view of the controller that Tune hands to a scheduler."""
        from ray.exceptions import RayActorError, RayTaskError

        self.controller = controller = view._tune_controller
        self.kept: PlacementGroupFactory | None = None
        self.idle_since: float | None = None
        controller._actor_cache._may_keep_one = False
        manager = controller._actor_manager
        task_failed = manager._actor_task_failed

        def on_any_error(tracked_actor_task: Any, exception: Exception) -> None:
            # Tune itself crashes when Ray kills a worker to save its node's memory.
            if not isinstance(exception, RayActorError | RayTaskError):
                exception = RayActorError(error_msg=str(exception))
            task_failed(tracked_actor_task, exception)

        manager._actor_task_failed = on_any_error

    def oldest_unplaced(self) -> Trial | None:
        """The trial that should get an idle worker. Tune's own choice would end a starting worker."""
        controller = self.controller
        for trial in controller._trials:
            if trial.status == trial.PENDING:
                actor = controller._trial_to_actor.get(trial)
                if actor is None or not controller._actor_manager.is_actor_started(actor):
                    return trial
        return None

    def keep_idle_workers(self, request: PlacementGroupFactory | None) -> None:
        """Keeps idle workers for reuse.

        Tune would keep one, and restart the others after every pause.
        """
        cache, now, plenty = self.controller._actor_cache, time.monotonic(), 1_000_000
        self.idle_since = (self.idle_since or now) if cache.num_cached_objects else None
        if self.idle_since and now - self.idle_since > IDLE_SECONDS:
            request, self.idle_since = None, None
        if self.kept:
            cache.decrease_max(self.kept, plenty)
        if request:
            cache.increase_max(request, plenty)
        self.kept = request

    def discard_worker(self, trial: Trial) -> None:
        """Makes the trial's worker end with the trial, so that it is not reused."""
        self.controller._started_actors.discard(self.controller._trial_to_actor[trial])

    def workers(self) -> list[TuneWorker]:
        """The workers whose process has started.

        Ray's public list of actors would need its dashboard.
        """
        import ray
        from ray._private.state import actors

        job = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
        table = actors(None, job, "PENDING_CREATION") | actors(None, job, "ALIVE")
        table = {actor_id: actor for actor_id, actor in table.items() if actor["Pid"]}

        def with_owned(actor: dict[str, Any]) -> Iterator[ProcessId]:
            yield ProcessId(actor["Address"]["NodeID"], actor["Pid"])
            for other in table.values():
                if other["OwnerAddress"] == actor["Address"]:
                    yield from with_owned(other)

        live = self.controller._actor_manager._live_actors_to_ray_actors_resources
        return [
            TuneWorker(self.controller._actor_to_trial.get(key), [*with_owned(actor)], key, handle)
            for key, (handle, _) in live.items()
            if (actor := table.get(handle._actor_id.hex()))
        ]

    def kill(self, worker: TuneWorker) -> None:
        """Kills a worker, which fails its trial.

        An idle worker is also removed from Tune's cache, or it would fail the next trial.
        """
        import ray

        cache = self.controller._actor_cache
        for idle in cache._cached_objects.values():
            if worker.key in idle:
                idle.remove(worker.key)
                cache._num_cached_objects -= 1
                self.controller._remove_actor(worker.key)
        ray.kill(worker.handle)

    def forget_ended(self) -> None:
        """Drops ended trials.

        Tune would keep their results and folders, and scan them at every step.
        """
        controller = self.controller
        for ended in (controller._stopped_trials, controller._failed_trials):
            while ended:
                trial = ended.pop()
                controller._trials.remove(trial)
                for kept in ("_live_trials", "_trials_to_cache", "_resetting_trials"):
                    getattr(controller, kept).discard(trial)
                controller._trial_metadata.pop(trial.trial_id, None)
                shutil.rmtree(trial.local_path, ignore_errors=True)

    def close(self) -> None:
        """After Ctrl-C, Tune leaves its workers running for as long as the program does."""
        self.controller._actor_manager.cleanup()
        shutil.rmtree(self.controller._storage._get_session_path(), ignore_errors=True)
