"""What is started when, around the real coordinator and without Ray."""

import io

import pytest
from rich.console import Console

from pipelines.errors import InputError
from pipelines.jobs import Epoch, Pretraining
from search.console_progress import ConsoleProgress
from search.engine.coordinator import Coordinator
from search.engine.launch import begin_launch
from search.engine.recording import Result
from search.record import Record
from search.runtime.faults import Cause, Fault, fault_in_job
from search.runtime.placement import place
from search.runtime.tune.dispatch import Dispatcher, WorkerReport
from tests.support import prepared, tiny_sweep

NODE = {"CPU": 4, "GPU": 1}
SOURCE = {"kind": "pretrain", "format": "shapes"}
DIED, LOST = Fault(Cause.WORKER_DIED, "its worker died"), Fault(Cause.NODE_LOST, "lost")
NO_MEMORY = fault_in_job(RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"))


class Bench:
    def __init__(self, content, out):
        inputs, self.record = prepared(content, "search.trials=50"), Record(out)
        begin_launch(self.record, inputs.sweep, inputs)
        coordinator = Coordinator(inputs, self.record, ConsoleProgress(Console(file=io.StringIO())))
        self.nodes, self.problems, self.now = {"a": NODE, "b": NODE}, {}, 1.0
        placement = place(inputs.sweep.resources, [NODE, NODE])
        self.dispatcher = Dispatcher(
            coordinator, placement, lambda: self.nodes, self.problems.get, lambda: self.now
        )

    def assignments(self):
        return list(iter(self.dispatcher.next_assignment, None))

    def start(self):
        orders = self.assignments()
        for assignment in orders:
            self.dispatcher.on_start(assignment.job.id)
        return orders

    def report(self, assignment, fault=None, epochs=0, node="a", started=True):
        result = Result([Epoch(at + 1, 1, 0.5, 0) for at in range(epochs)])
        return self.dispatcher.on_report(
            assignment.job.id, WorkerReport(result, node, fault, started)
        )

    def errors(self):
        return [row["error"].partition("\n")[0] for row in self.record.rows("trials")]


@pytest.fixture
def bench(photos, tmp_path):
    return lambda **changes: Bench(tiny_sweep(photos, **changes), tmp_path / "out")


def test_slots_follow_the_nodes(bench):
    bench = bench(resources={"trials_per_gpu": 2})
    orders = bench.start()
    assert len(orders) == 4
    bench.nodes["c"] = {"CPU": 1, "GPU": 1}
    assert len(bench.start()) == 1
    bench.nodes = {"a": NODE}
    for assignment in orders[:3]:
        bench.report(assignment, Fault(Cause.JOB, "broken"))
    assert not bench.assignments()


def test_lost_nodes_do_not_use_up_a_jobs_retries(bench):
    bench = bench()
    assignment, _ = bench.start()
    for fault in [DIED, *[LOST] * 10, DIED, DIED]:
        bench.dispatcher.on_fault(assignment.job.id, fault)
        assert bench.start() == [assignment]
    bench.dispatcher.on_fault(assignment.job.id, DIED)
    assert bench.errors() == ["its worker died, 4 times"]


def test_a_job_that_hangs_is_started_again_twice(bench):
    bench = bench()
    assignment, _ = bench.start()
    for _ in range(2):
        bench.dispatcher.on_fault(assignment.job.id, Fault(Cause.STALLED, "its worker hung"))
        assert bench.start() == [assignment]
    bench.dispatcher.on_fault(assignment.job.id, Fault(Cause.STALLED, "its worker hung"))
    assert bench.errors() == ["its worker hung, 3 times"]


def test_a_job_that_keeps_getting_further_keeps_its_retries(bench):
    bench = bench(train={"epochs": 20})
    assignment, _ = bench.start()
    for epochs in range(1, 9):
        assert bench.report(assignment, epochs=epochs)
        bench.dispatcher.on_fault(assignment.job.id, DIED)
        assert bench.start() == [assignment]


def test_a_job_waits_ever_longer_for_storage(bench):
    bench = bench()
    assignment, _ = bench.start()
    full = fault_in_job(OSError(28, "No space left on device"))
    for pause in (2, 4, 8, 16, 32, 60):
        assert not bench.report(assignment, full)
        bench.now += pause - 0.5
        assert not bench.assignments()
        bench.now += 0.5
        assert bench.start() == [assignment]
    bench.report(assignment, full)
    assert bench.errors() == ["OSError: [Errno 28] No space left on device, 7 times"]


def test_out_of_memory_gets_the_gpu_to_itself_once_and_the_same_settings(bench):
    bench = bench(resources={"trials_per_gpu": 4})
    assignment, *others = bench.start()
    bench.report(assignment, NO_MEMORY)
    (alone,) = bench.assignments()
    assert (alone.job, alone.placement.request) == (assignment.job, {"CPU": 1, "GPU": 1})
    for other in others[:6]:
        bench.report(other, Fault(Cause.JOB, "broken"))
        bench.dispatcher.coordinator.steps["search"].search.consecutive_failures.clear()
    assert not bench.assignments()
    bench.dispatcher.on_start(assignment.job.id)
    assert len(bench.start()) == 3
    bench.report(alone, NO_MEMORY)
    assert "with no other run on it" in bench.errors()[-1]


def test_a_node_is_left_out_only_for_a_fault_of_its_own(bench):
    bench = bench()
    first, second = bench.start()
    unfit = Fault(Cause.NODE_UNFIT, "cannot read")
    bench.report(first, unfit)
    bench.now += 2
    assert [assignment.avoid for assignment in bench.start()] == [()]
    bench.problems |= {"a": "a cannot read", "b": "b cannot write"}
    bench.report(first, unfit)
    assert [assignment.avoid for assignment in bench.start()] == [("a",)]
    with pytest.raises(InputError, match="a cannot read\n  b cannot write"):
        bench.report(second, unfit, node="b")


def test_a_source_model_takes_its_workers_and_makes_do_when_a_node_is_gone(bench):
    bench = bench(source=SOURCE, resources={"source_workers": 2, "trials_per_gpu": 2})
    (assignment,) = bench.start()
    assert (type(assignment.job), assignment.workers, assignment.placement.request["GPU"]) == (
        Pretraining,
        2,
        1,
    )
    assert bench.report(assignment, started=False)
    del bench.nodes["b"]
    assert not bench.report(assignment, started=False)
    assert [(o.job, o.workers) for o in bench.start()] == [(assignment.job, 1)]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (InputError("no such layer"), Cause.JOB),
        (ValueError("a bug"), Cause.JOB),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), Cause.GPU_MEMORY),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), Cause.WORKER_DIED),
    ],
)
def test_an_error_in_a_job_has_a_cause(error, cause):
    assert fault_in_job(error).cause is cause


def test_baselines_fill_the_slots_that_wait_for_a_source_model(bench):
    bench = bench(source=SOURCE, resources={"trials_per_gpu": 2}, search={"seeds": 3})
    jobs = [assignment.job for assignment in bench.start()]
    assert [type(job) for job in jobs] == [Pretraining] * 4
    assert len({job.seed for job in jobs}) == 4
