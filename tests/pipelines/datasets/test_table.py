import numpy as np
import pandas as pd
import pytest

from pipelines.datasets import divide
from pipelines.datasets.manifest import manifest_of
from pipelines.datasets.readers.table import Table, read_table
from pipelines.datasets.shifts.folds import held_out
from pipelines.errors import InputError
from pipelines.settings import PROTOCOLS
from pipelines.storage import Location

CLEAN = """\
path,label,group,split,xmin,ymin,xmax,ymax
a/1 ü.jpg,NA,001,train,1.5,2,30,40
a/2.jpg,001,None,test,,,,
b/3.jpg,no,1,train,0,0,10.25,0.001
"""
FORMS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";")
    .replace(".5", ",5")
    .replace(".25", ",25"),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "backslashes": CLEAN.replace("a/", ".\\a\\"),
    "blank rows": "\n" + CLEAN.replace("\n", "\r\n,,,,,,,\r\n\r\n"),
    "a title row": "sep=,\nMy photos, March,,,\n" + CLEAN,
    "header case": CLEAN.replace("path,label", " Path ,LABEL").replace("xmin", "X_Min"),
    "spaces and case in cells": CLEAN.replace(",", " , ").replace("train", "Train"),
    "exponents": CLEAN.replace("0.001", "1E-3"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "a repeated header": CLEAN.replace("b/3", CLEAN.splitlines()[0] + "\nb/3"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
}


@pytest.fixture
def read(tmp_path):
    def listed(text, encoding="utf-8"):
        (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
        return read_table(Location(tmp_path / "manifest.csv"))

    return listed


@pytest.mark.parametrize("text", [CLEAN, *FORMS.values()], ids=["clean", *FORMS])
def test_every_form_gives_the_clean_files_rows(read, tmp_path, text):
    listed = read(text)
    assert listed.manifest.select(["path", "label", "group", "box"]).to_pydict() == {
        "path": [f"{tmp_path}/{name}" for name in ("a/1 ü.jpg", "a/2.jpg", "b/3.jpg")],
        "label": ["NA", "001", "no"],
        "group": ["001", "None", "1"],
        "box": [[1.5, 2, 30, 40], None, [0, 0, 10.25, 0.001]],
    }
    assert list(listed.parts) == ["train", "test", "train"]


def test_parquet_gives_the_same_rows(read, tmp_path):
    expected = read(CLEAN).manifest
    texts = {"dtype": dict.fromkeys(["label", "group"], str), "keep_default_na": False}
    frame = pd.read_csv(tmp_path / "manifest.csv", na_values=[""], **texts)
    frame.to_parquet(tmp_path / "manifest.parquet")
    assert read_table(Location(tmp_path / "manifest.parquet")).manifest == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5", "1,5", "line 2 has more cells"),
        (",30,", ',"1,030",', "ambiguous. Write 1030 or 1.0300"),
        (",30,", ",wide,", "line 2: xmax should be a number"),
        (",30,", ",1,", "not sizes"),
        ("label", "class", "needs a header row"),
        ("group", "groups", "Did you mean group"),
        ("group", "Label", "label twice"),
        (",ymax", ",notes", "needs all of the columns"),
        ("001,None", ",None", "line 3: label is empty"),
        ("no,1", "na,1", "line 4: label 'na' is also spelled 'NA'"),
        ("no,1", "NA.,1", "label 'NA.' is also spelled 'NA'"),
        ("no,1", "NA\0,1", "is also spelled 'NA'"),
        ("test", "tset", "split should be"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(read, encoding):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(CLEAN, encoding)


def test_the_users_own_val_and_test_are_kept(tmp_path, cache):
    parts = ["train", "val", "test", "test"]
    lines = [f"{n}.jpg,{n // 4 % 2},{parts[n % 4]}" for n in range(80)]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,split", *lines]))
    collection = Table(kind="table", path=tmp_path / "m.csv").read(cache)
    split = divide("m", collection, PROTOCOLS["holdout"], {"m": "m"}).splits["m"]
    assert (set(split.val % 4), set(split.test % 4), len(split.test)) == ({1}, {2, 3}, 40)


def test_the_real_eth80_holds_out_one_instance_of_each_class_in_ten_folds(real_data, cache):
    collection = Table(kind="table", path=real_data / "eth80/manifest.csv", folds=10).read(cache)
    assert {tuple(map(len, rows)) for rows in collection.splits.values()} == {(72 * 41, 8 * 41)}
    assert all(len(set(collection.labels[rows])) == 8 for _, rows in collection.splits.values())


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("grouped", [True, False])
def test_no_group_or_file_is_on_both_sides_and_every_class_can_be_learned(seed, grouped):
    random = np.random.default_rng(seed)
    files = random.integers(60, size=150)
    units, labels = (
        files // 3 if grouped else files,
        random.choice(list("abcd"), 150, p=[0.6, 0.3, 0.09, 0.01]),
    )
    groups = list(units.astype(str)) if grouped else None
    collection = held_out(manifest_of(list(files.astype(str)), list(labels), groups), 4)
    for train, shifted in collection.splits.values():
        assert not set(units[train]) & set(units[shifted])
        assert set(labels[shifted]) <= set(labels[train])
    scored = np.concatenate([shifted for _, shifted in collection.splits.values()])
    assert len(set(scored)) == len(scored) > 100
