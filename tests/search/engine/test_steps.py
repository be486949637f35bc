import pytest

from search.engine import coordinator
from search.engine.steps import Step, steps_of
from tests.support import StandIn, run_here, tiny_sweep


class WarmUp(Step):
    """A new step, written as docs/architecture.md describes. Its jobs belong to no trial."""

    stage = "warm-up"

    def start(self):
        policies = {split: {} for split in self.inputs.data.splits}
        self.queue.add(self.planner.plans(policies, 5, self.stage))

    @property
    def busy(self):
        return self.queue.busy

    def advance(self):
        return False


@pytest.mark.parametrize("method", ["finetune", "probe"])
def test_nothing_but_the_verdict_scores_test(photos, tmp_path, monkeypatch, method):
    monkeypatch.setattr(coordinator, "steps_of", lambda c: [WarmUp(c), *steps_of(c)])
    record = run_here(tiny_sweep(photos, method=method), tmp_path / "out")
    stages = {run["run_id"]: run["stage"] for run in record.rows("runs")}
    assert set(stages.values()) == {"warm-up", "search", "verdict"}
    for table in ("scores", "predictions"):
        on_test = {stages[row["run_id"]] for row in record.rows(table) if row["part"] == "test"}
        assert on_test == {"verdict"}


def test_a_step_is_not_run_again_on_resuming(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(coordinator, "steps_of", lambda c: [WarmUp(c), *steps_of(c)])
    run_here(tiny_sweep(photos), tmp_path / "out", execute=StandIn())
    run_here(tiny_sweep(photos), tmp_path / "out", execute=(again := StandIn()))
    assert again.started == []
