import json

import jsonschema
import pytest
import yaml

from pipelines.fields import flatten
from search.sweep.loading import PRESETS, SCHEMA, load_sweep
from tests.schema import DOCS, documented, sweep_schema

EDITOR = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
FILES = [*PRESETS.glob("*.yaml"), *(DOCS.parent / "examples").glob("*.yaml")]


def test_the_shipped_schema_is_current():
    assert EDITOR.schema == sweep_schema(), "run: python -m tests.schema"
    EDITOR.check_schema(EDITOR.schema)


def test_the_documented_defaults_are_the_real_ones():
    defaults = flatten(load_sweep({"data": [{"kind": "rendered"}]}).model_dump())
    defaults["search.trials"] = load_sweep({"data": [{"kind": "rendered"}]}).search.trial_limit
    for key, (shown, _) in documented("sweep-file.md").items():
        if shown:
            assert yaml.safe_load(shown.strip("`")) == defaults[key], key


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_an_editor_accepts_the_presets_and_examples(file):
    EDITOR.validate(yaml.safe_load(file.read_text()))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("{train.lr: 1e-3, source: {train.epochs: 2}, space: {prime: {depth: [1]}}}", True),
        ("{space: {model_args.width: [8, 16]}}", True),
        ("{train: {epoch: 3}}", False),
        ("{space: {prime.depth: [1.5]}}", False),
        ("{space: {zoom.max: {low: 1}}}", False),
        ("{data: [{kind: folders, shiftd: a}]}", False),
    ],
)
def test_an_editor_marks_mistakes_alone(text, valid):
    assert EDITOR.is_valid(yaml.safe_load(text)) == valid
