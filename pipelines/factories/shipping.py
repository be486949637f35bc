"""Sends factories to processes that could not import the user's modules."""

import pickle
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import cloudpickle

from pipelines.errors import InputError
from pipelines.factories.finding import code_key, factory, register
from pipelines.factories.user_modules import is_user_module


def packed(names: Iterable[str]) -> bytes:
    """The factories and their code keys, pickled with whatever they use of the user's modules."""
    factories = {name: (factory(name), code_key(name)) for name in names}
    own = _imported_user_modules() if factories else []
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(factories)
    except Exception as error:
        raise InputError(f"{', '.join(factories)} cannot be sent to a worker: {error}") from None
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def unpack(code: bytes) -> None:
    for name, (value, key) in pickle.loads(code).items():
        register(name, value, key)


def own_code(names: Iterable[str]) -> dict[str, Path]:
    """The paths of the user's top-level modules and packages that these factories import, by name."""
    found = {}
    for module in _imported_user_modules() if [factory(name) for name in names] else ():
        file, (top, *inner) = Path(str(module.__file__)), module.__name__.split(".")
        depth = len(inner) + (file.stem == "__init__")
        found[top] = file.parents[depth - 1] if depth else file
    return found


def _imported_user_modules() -> list[ModuleType]:
    return list(dict.fromkeys(filter(is_user_module, list(sys.modules.values()))))
