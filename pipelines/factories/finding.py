"""Converts between factories and their ``module:factory`` names, and calls them."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pipelines.errors import InputError
from pipelines.factories.hashing import hash_of
from pipelines.fields import Text

Factory = Callable[..., Any]

# Factories that were passed as objects, or received from another process.
_registered: dict[str, Factory] = {}
# The code keys of received factories. A pickle lacks the source needed to compute them.
_received_keys: dict[str, str] = {}
# The folder of the sweep file that gave each name.
_folders: dict[str, Path] = {}


def is_factory(name: str) -> bool:
    module, _, attribute = name.partition(":")
    return bool(attribute) and all(part.isidentifier() for part in module.split("."))


def named(value: object) -> object:
    """Validator that replaces a callable with its name, and registers it.

    For a name read from a sweep file, it records the file's folder as a place to import from.
    Lambdas, partials and the like can share a name, so their names end in ``@`` and a hash.
    """
    if isinstance(value, Text):
        _folders[value] = value.folder
    if not callable(value):
        return value
    if hasattr(value, "forward") and not isinstance(value, type):
        raise ValueError(
            "should be a class or a function that makes the module, not a module instance"
        )
    inner = getattr(value, "func", value)
    name = f"{inner.__module__}:{getattr(inner, '__qualname__', type(inner).__name__)}"
    has_state = not hasattr(inner, "__qualname__") or (
        inspect.ismethod(inner) and not inspect.isclass(inner.__self__)
    )
    if inner is not value or "<" in name or has_state:
        name += f"@{hash_of(value)[:6]}"
    register(name, value)
    return name


def register(name: str, value: Factory, key: str | None = None) -> None:
    """Registers `value` under `name`. Pass its code key as `key` if another process computed it."""
    _registered[name] = value
    if key:
        _received_keys[name] = key
    else:
        _received_keys.pop(name, None)


def factory(name: str) -> Factory:
    if name in _registered:
        return _registered[name]
    folders = [str(_folders.get(name, Path.cwd())), str(Path.cwd())]
    sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # The user's module may raise anything.
        raise InputError(
            f"Could not import {name}: {error!r}. Put its module beside the sweep file."
        ) from None


def code_key(name: str) -> str:
    """A hash that changes whenever the user's code behind the factory `name` changes."""
    return _received_keys.get(name) or hash_of(factory(name))


def build_module(name: str, *positional: object, arguments: Mapping[str, object]) -> Any:
    """Calls the factory `name`, and checks that it returns a torch module."""
    from torch import nn

    make = factory(name)
    try:
        inspect.signature(make).bind(*positional, **arguments)
    except TypeError as error:
        given = ", ".join([*["classes"] * len(positional), *(f"{key}=..." for key in arguments)])
        raise InputError(f"{name} cannot be called as ({given}): {error}.") from None
    if not isinstance(module := make(*positional, **arguments), nn.Module):
        raise InputError(f"{name} should return a torch.nn.Module, got {type(module).__name__}.")
    return module
