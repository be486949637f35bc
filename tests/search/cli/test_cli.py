"""The command, as a user runs it, on a real Ray."""

import ipaddress
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

from tests.processes import is_gone, job_workers, started, wait_until
from tests.support import AUGTUNE, augtune, tiny_sweep, write_sweep


@pytest.fixture
def sweep(photos, tmp_path):
    return write_sweep(tmp_path, tiny_sweep(photos))


def trials(out):
    folder = out / "results/trials"
    return pd.read_parquet(folder) if (out / "results/examples/part-00000.parquet").exists() else []


def test_help_imports_nothing_heavy():
    code = "import sys, search.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "ray", "numpy", "pyarrow", "pydantic"} & set(modules)
    assert "run" in augtune("--help").stdout


def test_mistakes_are_short_messages(sweep, tmp_path):
    assert "Did you mean demo?" in augtune("check", "dmeo", expect=1).stderr
    assert "holds no sweep" in augtune("report", tmp_path, expect=1).stderr
    assert str(sweep) in augtune("run", sweep, "--out", sweep, expect=1).stderr


def test_runs_quietly_on_loopback_beside_a_users_own_search_module(sweep, tmp_path):
    (tmp_path / "search.py").write_text("raise SystemExit('the wrong search')")
    (tmp_path / "pipelines").mkdir()
    (tmp_path / "pipelines/__init__.py").write_text("raise SystemExit('the wrong pipelines')")
    home, temporary = tmp_path / "home", tmp_path / ("long" * 30)
    home.mkdir(), temporary.mkdir()
    env = os.environ | {"HOME": str(home), "TMPDIR": str(temporary), "RAY_ADDRESS": "127.0.0.1:9"}
    addresses, homes = set(), set()
    with started("run", sweep, "--out", "out", cwd=tmp_path, env=env) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                for child in [process, *process.children(recursive=True)]:
                    for connection in child.net_connections():
                        addresses.update(
                            end.ip for end in (connection.laddr, connection.raddr) if end
                        )
                    if "dashboard.py" in " ".join(child.cmdline()):
                        homes.add(
                            Path(child.environ()["HOME"], "ray_bootstrap_config.yaml").exists()
                        )
            time.sleep(0.2)
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert addresses
    assert all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses)
    assert True in homes
    assert not list(home.glob("*ray*"))
    assert all(re.match(r"\[\d+:\d\d\] ", line) for line in stderr.splitlines()), stderr
    assert stdout == augtune("report", tmp_path / "out").stdout
    report = json.loads(augtune("report", tmp_path / "out", "--json").stdout)
    for level in (report, report["splits"]["shifted"], report["datasets"]["shifted"]):
        assert [policy["name"] for policy in level["policies"]] == ["searched", "none"]
        assert level["recommended"] in ("searched", "none")
        assert all(
            p["interval"][0] <= p["test_accuracy"] <= p["interval"][1] for p in level["policies"]
        )
    assert set(pd.read_parquet(tmp_path / "out/results/runs").device) == {"cpu"}


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_no_process_addresses_another_host(sweep, tmp_path):
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind",
        "-o",
        tmp_path / "calls",
    ]
    subprocess.run(
        [*trace, AUGTUNE, "run", sweep, "--out", tmp_path / "out"], check=True, capture_output=True
    )
    calls = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_survives_ctrl_c_a_killed_worker_and_kill_9(sweep, tmp_path):
    out = tmp_path / "out"
    command = ["run", sweep, "--out", out, "--set", "search.trials=999", "--set", "train.epochs=20"]
    kept = []
    for stop in (signal.SIGINT, signal.SIGKILL):
        with started(*command) as process:
            wait_until(lambda: len(trials(out)) >= len(kept) + 2)  # noqa: B023
            assert "Another sweep is running" in augtune(*command, expect=1).stderr
            children = process.children(recursive=True)
            if stop == signal.SIGINT:
                os.killpg(process.pid, stop)
                stdout, stderr = process.communicate(timeout=60)
                assert (process.returncode, stdout) == (130, "")
                assert all(line.startswith(("[", "Stopped.")) for line in stderr.splitlines()), (
                    stderr
                )
            else:
                process.kill()
            wait_until(lambda: all(map(is_gone, children)), 20)  # noqa: B023
        kept = trials(out)
    command += ["--set", f"search.trials={len(kept) + 8}"]
    with started(*command) as process:
        wait_until(lambda: len(trials(out)) > len(kept))
        job_workers(process)[0].kill()
        stdout, stderr = process.communicate(timeout=200)
    assert process.returncode == 0, stderr
    pd.testing.assert_frame_equal(trials(out)[: len(kept)], kept)
    assert sorted(trials(out).trial_id) == list(range(len(kept) + 8))
    assert set(trials(out).status) <= {"complete", "pruned"}
    assert pd.read_parquet(out / "results/runs").run_id.is_unique
    assert augtune(*command).stdout == stdout


def test_a_terminal_gets_a_live_table_and_a_hopeless_sweep_one_cause(sweep, tmp_path):
    ours, theirs = pty.openpty()
    arguments = [
        "run",
        sweep,
        "--out",
        tmp_path / "out",
        "--set",
        "train.lr=1e30",
        "--set",
        "search.trials=50",
    ]
    with started(*arguments, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
        assert (process.wait(), process.stdout.read()) == (1, "")
    assert b"running" in screen
    assert screen.count(b"no longer finite") == 1
    assert len(trials(tmp_path / "out")) == 5
