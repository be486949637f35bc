"""The SLURM script's logic. Every command that it calls for SLURM, Ray or augtune is a stand-in."""

import subprocess
from pathlib import Path

import pytest

from search.runtime.placement import MAX_CPUS_LABEL, MAX_GPUS_LABEL

SCRIPT = Path(__file__).parents[2] / "clusters/slurm.sh"
NOTE = (
    'printf "%s\\n" "$RAY_AUTH_MODE" "$RAY_AUTH_TOKEN" "$@" >"$CALLS/.$NAME"\n'
    'mv "$CALLS/.$NAME" "$CALLS/$NAME"'
)
STAND_INS = {
    "scontrol": "printf '%s\\n' a b c",
    "srun": "while [[ $1 == --* ]]; do [[ $1 == --nodelist=* ]] && NAME=${1#*=}; shift; done\n"
    'NAME=$NAME exec "$@"',
    "ray": '[[ $1 == health-check ]] && exec test -e "$CALLS/a"\n'
    f"[[ -n $BROKEN ]] && exit 1\n{NOTE}\nexec sleep 600",
    "augtune": "until [[ -e $CALLS/b && -e $CALLS/c ]]; do sleep 0.05; done\n"
    f'NAME=augtune; {NOTE}; echo verdict; exit "$STATUS"',
}


@pytest.fixture
def sbatch(tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o700)
    (tmp_path / "calls").mkdir()
    job = {"JOB_ID": "71234", "JOB_NODELIST": "[a-c]", "CPUS_ON_NODE": "16", "GPUS_ON_NODE": "4"}
    env = {f"SLURM_{name}": value for name, value in job.items()}
    env |= {"PATH": f"{tmp_path}:/usr/bin:/bin", "CALLS": str(tmp_path / "calls"), "STATUS": "0"}

    def run(*arguments, **changes):
        # The output ends only when the nodes' processes, which hold it open, have been ended.
        done = subprocess.run(
            [SCRIPT, *arguments], env=env | changes, capture_output=True, text=True, timeout=120
        )
        return done, {f.name: f.read_text().splitlines() for f in (tmp_path / "calls").iterdir()}

    return run


@pytest.mark.parametrize("status", [0, 3])
def test_starts_every_node_under_one_token_and_exits_as_the_sweep_does(sbatch, status):
    from ray.scripts.scripts import start

    arguments = ["my $(sweep).yaml", "--out", "a b; c"]
    done, calls = sbatch(*arguments, STATUS=str(status))
    assert (done.returncode, done.stdout) == (status, "verdict\n")
    ((mode, token),) = {tuple(call[:2]) for call in calls.values()}
    assert (mode, len(token)) == ("token", 64)
    assert token not in done.stderr + str([call[2:] for call in calls.values()])
    assert calls["augtune"][2:] == ["run", *arguments, "--address", "a:21234"]
    head, *workers = (start.make_context("start", calls[node][3:]).params for node in "abc")
    assert (head["head"], head["port"], head["include_dashboard"]) == (True, 21234, False)
    assert head["labels"] == f"{MAX_GPUS_LABEL}=12,{MAX_CPUS_LABEL}=48"
    for worker in workers:
        assert (worker["address"], worker["num_cpus"], worker["num_gpus"]) == ("a:21234", 16, 4)


def test_a_head_that_does_not_start_ends_the_job(sbatch):
    done, calls = sbatch("demo", "--out", "out", BROKEN="yes")
    assert (done.returncode, calls) == (1, {})
    assert "Ray did not start on a" in done.stderr
