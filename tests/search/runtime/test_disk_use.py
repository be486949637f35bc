"""The commands that list and clear a cache."""

import json

import pytest
from typer.testing import CliRunner

from pipelines.errors import InputError
from pipelines.storage import Location
from search.cli import app
from tests.support import StandIn, run_here, tiny_sweep


def cache_command(*arguments):
    return CliRunner().invoke(app, ["cache", *map(str, arguments)], catch_exceptions=False)


def entries(location):
    listed = json.loads(cache_command("list", "--cache", location, "--json").stdout)
    assert all(bool(section["entries"]) <= bool(section["bytes"]) for section in listed)
    return {section["name"]: section["entries"] for section in listed}


@pytest.mark.parametrize("where", ["folder", "bucket"])
def test_a_sweeps_cache_is_listed_and_cleared_and_keeps_its_sources_unless_named(
    photos, tmp_path, s3, where
):
    out = s3 / "out" if where == "bucket" else Location(tmp_path / "out")
    search = {"trials": 1, "seeds": 1, "baselines": []}
    content = tiny_sweep(photos, search=search, cache=str(out / "cache"))
    record = run_here(content, out, execute=StandIn())
    (out / "cache/sources/0123456789abcdef.safetensors").write_bytes(b"source")
    (own := out / "cache/stores/notes.txt").write_bytes(b"mine")
    assert entries(out).items() >= {"stores": 1, "sources": 1}.items()
    assert "Freed" in cache_command("clear", "--cache", out).stderr
    assert entries(out).items() >= {"stores": 0, "sources": 1}.items()
    cache_command("clear", "sources", "--cache", out / "cache")
    assert not any(entries(out).values())
    assert own.read_bytes() == b"mine"
    assert run_here(content, out, execute=None).rows("trials") == record.rows("trials")


def test_a_mistaken_cache_or_section_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no folder .*gone"):
        cache_command("clear", "--cache", tmp_path / "gone")
    with pytest.raises(InputError, match="no section results, only stores"):
        cache_command("clear", "results")
