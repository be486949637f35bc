"""Hashes the user's code behind a factory, with the same result on every version of Python.

The hash covers the functions, classes and values reachable from the factory, as they are in memory.
It also covers the whole source of the user's modules that define them, and of the user's modules
that those import. The script that calls `tune` is not hashed whole, because it also holds the
search budget. For the same reason, a plain setting such as ``args.trials`` or ``TRIALS = 50``
counts only if the covered code refers to it by name.
"""

import argparse
import ast
import copyreg
import dataclasses
import enum
import functools
import hashlib
import inspect
import io
import logging
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

from pipelines.factories import syntax
from pipelines.factories.user_modules import is_library, modules_under, user_file_of
from pipelines.keys import key_of

_PLAIN_BASES = (object, argparse.Namespace, argparse.Namespace.__base__, SimpleNamespace)
# Types whose state is not hashed: it varies between launches or machines for the same code.
_VOLATILE_TYPES = ("Random", "RandomState", "Generator", "device", "_Environ")
_HEAP_TYPE = 1 << 9


def hash_of(value: object) -> str:
    hasher = _CodeHasher()
    hasher.add(value)
    hasher.add_named_attributes()
    return key_of(hasher.parts, hasher.sources())


class _CodeHasher:
    def __init__(self) -> None:
        self.parts: list[object] = []
        # Visited objects and their numbers, by id. Holding each object stops its id being reused.
        self.seen: dict[int, tuple[int, object]] = {}
        self.modules: dict[str, ast.Module | bytes | None] = {}
        self.names_in_functions: set[str] = set()
        self.names_in_modules: set[str] = set()
        self.computes_names = False
        # Attributes to hash only if some code refers to them, and whether they belong to a module.
        self.deferred: list[tuple[dict[str, Any], bool]] = []
        self.folders: set[str] = set()

    def add(self, value: Any) -> None:
        if isinstance(value, enum.Enum):
            self._add_all("enum", (type(value).__qualname__, value.name, value.value))
            if not _is_library_class(type(value)):
                self.add(type(value))
        elif isinstance(value, str | PurePath):
            self.parts.append(ascii(self._portable(str(value))))
        elif isinstance(value, bool | int | float | complex | bytes | range | slice | None):
            self.parts.append(ascii(value))
        elif type(value) is tuple:
            self._add_all("tuple", value)
        elif isinstance(value, set | frozenset):
            self._add_all("set", sorted(value, key=lambda v: getattr(v, "__qualname__", ascii(v))))
        elif id(value) in self.seen:
            self.parts.append(["again", self.seen[id(value)][0]])
        else:
            self.seen[id(value)] = len(self.seen), value
            if isinstance(value, FunctionType):
                self._add_function(value)
            elif inspect.isclass(value):
                self._add_class(value)
            elif inspect.ismodule(value):
                self.parts.append(["module", value.__name__])
                if not is_library(vars(value)):
                    self._add_module(vars(value))
                    self.deferred.append((_without_dunders(vars(value)), True))
            else:
                self._add_instance(value)

    def add_named_attributes(self) -> None:
        """Hashes the deferred attributes that the code refers to.

        An attribute may be a function that refers to further ones, so this repeats until nothing is
        added.
        """
        count = None
        while count != len(self.parts):
            count = len(self.parts)
            for at, (attributes, of_module) in enumerate(self.deferred):
                for name in sorted(attributes):
                    if name in self.names_in_functions if of_module else self._may_read(name):
                        self._add_all("attribute", (at, name, attributes.pop(name)))

    def sources(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for name, tree in self.modules.items():
            if isinstance(tree, bytes):
                found[name] = hashlib.sha256(tree).hexdigest()
            elif tree:
                constants = ((node, syntax.constant_name(node)) for node in tree.body)
                used = [node for node, own in constants if not own or self._may_read(own)]
                found[name] = syntax.canonical(used)
        return found

    def _may_read(self, name: str) -> bool:
        named = name in self.names_in_functions or name in self.names_in_modules
        return named or self.computes_names

    def _portable(self, text: str) -> str:
        """Makes a path under the code's folder relative, since it moves with a submitted job."""
        for folder in sorted(self.folders, key=len, reverse=True):
            if text == folder or text.startswith(folder + os.sep):
                return "." + text.removeprefix(folder)
        return text

    def _add_all(self, label: str, values: Iterable[object]) -> None:
        values = list(values)
        self.parts.append([label, len(values)])
        for value in values:
            self.add(value)

    def _add_by_name(self, label: str, values: Mapping[str, object]) -> None:
        self._add_all(label, [(name, values[name]) for name in sorted(values)])

    def _add_function(self, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        if is_library(namespace):
            self.parts.append(_library_name(function))
            if wrapped := getattr(function, "__wrapped__", None):  # As by torch.no_grad().
                self.add(wrapped)
            return
        self._add_module(namespace)
        read = syntax.globals_read_by(code)
        if definition := syntax.definition_of(function):
            self.parts.append(syntax.canonical(definition))
            names = set(syntax.names_read_in(definition))
            imports = set(syntax.imports_in(definition, namespace.get("__package__") or ""))
            torchs = {name for name in read if _is_torch_module(namespace.get(name))}
            self.computes_names |= syntax.computes_names(definition, torchs)
        else:
            self.parts.append(syntax.bytecode_of(code))
            codes = list(syntax.nested_code(code))
            names = {n for c in codes for n in (*c.co_names, *c.co_consts) if isinstance(n, str)}
            imports = {name for inner in codes for name in inner.co_names}
            self.computes_names |= bool(
                read & syntax.REFLECTING_BUILTINS or names & syntax.REFLECTING_NAMES
            )
        self.names_in_functions |= names
        self._follow(imports, namespace.get("__file__"), namespace.get("__package__") or "")
        if read & {"globals", "eval"} or {"sys", "modules"} <= names:
            read |= names | {name for name, v in namespace.items() if _is_network_code(v)}
        variables = _without_dunders({name: namespace[name] for name in read if name in namespace})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                variables |= _without_dunders({name: cell.cell_contents})
        self._add_by_name("variables", variables)
        self._add_all("defaults", (function.__defaults__, function.__kwdefaults__))
        self._add_by_name("attributes", _without_dunders(vars(function)))

    def _add_class(self, cls: type) -> None:
        if _is_library_class(cls):
            self.parts.append(_library_name(cls))
            return
        self.parts.append(["class", cls.__name__])
        if module := sys.modules.get(cls.__module__):
            self._add_module(vars(module))
        self._add_all("bases", (*cls.__bases__, type(cls)))
        members = {name: v for name, v in vars(cls).items() if _is_user_written(cls, name, v)}
        if issubclass(cls, enum.Enum):
            members |= {name: member.value for name, member in cls.__members__.items()}
        if issubclass(cls, tuple):
            members |= {key: getattr(cls, key, None) for key in ("_fields", "_field_defaults")}
        if dataclasses.is_dataclass(cls):
            fields = dataclasses.fields(cls)
            members["__match_args__"] = tuple(f.name for f in fields)
            for field in fields:
                if field.default_factory is not dataclasses.MISSING:
                    members[field.name] = field.default_factory
                elif field.default is not dataclasses.MISSING:
                    members[field.name] = field.default
        if _is_plain(cls):
            data = [name for name, v in members.items() if isinstance(v, int | float | str | list)]
            self.deferred.append(({name: members.pop(name) for name in data}, False))
        self._add_by_name("members", members)

    def _add_instance(self, value: Any) -> None:
        cls = type(value)
        self.add(cls)
        is_volatile = isinstance(value, logging.Logger | io.IOBase) or any(
            base.__name__ in _VOLATILE_TYPES and _is_library_class(base) for base in cls.__mro__
        )
        if is_volatile:
            return
        if isinstance(value, functools.partial | functools.partialmethod):
            self._add_all("partial", (value.func, value.args))
            self._add_by_name("keywords", value.keywords)
        elif inspect.ismethod(value):
            self._add_all("method", (value.__func__, value.__self__))
        elif isinstance(value, property):
            self._add_all("property", (value.fget, value.fset, value.fdel))
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        elif (wrapped := _own_attributes(value).get("__wrapped__")) and _is_library_class(cls):
            self.add(wrapped)
        elif isinstance(value, staticmethod | classmethod):
            self.add(value.__func__)
        elif inspect.isroutine(value) and _is_library_class(cls):
            self.parts.append(getattr(value, "__name__", None))
        elif hasattr(cls, "__array__") and hasattr(cls, "tolist"):
            self._add_array(value)
        elif _is_plain(cls):
            self.deferred.append((_own_attributes(value), False))
        else:
            self._add_state(value)

    def _add_array(self, array: Any) -> None:
        if hasattr(array, "detach"):
            array = array.detach().cpu().to_dense()
            array = (array.float() if array.is_floating_point() else array).numpy()
        array = array.__array__()
        if array.dtype.hasobject:
            self.add(array.tolist())
        else:
            self.parts.append([array.shape, hashlib.sha256(array.tobytes()).hexdigest()])

    def _add_state(self, value: Any) -> None:
        if isinstance(value, Mapping):
            self._add_all("items", value.items())
        elif isinstance(value, list | tuple):
            self._add_all("items", value)
        elif not _own_attributes(value):  # A compiled type exposes its state only to pickle.
            try:
                reduce = copyreg.dispatch_table.get(type(value))
                state = reduce(value) if reduce else value.__reduce_ex__(4)
            except Exception:  # Unpicklable types raise various exceptions.
                return
            parts = [state] if isinstance(state, str) else [*state[1:3], *map(_listed, state[3:])]
            self._add_all("state", parts)
        # A library's next release may add attributes that start empty, as torch does for hooks.
        attributes = _without_dunders(_own_attributes(value)).items()
        self._add_by_name("attributes", {k: v for k, v in attributes if not _is_empty(v)})

    def _add_module(self, namespace: Mapping[str, Any]) -> None:
        if isinstance(file := namespace.get("__file__"), str):
            self.folders.add(str(Path(file).parent))
        self._follow([str(namespace.get("__name__"))], file, "")

    def _follow(self, imports: Iterable[str], importer: str | None, package: str) -> None:
        """Adds these modules, their parent packages, and everything that they import."""
        names = set(imports)
        if syntax.ANY_MODULE in names:
            names |= set(modules_under(Path(importer).parent if importer else Path.cwd(), package))
        for parts in (name.split(".") for name in names):
            for depth in range(1, len(parts) + 1):
                if (name := ".".join(parts[:depth])) not in self.modules:
                    self._read_module(name)

    def _read_module(self, name: str) -> None:
        self.modules[name] = None
        if not (file := user_file_of(name)):
            return
        source = file.read_bytes()
        try:
            tree = syntax.parse_module(source)
        except (SyntaxError, ValueError):  # Such as a compiled extension.
            self.modules[name] = source
            return
        package = name if file.stem == "__init__" else name.rpartition(".")[0]
        imports, names = set(syntax.imports_in(tree, package)), set(syntax.names_read_in(tree))
        if not ("search" in imports and "tune" in names):
            self.modules[name] = tree
            self.names_in_modules |= names
            self.computes_names |= syntax.computes_names(tree, syntax.torch_aliases(tree))
            self._follow(imports, str(file), package)


def _is_library_class(cls: type) -> bool:
    if cls.__module__ == "builtins":  # A class defined by exec() also reports this module.
        return not cls.__flags__ & _HEAP_TYPE
    module = sys.modules.get(cls.__module__) or sys.modules.get(cls.__module__.partition(".")[0])
    return module is not None and is_library(vars(module))


def _is_torch_module(value: object) -> bool:
    return inspect.ismodule(value) and value.__name__.partition(".")[0] in syntax.TORCH_PACKAGES


def _library_name(value: Any) -> list[str]:
    """The package and name only, because a library may move things between its submodules."""
    return [str(value.__module__).partition(".")[0].lstrip("_"), value.__qualname__]


def _is_plain(cls: type) -> bool:
    """Whether the class inherits no library code that could read its attributes."""
    own = (base in _PLAIN_BASES or not _is_library_class(base) for base in cls.__mro__)
    return cls is not object and all(own)


def _is_user_written(cls: type, name: str, member: object) -> bool:
    """Whether the user wrote this class member. Generated ones differ between Python versions."""
    inner = member.__func__ if isinstance(member, classmethod) else member
    inner = inspect.unwrap(inner) if isinstance(inner, FunctionType) else inner
    inner = inner.__func__ if isinstance(inner, staticmethod) else inner
    if isinstance(inner, FunctionType) and not is_library(inner.__globals__):
        is_generated = inner.__code__.co_qualname.startswith("__create_fn__") or (
            str(inner.__globals__.get("__name__")).startswith("namedtuple_")
        )
        return not is_generated and not name.startswith("__annotate")
    if name.startswith("__") or name == "_abc_impl" or isinstance(member, MemberDescriptorType):
        return False
    return not issubclass(cls, enum.Enum | tuple) or isinstance(member, property)


def _is_network_code(value: object) -> bool:
    """Whether it is a function or class of the user's, other than the one that starts the sweep."""
    if isinstance(value, FunctionType):
        return not is_library(value.__globals__) and "tune" not in value.__code__.co_names
    return inspect.isclass(value) and not _is_library_class(value)


def _own_attributes(value: object) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            slots = (k for k, v in vars(base).items() if isinstance(v, MemberDescriptorType))
            found |= {name: getattr(value, name, None) for name in slots}
    return found


def _without_dunders(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in values.items() if not (k.startswith("__") and k.endswith("__"))}


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, dict | set | list) and not value)


def _listed(items: Any) -> list[object] | None:
    return list(items) if isinstance(items, Iterable) else None
