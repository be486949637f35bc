"""Which files in --out a sweep removes, and which it never does."""

from pipelines.jobs import weights_file
from tests.support import StandIn, run_here, tiny_sweep


class Saving(StandIn):
    def __call__(self, job, dataset, resources):
        job.checkpoint.write_bytes(b"progress")
        for run_id in job.runs.values() if getattr(job, "weights", None) else ():
            weights_file(job.weights, run_id).write_bytes(b"weights")
        return super().__call__(job, dataset, resources)


def names_in(folder):
    return {file.name for file in folder.iterdir()}


def test_files_that_were_there_before_stay(photos, tmp_path):
    names = ["0123456789abcdef.safetensors", "0123456789abcdef.pt", "0123456789abcdef.dropped"]
    theirs = [tmp_path / "out" / folder / n for folder in ("weights", "checkpoints") for n in names]
    for file in theirs:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    for _ in range(2):
        run_here(tiny_sweep(photos), tmp_path / "out", execute=Saving())
    assert [file.read_text() for file in theirs] == ["mine"] * 6
    assert names_in(tmp_path / "out/checkpoints") == set(names)


def test_a_smaller_verdict_keeps_the_models_of_the_larger(photos, tmp_path):
    stand_in, out, larger = Saving(), tmp_path / "out", ["search.seeds=3", "search.finalists=3"]
    record = run_here(tiny_sweep(photos), out, *larger, execute=stand_in)
    models = {f"{row['run_id']}.safetensors" for row in record.rows("candidates")}
    stand_in.started.clear()
    for changes in (["search.seeds=1"], larger):
        run_here(tiny_sweep(photos), out, *changes, execute=stand_in)
        assert names_in(out / "weights") == models
    assert len(models) == 12
    assert not stand_in.started


def test_the_checkpoint_of_a_run_that_ended_just_before_a_kill_is_removed(photos, tmp_path):
    record = run_here(tiny_sweep(photos), tmp_path / "out", execute=Saving())
    run_id = record.rows("runs")[0]["run_id"]
    for name in (f"{run_id}.pt", f".{run_id}.pt.draft"):
        (tmp_path / "out/checkpoints" / name).write_bytes(b"progress")
    run_here(tiny_sweep(photos), tmp_path / "out", execute=None)
    assert not names_in(tmp_path / "out/checkpoints")


def test_a_finalist_whose_weights_the_first_release_dropped_is_trained_again(photos, tmp_path):
    stand_in, weights = Saving(), tmp_path / "out/weights"
    record = run_here(tiny_sweep(photos), tmp_path / "out", execute=stand_in)
    before, run_id = names_in(weights), record.rows("candidates")[0]["run_id"]
    (weights / f"{run_id}.safetensors").rename(weights / f"{run_id}.dropped")
    stand_in.started.clear()
    record = run_here(tiny_sweep(photos), tmp_path / "out", execute=stand_in)
    assert [job.id for job in stand_in.started] == [run_id]
    assert names_in(weights) == before
    assert [run["run_id"] for run in record.rows("runs")].count(run_id) == 1
