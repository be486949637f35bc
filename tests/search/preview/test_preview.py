import json

import numpy as np
import pytest
from PIL import Image

from pipelines.errors import InputError
from search.preview.contact_sheet import GAP, MARGIN, SMALLEST_CELL, TOP, contact_sheet, write_sheet
from search.preview.rows import Preview
from search.results import Results
from search.sweep.loading import load_sweep
from tests.support import COLOURS, augtune, tiny_sweep, write_sweep


def cells(sheet):
    """``(rows, columns, side, side, 3)``."""
    pixels, step = np.asarray(sheet, float)[TOP:, MARGIN:], SMALLEST_CELL + GAP
    grid = pixels.reshape(len(pixels) // step, step, -1, step, 3).swapaxes(1, 2)
    return grid[:, :, :SMALLEST_CELL, :SMALLEST_CELL]


@pytest.fixture
def preview(photos):
    return Preview(load_sweep(tiny_sweep(photos)))


def test_the_command_draws_each_class_under_the_baselines_and_the_space(photos, tmp_path):
    sweep = write_sweep(tmp_path, tiny_sweep(photos))
    assert augtune("preview", sweep, "--images", 3, cwd=tmp_path).stdout == "preview.png\n"
    original, none, *searched = cells(Image.open(tmp_path / "preview.png"))
    colours = np.array(sorted(original.mean((1, 2)).tolist(), key=np.argmax))
    assert colours == pytest.approx(np.array(list(COLOURS.values())), abs=10)
    for before, after in zip(original, none, strict=True):
        assert (after == before).all() or (after == before[:, ::-1]).all()
    assert len(searched) == 3
    assert all(np.abs(row - original).mean() > 2 for row in searched)


def test_along_a_setting_the_change_grows_with_it(preview):
    strips = preview.along("prime.colour_variance=0,0.0001,0.01")
    original, *rows = cells(contact_sheet([preview.original, *strips], preview.examples(4), 0))
    none, slight, strong = (np.abs(row - original).mean() for row in rows)
    assert none < 0.1 < slight < strong
    assert [s.settings.zoom.max for s in preview.along("zoom.max")] == [1, 1.25, 1.5, 1.75, 2]


def test_the_seed_decides_the_sheet_and_only_training_images_are_shown(preview):
    examples, strips = preview.examples(64), preview.policies(["paper"])
    assert len({e["path"] for e in examples if "/train/" in e["path"]}) == len(examples) == 60
    first, again, other = (contact_sheet(strips, examples[:2], seed) for seed in (0, 0, 1))
    assert first == again != other


def test_an_exported_policy_can_be_shown(preview, records, tmp_path):
    file = Results(records["cups"]).export(tmp_path, policy="searched", only="policy")["policy"]
    (strip,) = preview.policies([str(file)])
    assert strip.settings.prime.alpha == json.loads(file.read_bytes())["settings"]["prime.alpha"]


@pytest.mark.parametrize(
    ("along", "policies", "message"),
    [
        ("prime.dept", [], "Did you mean prime.depth"),
        ("train.lr=1", [], "not a setting that changes the images"),
        ("prime.alpha", [], "Give values"),
        ("prime.depth=-1", [], "greater than or equal to 0"),
        ("zoom.min=3", [], "is above zoom.max"),
        ("zoom.max", ["best"], "neither an exported policy.json nor one of none"),
    ],
)
def test_a_mistake_is_named(preview, along, policies, message):
    with pytest.raises(InputError, match=message):
        preview.along(along, policies)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
def test_a_sheet_replaces_an_earlier_one_but_never_a_photo(tmp_path, name):
    for side in (8, 9):
        write_sheet(Image.new("RGB", (side, side)), str(tmp_path / name))
        assert Image.open(tmp_path / name).width == side
    Image.new("RGB", (10, 10)).save(tmp_path / name)
    with pytest.raises(InputError, match="not an earlier preview"):
        write_sheet(Image.new("RGB", (8, 8)), str(tmp_path / name))
    assert Image.open(tmp_path / name).width == 10
