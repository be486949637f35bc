"""`augtune submit`, as a user runs it, on a head and two workers."""

import os
import signal
import socket
import subprocess
from functools import partial

import pytest

from pipelines.errors import InputError
from search.record import Record
from search.runtime.cluster.submit import JobServer
from search.sweep.loading import load_sweep
from tests.search.runtime.testbed import KEYS, wait_until
from tests.support import AUGTUNE, augtune, tiny_sweep, write_sweep


def test_a_sweep_spreads_over_the_workers_and_resumes_on_s3(testbed, s3, photos, tmp_path):
    out = s3 / "it's $(a) sweep"
    two_splits = [photos | {"name": name} for name in "ab"]
    sweep = write_sweep(tmp_path, tiny_sweep(photos, data=two_splits))
    (tmp_path / "search.py").write_text("raise SystemExit('the wrong search')")
    (tmp_path / "mine.py").write_text("ANSWER = 42")
    (testbed.controls / "import").write_text("mine:ANSWER")
    (testbed.controls / "hold").touch()
    command = ["submit", sweep, "--address", testbed.url, "--out", out, "--code", "."]
    options = {"cwd": tmp_path, "env": os.environ | {"RAY_ADDRESS": "auto"}}

    job_id = augtune(*command, "--detach", **options).stdout.strip()
    jobs = JobServer(testbed.url)
    wait_until(lambda: len(testbed.notes("held")) == 2 or jobs.client.get_job_info(job_id).end_time)
    held = testbed.notes("held")
    assert {note["node"] for note in held} == {node.node_id for node in testbed.workers}, (
        jobs.client.get_job_logs(job_id)
    )
    assert all(n["imported"] == 42 and n["code"].startswith(str(testbed.scratch)) for n in held)
    with pytest.raises(InputError, match=f"other settings.* ray job stop .* {job_id}"):
        jobs.submit(load_sweep(sweep, ["search.trials=5"]), str(out))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # Tests that run in the background would hand down an ignored SIGINT.
    pipes["preexec_fn"] = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([AUGTUNE, *map(str, command)], **pipes, **options) as follower:
        assert follower.stderr.readline() == f"{job_id} is already running\n"
        follower.stderr.readline()
        follower.send_signal(signal.SIGINT)
        assert "The job is still running" in follower.stderr.read()
    assert follower.returncode == 130
    (testbed.controls / "hold").unlink()
    assert jobs.follow(job_id, print, print) == 0
    before = Record(out).rows("trials")
    spread = "SELECT count(DISTINCT node) AS nodes FROM runs WHERE trial_id = 0"
    assert augtune("query", out, spread, "--format", "csv").stdout.split() == ["nodes", "2"]

    done = augtune(*command, "--set", "search.trials=6", **options)
    assert done.stderr.startswith("Submitted ")
    assert "Resuming after 4 finished trials" in done.stderr
    assert Record(out).rows("trials")[:4] == before
    assert done.stdout == augtune("report", out).stdout
    assert "Recommended" in done.stdout
    for cache in testbed.caches[-2:]:
        assert len(list(cache.glob("node/*.npy"))) == 1

    told = [done.stderr, repr(jobs.client.list_jobs()), repr(Record(out).launches())]
    told += [f.read_text(errors="replace") for f in testbed.scratch.rglob("session_2*/logs/*.*")]
    for secret in (os.environ["RAY_AUTH_TOKEN"], KEYS["AWS_SECRET_ACCESS_KEY"]):
        assert not any(secret in text for text in told)


def test_a_job_that_fails_gives_its_message_and_its_status(testbed, photos, tmp_path):
    sweep = write_sweep(tmp_path, tiny_sweep(photos, resources={"cpus_per_trial": 3}))
    done = augtune("submit", sweep, "--address", testbed.url, "--out", tmp_path / "out", expect=1)
    assert done.stderr.endswith("resources.cpus_per_trial is 3, but no node has over 2 CPUs.\n")
    assert not done.stdout


@pytest.mark.parametrize("token", ["", "not-the-token"])
def test_a_missing_or_wrong_token_is_named(testbed, tmp_path, token):
    env = os.environ | {"RAY_AUTH_TOKEN": token, "HOME": str(tmp_path)}
    done = augtune("submit", "demo", "--address", testbed.url, "--out", "out", expect=1, env=env)
    assert done.stderr.count("\n") == 1
    assert "RAY_AUTH_TOKEN" in done.stderr


def test_a_mistaken_address_is_named(testbed):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray job server answers"):
            JobServer(f"http://127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(InputError, match="should be the job server's"):
        JobServer(testbed.address)
    with pytest.raises(InputError, match="takes no user") as refusal:
        JobServer(testbed.url.replace("//", "//me:hunter2@"))
    assert "hunter2" not in str(refusal.value)
