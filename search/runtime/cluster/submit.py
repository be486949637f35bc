"""Runs a sweep as a Ray job. The job is named after --out, so that submitting again finds it."""

import asyncio
import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from pipelines.errors import InputError
from pipelines.keys import key_of
from pipelines.storage import Location
from search.runtime.bundle import JOB_FILE, VERDICT_MARKER, Code, bundle
from search.runtime.cluster.connect import TOKEN_ADVICE, refuse_credentials
from search.runtime.local.start import environment
from search.runtime.ray_internals import quiet_uploads, server_ray_version
from search.sweep import Sweep

# The sweep and its --out are in a file, so no text of the user's goes through a shell.
ENTRYPOINT = "python -m search.cli job"
STOPPED = 130


class JobServer:
    """A cluster's job server. Ray sends the token in a header; nothing here reads it."""

    def __init__(self, address: str) -> None:
        refuse_credentials(address)
        if not address.startswith(("http://", "https://")):
            raise InputError(
                f"--address is {address}, and should be the job server's, as in "
                "http://127.0.0.1:8265. On one of the cluster's nodes, use `augtune run --address`."
            )
        self.address = address.rstrip("/")
        quiet_uploads()
        # RAY_ADDRESS would override the address passed to the client. RAY_API_SERVER_ADDRESS
        # overrides both.
        with self._explaining_errors(), environment({"RAY_API_SERVER_ADDRESS": self.address}):
            self.client = JobSubmissionClient(self.address)
        theirs, ours = server_ray_version(self.client), version("ray")
        if theirs.split(".")[:2] != ours.split(".")[:2]:
            raise InputError(f"The cluster runs Ray {theirs}. Install Ray {ours} on its nodes.")

    def submit(self, sweep: Sweep, out: str, code: Code = ()) -> tuple[str, bool]:
        """The job's id, and whether it is new: a job that is still running is not started twice."""
        request: dict[str, Any] = {
            "sweep": sweep.model_dump(mode="json"),
            "out": str(Location(out)),
        }
        prefix, settings = f"augtune-{key_of(request['out'])[:8]}-", key_of(request["sweep"])
        with self._explaining_errors():
            earlier = self._jobs_named(prefix)
            if not (running := self._running(earlier, settings)):
                job_id = f"{prefix}{max(earlier, default=0) + 1}"
                with bundle(code, sweep.factories) as folder:
                    (folder / JOB_FILE).write_text(json.dumps(request))
                    try:
                        self.client.submit_job(
                            entrypoint=ENTRYPOINT,
                            submission_id=job_id,
                            runtime_env={"working_dir": str(folder)},
                            metadata={"out": request["out"], "settings": settings},
                        )
                    except RuntimeError:  # Someone else may have taken the id a moment ago.
                        if not (running := self._running(self._jobs_named(prefix), settings)):
                            raise
        return (running, False) if running else (job_id, True)

    def follow(
        self, job_id: str, log: Callable[[str], None], verdict: Callable[[str], None]
    ) -> int:
        """Passes on the job's lines until it ends, and returns its exit status."""
        lines = _LogSplitter(log, verdict)

        async def tail() -> None:
            text = ""
            async for chunk in self.client.tail_job_logs(job_id):
                lines.take(text := text + chunk)
            await asyncio.sleep(0.2)

        with self._explaining_errors(
            f" The job {job_id} is still running: submit again to follow it."
        ):
            while not (job := self.client.get_job_info(job_id)).status.is_terminal():
                with suppress(RuntimeError):  # A proxy may close a quiet connection.
                    asyncio.run(tail())
            with suppress(RuntimeError):  # A job that never started has no log.
                lines.take(self.client.get_job_logs(job_id))
        if job.status == JobStatus.SUCCEEDED:
            return 0
        if job.status == JobStatus.STOPPED:
            log(
                f"The job {job_id} was stopped. Its finished runs are kept: submit again to resume."
            )
            return STOPPED
        status = job.driver_exit_code or 1
        if not lines.explained:
            cause = (job.message or "no reason given").partition(", last available logs")[0]
            log(f"error: the job {job_id} failed: {cause.rstrip('.')}. Submit again to resume.")
        return status if status > 0 else 128 - status

    def _jobs_named(self, prefix: str) -> dict[int, Any]:
        jobs = [j for j in self.client.list_jobs() if (j.submission_id or "").startswith(prefix)]
        numbers = {str(job.submission_id).removeprefix(prefix): job for job in jobs}
        return {int(number): job for number, job in numbers.items() if number.isdecimal()}

    def _running(self, jobs: dict[int, Any], settings: str) -> str | None:
        job = next((job for job in jobs.values() if not job.status.is_terminal()), None)
        if job and (job.metadata or {}).get("settings") != settings:
            raise InputError(
                f"The job {job.submission_id} is running in this --out with other settings. Wait "
                f"for it, or stop it: {self.command('stop', job.submission_id)}"
            )
        return job and job.submission_id

    def command(self, verb: str, job_id: str) -> str:
        return f"ray job {verb} --address {shlex.quote(self.address)} {job_id}"

    @contextmanager
    def _explaining_errors(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise InputError(f"{self.address} needs a valid token. {TOKEN_ADVICE}") from None
        except (OSError, aiohttp.ClientError) as error:
            if getattr(error, "filename", None):
                raise
            raise InputError(
                f"No Ray job server answers at {self.address}. Check --address, and that the "
                f"cluster and your tunnel to it are up.{advice}"
            ) from None
        except (RuntimeError, ValueError, KeyError) as error:
            said = str(error).strip().rpartition("\n")[2]
            raise InputError(f"The server at {self.address} refused: {said}{advice}") from None


class _LogSplitter:
    """Splits a job's log into progress and verdict, which Ray has merged into one stream."""

    def __init__(self, log: Callable[[str], None], verdict: Callable[[str], None]) -> None:
        self.log, self.verdict, self.write = log, verdict, log
        self.taken, self.explained = 0, False

    def take(self, text: str) -> None:
        """`text` is the whole log so far. Only the lines that are new are passed on."""
        end = max(self.taken, text.rfind("\n") + 1)
        for line in text[self.taken : end].splitlines():
            if line.startswith("error: "):
                self.write, self.explained = self.log, True
            if line == VERDICT_MARKER:
                self.write = self.verdict
            else:
                self.write(line)
        self.taken = end
