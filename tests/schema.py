"""``python -m tests.schema`` writes the sweep file's JSON Schema, from the settings and their docs."""

import json
import re
from pathlib import Path

from pipelines.fields import ARGUMENT_SECTIONS, leaves
from pipelines.settings import RunSettings
from search.sweep import Published, Sweep
from search.sweep.loading import SCHEMA
from search.sweep.starts import MAX_STARTS, is_start_key
from search.sweep.validation import OVERRIDABLE, READERS

DOCS = Path(__file__).parents[1] / "docs"
NULL = {"type": "null"}
# YAML 1.1, which some editors follow, takes 1e-3 for text.
EXPONENT = {"type": "string", "pattern": "^[0-9.]+[eE][-+]?[0-9]+$"}
RANGE = {
    "type": "object",
    "properties": {end: {"$ref": "#/$defs/number"} for end in ("low", "high", "step")}
    | {"log": {"type": "boolean"}},
    "required": ["low", "high"],
    "additionalProperties": False,
}


def documented(page):
    """The last cell of each table row that starts with a name, and its default, as plain text."""
    rows = re.findall(r"^\| `([\w.]+)` \|(.*)\|$", (DOCS / page).read_text(), re.MULTILINE)
    cells = {name: [cell.strip() for cell in rest.split("|")] for name, rest in rows}
    return {
        name: (own[0], re.sub(r"\[(.*?)\]\(.*?\)", r"\1", own[-1])) for name, own in cells.items()
    }


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def value_of(adapter):
    schema = adapter.json_schema()
    return {"anyOf": [schema, EXPONENT]} if '"number"' in json.dumps(schema) else schema


def section(schemas):
    """An object in which each setting may be nested or dotted."""
    inner = {}
    for key, schema in schemas.items():
        if "." in key:
            head, _, rest = key.partition(".")
            inner.setdefault(head, {})[rest] = schema
    properties = schemas | {head: section(own) for head, own in inner.items()}
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def with_arguments(schema):
    return schema | {"patternProperties": {f"^({'|'.join(ARGUMENT_SECTIONS)})(\\.|$)": {}}}


def entry_of(reader, meanings):
    fields = {name: value_of(leaf) for name, leaf in leaves(reader).items() if name != "overrides"}
    fields["translate"] = {"anyOf": [fields["translate"], {"type": "array"}]}
    described = {name: own | {"description": meanings[name][1]} for name, own in fields.items()}
    return {
        "properties": described,
        "patternProperties": {f"^({'|'.join(OVERRIDABLE)})(\\.|$)": {}},
        "additionalProperties": False,
    }


def starts_of(run):
    """`auto`, one start, or a list of them. A start is a model's name or a mapping of settings."""
    settings = with_arguments(section({key: ref(key) for key in run if is_start_key(key)}))
    start = {"anyOf": [{"type": "string"}, settings | {"type": "object", "required": ["model"]}]}
    listed = {"type": "array", "items": start, "minItems": 1, "maxItems": MAX_STARTS}
    return {"anyOf": [start, listed, NULL]}


def sweep_schema():
    meanings, run = documented("sweep-file.md"), leaves(RunSettings)

    def described(key, schema):
        key = key if key in meanings else key.removeprefix("source.")
        return schema | {"description": meanings[key][1]}

    special = ("data", "starts", "space", "policies", "published")
    plain = {key: leaf for key, leaf in leaves(Sweep).items() if key not in special}
    entries = [
        {"if": {"properties": {"kind": {"const": kind}}}}
        | {"then": entry_of(reader, documented("datasets.md"))}
        for kind, reader in READERS.items()
    ]
    definitions = {key: described(key, value_of(leaf)) for key, leaf in plain.items()} | {
        "number": {"anyOf": [{"type": "number"}, EXPONENT]},
        "range": RANGE,
        "dataset": {"type": "object", "required": ["kind"], "allOf": entries}
        | {"properties": {"kind": {"enum": list(READERS)}}},
    }
    listed = {key: {"type": "array", "items": ref(key)} for key in run}
    space = section({key: {"anyOf": [listed[key], ref("range"), NULL]} for key in run})
    by_split = {key: {"type": "object", "additionalProperties": ref(key)} for key in run}
    policy = section({key: {"anyOf": [ref(key), by_split[key]]} for key in run})
    whole = {
        "extends": {"type": "string"},
        "data": {"anyOf": [{"type": "array", "items": ref("dataset")}, ref("dataset")]},
        "starts": starts_of(run),
        "space": with_arguments(space),
        "policies": {"type": ["object", "null"], "additionalProperties": with_arguments(policy)},
        "published": {"type": "array", "items": Published.model_json_schema()},
    }
    settings = {key: ref(key) for key in plain} | {k: described(k, s) for k, s in whole.items()}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "An augtune sweep"}
    return head | with_arguments(section(settings)) | {"$defs": definitions}


def as_text(schema):
    """A line for each setting, so that a change reads as one."""

    def lines(members):
        return ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in members.items())

    large = {key: f"{{\n{lines(schema[key])}\n}}" for key in ("properties", "$defs")}
    parts = (f"{json.dumps(k)}: {large.get(k) or json.dumps(v)}" for k, v in schema.items())
    return "{\n" + ",\n".join(parts) + "\n}\n"


if __name__ == "__main__":
    SCHEMA.write_text(as_text(sweep_schema()))
