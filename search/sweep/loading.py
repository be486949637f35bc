"""Loads a sweep from a preset, a YAML file or a dict, and applies `--set` to it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipelines.errors import InputError, did_you_mean
from pipelines.fields import Text, leaves
from pipelines.settings import RunSettings
from search.sweep.settings import Sweep
from search.sweep.validation import validated
from search.sweep.yaml_text import MAX_BYTES, parse_yaml

PRESETS = Path(__file__).parents[1] / "presets"
SCHEMA = Path(__file__).parents[1] / "sweep.schema.json"
# Unvalidated settings by dotted name. `data`, `published` and each entry of `space` are not
# flattened.
Draft = dict[str, Any]


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.yaml"))


def load_sweep(
    source: str | Path | Mapping[str, Any], assignments: Sequence[str] | Mapping[str, Any] = ()
) -> Sweep:
    """Relative paths start from the file that gives them, or for `assignments` from the cwd."""
    name = "the sweep" if isinstance(source, Mapping) else str(source)
    if isinstance(source, Mapping):
        draft = _draft_of(source, name, Path.cwd(), ())
    else:
        draft = _read(str(source), Path.cwd(), ())
    changes = assignments.items() if isinstance(assignments, Mapping) else map(_parsed, assignments)
    for key, value in changes:
        _assign(draft, key, value)
    return validated(draft, name)


def _read(source: str, folder: Path, above: tuple[Path, ...]) -> Draft:
    file = (folder / Path(source).expanduser()).resolve()
    if not file.is_file() and source in preset_names():
        file = PRESETS / f"{source}.yaml"
    if not file.is_file():
        hint = did_you_mean(source, preset_names()) or f" The presets: {', '.join(preset_names())}."
        raise InputError(f"There is no sweep file or preset {source}.{hint}")
    if file in above:
        raise InputError(f"{source} extends itself.")
    with file.open("rb") as stream:
        content = parse_yaml(stream.read(MAX_BYTES + 1), source, file.parent)
    if not isinstance(content, dict):
        raise InputError(f"{source} should hold settings as `key: value`, starting with data.")
    return _draft_of(content, source, file.parent, (*above, file))


def _draft_of(
    content: Mapping[str, Any], name: str, folder: Path, above: tuple[Path, ...]
) -> Draft:
    own = {key: value for key, value in content.items() if key != "extends"}
    draft = _read(str(content["extends"]), folder, above) if content.get("extends") else {}
    _merge(draft, _dotted(own, "", name))
    return draft


def _dotted(content: Mapping[str, Any], prefix: str, name: str) -> Draft:
    draft: Draft = {}
    for part, value in content.items():
        key = f"{prefix}{part}"
        found = {key: value}
        if key == "data" and isinstance(value, Mapping | list):
            entries = value if isinstance(value, list) else [value]
            found = {
                key: [dict(entry) if isinstance(entry, Mapping) else entry for entry in entries]
            }
        elif isinstance(value, Mapping) and value and not _is_single_value(key, value):
            found = _dotted(value, f"{key}.", name)
        if twice := found.keys() & draft.keys():
            raise InputError(f"{name}: {min(twice)} is given twice. Keep one.")
        draft |= found
    return draft


def _is_single_value(key: str, value: Mapping[str, Any]) -> bool:
    if key.startswith("space."):
        return key[len("space.") :] in leaves(RunSettings) or bool({"low", "high"} & value.keys())
    return key in leaves(Sweep) and key not in ("space", "policies")


def _merge(draft: Draft, changes: Draft) -> None:
    """Null or `{}` in place of a section empties it, and null takes a setting out of the space."""
    for key, value in changes.items():
        if value is None or value == {}:
            for inner in [inner for inner in draft if inner.startswith(f"{key}.")]:
                del draft[inner]
        draft[key] = value


def _parsed(assignment: str) -> tuple[str, object]:
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, such as search.trials=50; got {assignment!r}.")
    # A plain value is taken as typed, so that a path may hold ": " or " #".
    structured = text[:1] in "[{'\"" or text == "null"
    if structured:
        return key, parse_yaml(text, f"--set {key}", Path.cwd())
    plain = Text(text)  # as in a file, so that a factory's argument may be a number
    plain.folder = Path.cwd()
    return key, plain


def _assign(draft: Draft, key: str, value: object) -> None:
    parent, _, end = key.rpartition(".")
    if key.startswith("data."):
        entry, inner = _entry_for(draft.get("data"), key)
        entry[inner] = value
    elif parent.startswith("space.") and isinstance(draft.get(parent), dict):
        draft[parent] = draft[parent] | {end: value}
    else:
        changes = _dotted({key: value}, "", "--set")
        # Fixing a setting on the command line takes it out of the space.
        _merge(draft, changes | {f"space.{k}": None for k in changes if f"space.{k}" in draft})


def _entry_for(entries: object, key: str) -> tuple[dict[str, Any], str]:
    """`data.0.path`, `data.NAME.path`, or `data.path` where there is one dataset."""
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"--set {key}: the sweep has no list of datasets under data.")
    _, which, *rest = key.split(".")
    names = [entry.get("name") or entry.get("kind") for entry in entries]
    matches = [e for at, e in enumerate(entries) if which in (str(at), names[at]) and rest]
    if len(matches) == 1:
        return matches[0], ".".join(rest)
    if len(entries) == 1 and not which.isdigit():
        return entries[0], ".".join([which, *rest])
    choices = ", ".join(f"data.{at} ({name})" for at, name in enumerate(names))
    raise InputError(f"--set {key}: say which dataset, by number or name: {choices}.")
