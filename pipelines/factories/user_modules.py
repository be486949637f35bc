"""Distinguishes the user's modules from libraries, and finds their files without importing."""

import inspect
import pkgutil
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

OUR_PACKAGES = ("search", "pipelines")


def is_user_module(module: object) -> bool:
    """Whether `module` was imported from a file of the user's. The main script is not one."""
    if not inspect.ismodule(module) or not isinstance(file := vars(module).get("__file__"), str):
        return False
    imported = sys.modules.get(module.__name__) is module and Path(file).is_absolute()
    return imported and module.__name__ != "__main__" and not is_library(vars(module))


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether a module with these globals is Python's, an installed package's or augtune's."""
    name, file = str(namespace.get("__name__")), namespace.get("__file__")
    if name == "__main__":
        return False
    if name.partition(".")[0] in OUR_PACKAGES:
        return True
    if isinstance(file, str) and Path(file).is_absolute():
        return _is_installed(file)
    if (top := name.partition(".")[0]) != name and top in sys.modules:
        return is_library(vars(sys.modules[top]))  # Such as the parts of a compiled extension.
    if folders := list(namespace.get("__path__", ())):
        return all(map(_is_installed, folders))
    return name in sys.stdlib_module_names


def user_file_of(name: str) -> Path | None:
    """The file that importing `name` would run, if it is the user's."""
    top = name.partition(".")[0]
    if top in (*OUR_PACKAGES, "__main__") or not top.isidentifier():
        return None
    file = getattr(sys.modules[name], "__file__", None) if name in sys.modules else _find(name)
    is_own = isinstance(file, str) and Path(file).is_file() and not _is_installed(file)
    return Path(str(file)) if is_own else None


def modules_under(folder: Path, package: str) -> Iterator[str]:
    """The names of all the modules in `folder`, which is `package`, or "" for none."""
    for module in pkgutil.iter_modules([str(folder)], f"{package}." if package else ""):
        yield module.name
        if module.ispkg:
            yield from modules_under(folder / module.name.rpartition(".")[2], module.name)


def _find(name: str) -> str | None:
    """A module's file. Calling `find_spec` on a submodule would import its parent packages."""
    top, *inner = name.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec and inner:
        folders = [str(Path(root, *inner[:-1])) for root in spec.submodule_search_locations or ()]
        spec = PathFinder.find_spec(inner[-1], folders)
    return spec.origin if spec and spec.has_location else None


def _is_installed(file: str) -> bool:
    return file.startswith(_library_folders()) or "site-packages" in file


@cache
def _library_folders() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
