"""Telling a hung job from a slow one: the rule on a fake clock, the samples on real processes."""

import pickle
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import psutil
import pytest

from pipelines.errors import InputError
from pipelines.storage import location as storage
from pipelines.storage.files import lock_for
from search.runtime import activity
from search.runtime.activity import Sample
from search.runtime.stalls import StallDetector, StallLimits
from tests.processes import is_gone, wait_until

LIMITS = StallLimits()


def watch(detector, seconds, process="a", stopped=False, runnable=False, **rates):
    """Samples a process whose counters grow at these rates a second."""
    if process not in detector.histories:
        detector.observe(process, Sample(0, stopped=stopped))
    for _ in range(round(seconds / 10)):
        last = detector.histories[process].last
        grown = {name: getattr(last, name) + 10 * rate for name, rate in rates.items()}
        sample = replace(last, at=last.at + 10, stopped=stopped, runnable=runnable, **grown)
        detector.observe(process, sample)


@pytest.mark.parametrize(
    "work",
    [
        {"cpu_seconds": 1},
        {"cpu_seconds": 0.02},
        {"runnable": True},
        {"wakeups": 20},
        {"io_bytes": 50_000},
    ],
    ids=["computing", "mostly waiting", "starved of CPU", "polling a lock", "a slow download"],
)
def test_a_day_of_work_without_a_report_is_no_stall(work):
    detector = StallDetector(LIMITS)
    watch(detector, 24 * 3600, **work)
    assert not detector.are_idle(["a"], 10)


def test_a_process_that_only_ticks_over_is_idle_after_ten_minutes():
    detector = StallDetector(LIMITS)
    watch(detector, 590, cpu_seconds=0.001, wakeups=1, io_bytes=100)
    assert not detector.are_idle(["a"], LIMITS.idle_seconds)
    watch(detector, 10)
    assert detector.are_idle(["a"], LIMITS.idle_seconds)
    detector.note_progress("a")
    assert not detector.are_idle(["a"], 10)


def test_the_longest_bucket_outage_is_no_stall():
    detector = StallDetector(LIMITS)
    for _ in range(5):
        watch(detector, storage.OUTAGE_SECONDS + 120)
        assert not detector.are_idle(["a"], LIMITS.idle_seconds)
        watch(detector, 10, cpu_seconds=1)


@pytest.mark.parametrize("stopped", [False, True])
def test_a_night_in_which_nobody_watched_is_no_stall(stopped):
    detector = StallDetector(LIMITS)
    detector.observe("a", Sample(0, stopped=stopped))
    detector.observe("a", Sample(8 * 3600, stopped=stopped))
    assert not detector.is_stopped("a")
    assert not detector.are_idle(["a"], LIMITS.idle_seconds)


def test_a_stopped_process_has_a_minute_and_a_throttled_one_for_ever():
    detector = StallDetector(LIMITS)
    watch(detector, 3600, "throttled", stopped=True, cpu_seconds=0.05)
    watch(detector, 50, stopped=True)
    assert not detector.is_stopped("throttled")
    assert not detector.is_stopped("a")
    watch(detector, 10, stopped=True)
    assert detector.is_stopped("a")


def test_ranks_are_idle_only_when_all_are_and_all_have_been_seen():
    detector = StallDetector(LIMITS)
    watch(detector, 3600, "first", wakeups=20)
    watch(detector, 3600, "second")
    for ranks in ([], ["first", "second"], ["second", "unseen"]):
        assert not detector.are_idle(ranks, 600)
    watch(detector, 600, "first")
    assert detector.are_idle(["first", "second"], 600)


def test_a_new_process_with_an_old_pid_starts_afresh():
    detector = StallDetector(LIMITS)
    watch(detector, 600, stopped=True)
    detector.observe("a", Sample(610, created=605, stopped=True))
    assert not detector.is_stopped("a")


@pytest.mark.parametrize("text", ["soon", "0", "-1", "nan", "inf"])
def test_a_bad_limit_is_refused(monkeypatch, text):
    monkeypatch.setenv("AUGTUNE_STALL_SECONDS", text)
    with pytest.raises(InputError, match=f"AUGTUNE_STALL_SECONDS is {text}"):
        StallLimits.from_environment()


# A busy thread that was there before the job stands in for Ray's own.
PROGRAM = """
import hashlib, pickle, subprocess, sys, threading, time
from pathlib import Path
from pipelines.storage.files import lock_for
from search.runtime.activity import JobThreads

def compute():
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

threading.Thread(target=compute, daemon=True).start()
pickle.dump(JobThreads.before_job(), sys.stdout.buffer)
sys.stdout.flush()
exec(sys.argv[1])
"""


@contextmanager
def job(code, folder):
    command = [sys.executable, "-c", PROGRAM, code, str(folder / "file")]
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process, pickle.load(process.stdout)
        finally:
            activity.kill(process.pid, process.create_time())


def sample_into(detector, process, threads):
    time.sleep(0.25)
    detector.observe("a", activity.measure({process.pid: threads})[process.pid])
    return detector


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux shows another process's threads")
@pytest.mark.parametrize(
    "code",
    [
        "sum(range(10**15))",  # One call into C, which holds the GIL.
        "threading.Thread(target=compute, daemon=True).start(); threading.Event().wait()",
        "subprocess.run([sys.executable, '-c', 'while True: pass'])",
        "lock_for(Path(sys.argv[2])).acquire()",
    ],
)
def test_a_real_process_at_work_is_not_idle(code, tmp_path):
    detector = StallDetector(LIMITS)
    with lock_for(tmp_path / "file"), job(code, tmp_path) as (process, threads):
        for _ in range(5):
            assert not sample_into(detector, process, threads).are_idle(["a"], 0.75)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux shows another process's threads")
@pytest.mark.parametrize(
    "code", ["lock = threading.Lock(); lock.acquire(); lock.acquire()", "while True: time.sleep(2)"]
)
def test_a_real_deadlock_is_idle_beside_a_busy_background_thread(code, tmp_path):
    detector = StallDetector(LIMITS)
    with job(code, tmp_path) as (process, threads):
        wait_until(lambda: sample_into(detector, process, threads).are_idle(["a"], 0.75), 60)


def test_a_stopped_process_is_killed_but_no_other_with_its_pid(tmp_path):
    detector = StallDetector(StallLimits(5))
    with job("threading.Event().wait()", tmp_path) as (process, threads):
        process.suspend()
        activity.kill(process.pid, process.create_time() - 1)
        wait_until(lambda: sample_into(detector, process, threads).is_stopped("a"), 60)
        activity.kill(process.pid, detector.histories["a"].last.created)
        wait_until(lambda: is_gone(process), 60)
    assert activity.measure({process.pid: threads}) == {}
