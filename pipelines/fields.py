"""Base classes and field types for settings, and access to settings by dotted name."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter

from pipelines.storage import Location, is_remote

Value = bool | int | float | str | None
Flat = dict[str, Value]
# Settings by dotted name, where a mapping gives a value for each split that it names.
BySplit = dict[str, Value | dict[str, Value]]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=()
    )


class Rules:
    """How a group of settings depends on the others. A field of `RunSettings` is annotated with it.

    Each method takes `flat`: all of a run's settings, by dotted name.
    """

    # The names of its settings. One that ends in a dot stands for a whole section.
    names: ClassVar[tuple[str, ...]]
    # Its settings that turn other settings on and off. Each is listed before those it controls.
    switches: ClassVar[tuple[str, ...]] = ()

    def owns(self, key: str) -> bool:
        return key in self.names or key[: key.find(".") + 1] in self.names

    def has_effect(self, key: str, flat: Mapping[str, Any]) -> bool:
        """Whether its setting `key` affects the run. The answer may depend only on switches."""
        return True

    def defaults(self, flat: Mapping[str, Any]) -> Flat:
        """Defaults that depend on other settings. They replace values that are null."""
        return {}

    def conflict(self, flat: Mapping[str, Any]) -> str | None:
        """An error message if individually valid settings are incompatible, or else None."""
        return None


class Text(str):
    """A string read from a file, with the folder that relative paths in it are resolved against."""

    folder: Path
    quoted: bool = False


def _infer_type(value: object) -> object:
    """For an untyped setting, converts unquoted text to a number or a boolean if it reads as one."""
    if not isinstance(value, Text) or value.quoted:
        return value
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", value):
        return int(value)
    if re.fullmatch(r"-?([0-9]*\.[0-9]+|[0-9]+\.?(?=[eE]))([eE][-+]?[0-9]+)?", value):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), str(value))


Argument = Annotated[Value, BeforeValidator(_infer_type)]
Arguments = dict[str, Argument]


class LeafValidators(dict[str, TypeAdapter[Any]]):
    """Validators by dotted name. Any identifier under an `Arguments` section has a validator."""

    def __missing__(self, key: str) -> TypeAdapter[Any]:
        if key not in self:
            raise KeyError(key)
        return _ARGUMENT

    def __contains__(self, key: object) -> bool:
        section, _, name = str(key).partition(".")
        return super().__contains__(key) or (section in ARGUMENT_SECTIONS and name.isidentifier())


ARGUMENT_SECTIONS = ("model_args", "transform_args")
_ARGUMENT: TypeAdapter[Any] = TypeAdapter(Argument, config=Settings.model_config)


def _absolute(value: object) -> object:
    if not isinstance(value, str | Path | Location):
        return value
    if not str(value).strip():
        raise ValueError("a path must not be empty")
    if is_remote(str(value)):
        return Location(value).uri
    path = Path(PureWindowsPath(value).as_posix() if "\\" in str(value) else value).expanduser()
    return str(((value.folder if isinstance(value, Text) else Path.cwd()) / path).resolve())


PathSetting = Annotated[str, BeforeValidator(_absolute)]


def _each_absolute(value: object) -> object:
    is_list = isinstance(value, list | tuple)
    paths = [_absolute(path) for path in (value if isinstance(value, list | tuple) else [value])]
    if not paths or not all(isinstance(path, str) for path in paths):
        raise ValueError("should be a path, or a list of one or more paths")
    return paths if is_list else paths[0]


PathsSetting = Annotated[str | list[str], BeforeValidator(_each_absolute)]


@cache
def leaves(model: type[BaseModel]) -> LeafValidators:
    """A validator for each setting of `model`, by dotted name."""
    found = LeafValidators()
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            found |= {f"{name}.{key}": leaf for key, leaf in leaves(field.annotation).items()}
        elif name not in ARGUMENT_SECTIONS:
            found[name] = TypeAdapter(field.rebuild_annotation(), config=Settings.model_config)
    return found


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": leaf for key, leaf in flatten(value).items()}
        else:
            flat[name] = value
    return flat


def section_of(name: str, flat: Mapping[str, Any]) -> dict[str, Any]:
    """The settings under `name`, without that prefix."""
    prefix = f"{name}."
    return {key[len(prefix) :]: value for key, value in flat.items() if key.startswith(prefix)}


def on_split(settings: BySplit, split: str | None) -> Flat:
    flat: Flat = {}
    for key, value in settings.items():
        if not isinstance(value, dict):
            flat[key] = value
        elif split is not None and split in value:
            flat[key] = value[split]
    return flat


def splits_named(settings: BySplit) -> set[str]:
    return {split for value in settings.values() if isinstance(value, dict) for split in value}


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *parents, name = key.split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[name] = value
    return nested
