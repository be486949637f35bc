"""Which workers the watchdog kills, with a fake clock and without Ray."""

from types import SimpleNamespace

import pytest

from search.engine.recording import Result
from search.runtime.activity import JobThreads, ProcessId, Sample
from search.runtime.faults import Cause
from search.runtime.ray_internals import TuneWorker
from search.runtime.stalls import StallLimits
from search.runtime.tune import watchdog
from search.runtime.tune.dispatch import WorkerReport


class Machine:
    """Stands in for Tune and for the processes, each of which is busy, idle or stopped."""

    def __init__(self, monkeypatch):
        self.now, self.states, self.running, self.said = 0, {}, [], []
        monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(watchdog, "own_services", dict)
        monkeypatch.setattr(watchdog.activity, "measure", self.measure)
        monkeypatch.setattr(watchdog.activity, "kill", lambda pid, _: self.states.pop(pid))
        self.watchdog = watchdog.Watchdog(StallLimits(), self.said.append)
        self.watchdog.own_node = "node"

    def measure(self, pids):
        states = {pid: self.states[pid] for pid in pids}
        return {p: Sample(self.now, 0, s == "stopped", s == "busy") for p, s in states.items()}

    def workers(self):
        return list(self.running)

    def kill(self, worker):
        self.running.remove(worker)

    def add(self, states, ranks=0, job="job"):
        """The last `ranks` processes are a parallel job's. With no job, the worker is idle."""
        self.states |= states
        processes = [ProcessId("node", pid) for pid in states]
        assignment = SimpleNamespace(job=SimpleNamespace(id=job), workers=ranks or 1)
        trial = job and SimpleNamespace(
            trial_id=processes[0].pid, config={"assignment": assignment}
        )
        self.running.append(TuneWorker(trial, processes, None, None))
        threads = dict.fromkeys(processes[-ranks:], JobThreads(0, frozenset()))
        self.report = lambda: self.watchdog.on_report(
            assignment, WorkerReport(Result(), "", threads=threads)
        )
        self.report()
        return trial

    def minutes_until_killed(self, reporting=False):
        began = self.now
        while self.running and self.now - began < 24 * 3600:
            self.now += 10
            if reporting:
                self.report()
            self.watchdog.check(self)
        return None if self.running else (self.now - began) // 60


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def test_each_attempt_at_a_job_that_hangs_gets_twice_the_time(machine):
    for pid, minutes in enumerate((10, 20, 40)):
        trial = machine.add({pid: "idle"})
        assert machine.minutes_until_killed() == minutes
        fault = machine.watchdog.fault_of(trial)
        assert fault.cause is Cause.STALLED
        assert fault.headline.endswith(f"for {minutes} minutes")
    machine.add({9: "idle"}, job="another")
    assert machine.minutes_until_killed() == 10
    assert not machine.states


@pytest.mark.parametrize(
    ("states", "ranks", "reporting", "minutes"),
    [
        (["busy"], 0, False, None),
        (["idle"], 0, True, None),
        (["stopped"], 0, False, 1),
        # A parallel job: the worker that waits for it, Ray Train's controller, and two ranks.
        (["idle", "idle", "busy", "idle"], 2, True, None),
        (["busy", "busy", "idle", "idle"], 2, True, 10),
        (["busy", "busy", "busy", "stopped"], 2, True, 1),
        (["busy", "stopped", "busy", "busy"], 2, True, 1),
    ],
)
def test_a_job_is_killed_whole_or_not_at_all(machine, states, ranks, reporting, minutes):
    machine.add(dict(enumerate(states)), ranks)
    assert machine.minutes_until_killed(reporting) == minutes
    assert len(machine.states) == (0 if minutes else len(states))


def test_a_worker_without_a_job_is_killed_only_if_it_is_stopped(machine):
    machine.add({1: "idle"}, job=None)
    assert machine.minutes_until_killed() is None
    machine.states[1] = "stopped"
    assert machine.minutes_until_killed() == 1
    assert machine.said == ["Ending an idle worker that was suspended by a signal for 60 s"]
