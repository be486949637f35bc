"""A sweep on a real Ray, whose workers hang and whose Ray dies."""

import os
import sys

import psutil
import pytest

from search.record import Record
from tests.processes import descendants, is_gone, job_workers, started, wait_until
from tests.support import prepared, tiny_sweep, write_sweep

# In a worker, it deadlocks once if the file `deadlock` exists, and polls while `hold` exists.
TRANSFORM = """
import os, threading, time
from pathlib import Path
import psutil
from torch import nn

class Hangs(nn.Module):
    def forward(self, images):
        controls = Path(os.environ["CONTROLS"])
        if psutil.Process().parent().name() == "raylet":
            if (controls / "deadlock").exists():
                (controls / "deadlock").unlink()
                (controls / f"deadlocked-{os.getpid()}").touch()
                threading.Event().wait()
            while (controls / "hold").exists():
                (controls / f"held-{os.getpid()}").touch()
                time.sleep(0.05)
        return images
"""


def small_sweep(photos, **changes):
    search = {"trials": 2, "seeds": 1, "finalists": 1, "baselines": ["none"]}
    return tiny_sweep(photos, search=search, resources={"max_concurrent": 1}, **changes)


def service(process, name):
    (found,) = descendants(process, lambda child: child.name() == name)
    return found


def assert_complete(out):
    assert [row["status"] for row in Record(out).rows("trials")] == ["complete"] * 2
    runs = Record(out).rows("runs")
    assert [run["status"] for run in runs] == ["complete"] * 4
    assert len({run["run_id"] for run in runs}) == 4


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux shows another process's threads")
def test_the_command_outlasts_a_deadlock_a_stopped_worker_and_a_dead_raylet(photos, tmp_path):
    prepared(small_sweep(photos))
    (tmp_path / "hanging.py").write_text(TRANSFORM)
    sweep = write_sweep(tmp_path, small_sweep(photos, transform="hanging:Hangs"))
    (tmp_path / "deadlock").touch(), (tmp_path / "hold").touch()
    env = os.environ | {"CONTROLS": str(tmp_path), "AUGTUNE_STALL_SECONDS": "5"}
    said = (tmp_path / "said").read_text

    def until(condition):
        wait_until(lambda: condition() or process.poll() is not None)
        assert condition(), said()

    def worker_that_is(state):
        until(lambda: list(tmp_path.glob(f"{state}-*")))
        return psutil.Process(int(next(tmp_path.glob(f"{state}-*")).name.partition("-")[2]))

    with (
        (tmp_path / "said").open("w") as log,
        started("run", sweep, "--out", tmp_path / "out", env=env, stderr=log) as process,
    ):
        deadlocked = worker_that_is("deadlocked")
        stopped = worker_that_is("held")
        assert is_gone(deadlocked)
        stopped.suspend()
        until(lambda: "suspended" in said() and is_gone(stopped))
        first_ray = service(process, "raylet").children()
        service(process, "raylet").kill()
        (tmp_path / "hold").unlink()
        assert process.wait(300) == 0, said()
    assert said().count("trial 0 on shifted: its worker hung: it used no CPU") == 1
    assert said().count("trial 0 on shifted: its worker was suspended by a signal") == 1
    assert said().count("Starting Ray again") == 1
    assert all(map(is_gone, first_ray))
    assert_complete(tmp_path / "out")


def test_tune_outlasts_a_dead_gcs(photos, tmp_path):
    prepared(content := small_sweep(photos))
    program = "import sys, search; search.tune(*sys.argv[1:])"
    arguments = ["-c", program, write_sweep(tmp_path, content), tmp_path / "out"]
    with started(*arguments, program=sys.executable) as process:
        wait_until(lambda: job_workers(process))
        service(process, "gcs_server").kill()
        _, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr
    assert "Ray's GCS process died. Starting Ray again. The finished runs are kept." in stderr
    assert_complete(tmp_path / "out")
