"""Tests here compare a device with the CPU. Without a GPU most still run, with the CPU as both."""

import pytest
import torch

from pipelines.training import trainer

MEASURED = pytest.StashKey[list[str]]()


@pytest.fixture
def check_difference(request):
    """Asserts that a difference from the CPU is within its limit, and lists it after the tests."""

    def check(difference, limit):
        if request.node.get_closest_marker("gpu"):
            line = f"{request.node.name:<84}{float(difference):9.1e} (limit {limit:g})"
            request.config.stash.setdefault(MEASURED, []).append(line)
        assert difference <= limit

    return check


def pytest_terminal_summary(terminalreporter, config):
    if lines := config.stash.get(MEASURED, []):
        terminalreporter.section("differences from the reference")
        terminalreporter.line("\n".join(lines))


@pytest.fixture
def use_precision(monkeypatch):
    """Makes a GPU train in the given half precision or, given None, in full float32."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)

    def use(half):
        def half_precision(device):
            return half if device.type == "cuda" else None

        def autocast(device):
            return torch.autocast(device.type, half, enabled=bool(half_precision(device)))

        monkeypatch.setattr(trainer, "half_precision", half_precision)
        monkeypatch.setattr(trainer, "autocast", autocast)

    return use
