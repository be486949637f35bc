"""Faults of every kind, in an order and at moments that a seed decides.

AUGTUNE_TEST_FAULTS is their number, by default one of each, and AUGTUNE_TEST_FAULT_SEED the seed.
"""

import os
import random
import time
from contextlib import contextmanager, suppress
from threading import Event, Thread

import psutil
import pytest

from pipelines.keys import seed_of
from search.record import Record
from search.report import report_of
from search.runtime.cluster.submit import JobServer
from search.sweep.loading import load_sweep
from tests.processes import job_workers
from tests.search.runtime.testbed import wait_until
from tests.support import prepared, tiny_sweep

EPOCHS = 8


class Saboteur:
    def __init__(self, testbed, content, out):
        self.testbed, self.content, self.out = testbed, content, out
        self.jobs, self.job_id = JobServer(testbed.url), None

    def running(self):
        return self.job_id and not self.jobs.client.get_job_status(self.job_id).is_terminal()

    def submit(self, trials):
        sweep = load_sweep(self.content, [f"search.trials={trials}"])
        self.job_id, _ = self.jobs.submit(sweep, str(self.out))

    def once_there_is(self, find):
        """Submits again, as a user would, if the last fault has ended the job."""

        def look():
            if not self.running():
                self.submit(100_000)
            return find()

        return wait_until(look, pause=0.5)

    def drivers(self):
        found = self.testbed.processes(self.testbed.cluster.head_node, "search.cli job")
        return [process for process in found if "python" in process.name()]

    def runners(self):
        nodes = self.testbed.workers
        return [p for node in nodes for p in job_workers(self.testbed.raylet(node))]

    def kill_trial(self, pick):
        runners = self.once_there_is(self.runners)
        with suppress(psutil.NoSuchProcess):
            runners[int(pick * len(runners))].kill()

    def kill_node(self, pick):
        self.testbed.kill_worker(self.testbed.workers[int(pick * 2)])
        self.testbed.add_worker()

    def kill_driver(self, pick):
        for driver in self.once_there_is(self.drivers):
            driver.kill()
        wait_until(lambda: not self.running())

    def stop_job(self, pick=0):
        self.jobs.client.stop_job(self.job_id)
        wait_until(lambda: not self.running())

    def cut_storage(self, pick):
        self.testbed.link.cut.set()
        time.sleep(1 + 5 * pick)
        self.testbed.link.cut.clear()

    def fill_disk(self, pick):
        """For a while, no file of the driver's or of a worker's can grow."""
        processes = self.drivers() + self.runners()
        for most in (0, psutil.RLIM_INFINITY):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.rlimit(psutil.RLIMIT_FSIZE, (most, psutil.RLIM_INFINITY))
            time.sleep(0 if most else 1 + 2 * pick)


@contextmanager
def watched(record):
    """Reads the record all along, as a dashboard would. Yields every trial that it has seen."""
    seen, errors, done, reads = {}, [], Event(), [0]

    def watch():
        while not done.wait(0.5):
            try:
                if not seen and not record.launches():
                    continue
                rows, runs = record.rows("trials"), record.rows("runs", ["run_id"])
                now = {row["trial_id"]: row for row in rows}
                assert len(now) == len(rows)
                assert len({run["run_id"] for run in runs}) == len(runs)
                assert all(now.get(trial_id) == row for trial_id, row in seen.items())
                seen.update({i: row for i, row in now.items() if row["status"] != "failed"})
                reads[0] += 1
            except Exception as error:
                errors.append(error)

    (watcher := Thread(target=watch)).start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()
    print(f"{reads[0]} reads, {len(errors)} of them faulty")
    assert not errors


@pytest.mark.skipif(not psutil.LINUX, reason="limits the file size of other processes")
def test_every_finished_trial_is_recorded_once_and_the_record_stays_readable(testbed, s3, photos):
    content = tiny_sweep(photos, train={"epochs": EPOCHS}, cache=str(s3 / "cache"))
    content["resources"] = {"checkpoint_seconds": 0, "max_gpus": 2}
    prepared(content)
    record, seed = Record(s3 / "out"), int(os.environ.get("AUGTUNE_TEST_FAULT_SEED", 0))
    saboteur = Saboteur(testbed, content, record.folder)
    kinds = ["kill_trial", "kill_node", "kill_driver", "stop_job", "cut_storage", "fill_disk"]
    count, draw, faults = int(os.environ.get("AUGTUNE_TEST_FAULTS", 6)), random.Random(seed), []
    while len(faults) < count:
        faults += [(kind, *(draw.random() for _ in range(3))) for kind in draw.sample(kinds, 6)]
    with watched(record) as seen:
        try:
            for kind, early, delay, pick in faults[:count]:
                # One fault in four is injected before the sweep has recovered from the previous
                # one.
                enough = len(seen) + (early > 0.25)
                saboteur.once_there_is(lambda: len(seen) >= enough and saboteur.drivers())  # noqa: B023
                time.sleep(2 * delay)
                print(f"{time.strftime('%X')} {kind} in {saboteur.job_id}, {len(seen)} trials")
                getattr(saboteur, kind)(pick)
            saboteur.stop_job()
            total = len(record.rows("suggestions")) + 2
            saboteur.submit(total)
            assert saboteur.jobs.follow(saboteur.job_id, print, print) == 0
        finally:
            saboteur.stop_job()
    # Losing a trial or a node never ends a job.
    fatal = sum(kind not in ("kill_trial", "kill_node") for kind, *_ in faults[:count])
    assert int(saboteur.job_id.rpartition("-")[2]) <= fatal + 2
    trials, runs = record.rows("trials"), record.rows("runs")
    print(f"{len(trials)} trials in {saboteur.job_id}")
    assert sorted(row["trial_id"] for row in trials) == list(range(total))
    assert all(row in trials for row in seen.values())
    assert {row["status"] for row in trials} <= {"complete", "pruned"}
    assert len(runs) == total + 4
    epochs = record.read("epochs").to_pandas().groupby("run_id").score.agg(list)
    for run in runs:  # The stand-in's every score depends on all those before it.
        scores = epochs.get(run["run_id"], [])
        assert len(scores) == run["epoch"]
        assert scores == [
            0.5 + seed_of(run["run_id"], scores[:at]) % 1000 / 2000 for at in range(len(scores))
        ]
    assert report_of(record).recommended
    assert not (record.folder / "checkpoints").entries()
