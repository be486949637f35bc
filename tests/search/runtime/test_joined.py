"""`augtune run --address`, on a cluster whose nodes come, go and fail."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from pipelines.errors import InputError
from search.record import Record
from search.runtime.cluster.connect import check_address
from tests.processes import is_gone
from tests.search.runtime.testbed import Link, wait_until
from tests.support import AUGTUNE, augtune, prepared, run_here, tiny_sweep, write_sweep

BASELINE_ONLY = {"space": {}, "policies": {"a": {"prime.depth": 1}}}
LONG = pytest.mark.skipif(
    "AUGTUNE_TEST_FAULTS" not in os.environ, reason="slow, and AUGTUNE_TEST_FAULTS is not set"
)


@contextmanager
def running(testbed, folder, content, out=None):
    """Yields what the sweep has said so far, and waits for it to succeed."""
    content = {"cache": str(folder / "shared")} | content
    prepared(content)
    arguments = [write_sweep(folder, content), "--out", out or folder / "out"]
    command = [AUGTUNE, "run", *map(str, arguments), "--address", testbed.address]
    with (folder / "said").open("w") as log:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)

    def until(condition):
        wait_until(lambda: condition() or process.poll() is not None)
        assert condition(), said()

    said = (folder / "said").read_text
    try:
        yield until, said
        (testbed.controls / "hold").unlink(missing_ok=True)
        assert process.wait(600) == 0, said()
    finally:
        process.kill()
        process.wait()
    assert all(line.startswith("[") for line in said().splitlines()), said()


def test_a_run_that_fills_a_shared_gpu_gets_one_to_itself(testbed, photos, tmp_path):
    (testbed.controls / "large").touch()
    resources = {"trials_per_gpu": 2, "max_concurrent": 2}
    content = tiny_sweep(photos, space={"prime.depth": [1, 2]}, resources=resources)
    content["search"]["seeds"] = 1
    with running(testbed, tmp_path, content):
        pass
    runs = Record(tmp_path / "out").rows("runs")
    assert any('"prime.depth": 2' in run["settings"] for run in runs)
    for run in runs:
        shares = [
            note["share"] for note in testbed.notes("started") if note["job"] == run["run_id"]
        ]
        assert run["status"] == "complete"
        assert shares == ([0.5, 1] if '"prime.depth": 2' in run["settings"] else [0.5])


def test_a_stopped_worker_on_another_node_is_killed_and_a_waiting_one_is_not(
    testbed, photos, tmp_path, monkeypatch
):
    monkeypatch.setenv("AUGTUNE_STALL_SECONDS", "5")
    content = tiny_sweep(photos, resources={"checkpoint_seconds": 0})
    (testbed.controls / "hold").touch()
    with running(testbed, tmp_path, content) as (until, said):
        until(lambda: len(testbed.notes("held")) == 2)
        stopped, waiting = (psutil.Process(note["pid"]) for note in testbed.notes("held"))
        stopped.suspend()
        until(lambda: len(testbed.notes("held")) == 3 and is_gone(stopped))
        assert not is_gone(waiting)
    assert said().count("It starts again") == said().count("was suspended by a signal") == 1
    assert [note["restored"] for note in testbed.notes("held")[:3]] == [False, False, True]


@LONG
def test_a_run_that_loses_its_node_reaches_the_same_score(testbed, photos, tmp_path):
    content = tiny_sweep(photos, **BASELINE_ONLY, train={"epochs": 4, "batch_size": 16})
    content |= {"search": {"seeds": 1, "baselines": ["a"]}}
    content |= {"resources": {"device": "cpu", "checkpoint_seconds": 0}}
    (testbed.controls / "hold").touch()
    with running(testbed, tmp_path, content) as (until, said):
        until(lambda: testbed.notes("held"))
        (first,) = testbed.notes("held")
        testbed.kill_worker(next(n for n in testbed.workers if n.node_id == first["node"]))
    assert "its node was lost" in said()
    assert [note["restored"] for note in testbed.notes("started")] == [False, True]
    columns, undisturbed = ["epoch", "loss", "score"], run_here(content, tmp_path / "here")
    assert Record(tmp_path / "out").rows("epochs", columns) == undisturbed.rows("epochs", columns)


@pytest.mark.parametrize(
    "fault", [None, pytest.param("lost", marks=LONG), pytest.param("stopped", marks=LONG)]
)
def test_a_source_model_trains_on_two_workers(testbed, photos, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("AUGTUNE_STALL_SECONDS", "30")
    content = tiny_sweep(photos, **BASELINE_ONLY, search={"seeds": 1, "baselines": ["a"]})
    content["source"] = {"kind": "pretrain", "data": photos["shifted"], "train": {"epochs": 3}}
    content["resources"] = {"device": "cpu", "cpus_per_trial": 2, "source_workers": 2}
    content["resources"]["checkpoint_seconds"] = 0
    (testbed.controls / "hold").touch()
    with running(testbed, tmp_path, content) as (until, said):
        until(lambda: len(testbed.notes("held")) == 2)
        assert {n["node"] for n in testbed.notes("held")} == {w.node_id for w in testbed.workers}
        if fault == "stopped":
            ranks = [psutil.Process(note["pid"]) for note in testbed.notes("held")]
            ranks[1].suspend()
            until(lambda: "was suspended by a signal" in said() and all(map(is_gone, ranks)))
        if fault == "lost":
            testbed.add_worker()
            testbed.kill_worker(testbed.workers[0])
            until(lambda: "It starts again" in said())
    record = Record(tmp_path / "out")
    ((source,), (run,)) = record.rows("sources"), record.rows("runs")
    assert (source["status"], source["device"]) == ("complete", "2 x cpu")
    assert (run["status"], run["source_id"]) == ("complete", source["source_id"])
    ranks = [note for note in testbed.notes("started") if note["job"] == source["source_id"]]
    assert [note["restored"] for note in ranks] == [False] * 2 + [True] * 2 * bool(fault)


def test_starts_from_no_gpu_uses_nodes_that_join_and_leaves_out_one_without_access(
    testbed, s3, s3_endpoint, photos, tmp_path
):
    for node in list(testbed.workers):
        testbed.kill_worker(node)
    wait_until(
        lambda: sum(node["Alive"] for node in testbed.cluster.global_state.node_table()) == 1
    )
    content = tiny_sweep(photos, resources={"max_gpus": 3})
    (testbed.controls / "hold").touch()
    with (
        Link(s3_endpoint) as dead,
        running(testbed, tmp_path, content, s3 / "out") as (until, said),
    ):
        dead.cut.set()
        until(lambda: "Waiting for a node with a GPU" in said())
        first = testbed.add_worker()
        until(lambda: testbed.notes("held"))
        unfit = testbed.add_worker(AWS_ENDPOINT_URL=dead.url)
        until(lambda: f"({unfit.node_id[:8]}) cannot read {s3}/out" in said())
        second = testbed.add_worker()
        until(lambda: len(testbed.notes("held")) == 2)
    assert {note["node"] for note in testbed.notes("started")} == {first.node_id, second.node_id}
    assert [row["status"] for row in Record(s3 / "out").rows("trials")] == ["complete"] * 4

    again = ["run", tmp_path / "sweep.yaml", "--out", s3 / "other", "--address", testbed.address]
    refusal = augtune(*again, expect=1).stderr
    assert f"({unfit.node_id[:8]}) cannot read {s3}/other" in refusal
    assert first.node_id[:8] not in refusal
    testbed.kill_worker(unfit)


def test_runs_within_a_program_that_has_its_own_ray(testbed, photos, tmp_path):
    content = tiny_sweep(photos, cache=str(tmp_path / "shared"))
    prepared(content)
    program = """
import sys, ray
from search.runtime.bundle import bundle
from search.display import console_for
from search.console_progress import ConsoleProgress
from search.run import run_sweep
from search.sweep.loading import load_sweep
from tests.processes import is_gone
from tests.search.runtime.testbed import wait_until

with bundle([]) as code:
    ray.init(sys.argv[1], runtime_env={"working_dir": str(code)})
record = run_sweep(load_sweep(sys.argv[2]), sys.argv[3], ConsoleProgress(console_for(stderr=True)))
wait_until(lambda: ray.available_resources().get("GPU") == 2)
print(len(record.rows("trials")), ray.get(ray.put("still connected")))
"""
    arguments = [testbed.address, write_sweep(tmp_path, content), tmp_path / "out"]
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert done.stdout.endswith("4 still connected\n"), done.stderr
    assert not list(testbed.scratch.rglob("session_2*/artifacts/*/augtune-*/*/*"))


def test_a_mistaken_address_is_named():
    with pytest.raises(InputError, match="use `augtune submit"):
        check_address("http://127.0.0.1:8265")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray answers"):
            check_address(f"127.0.0.1:{closed.getsockname()[1]}")
