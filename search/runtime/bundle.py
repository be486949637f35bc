"""The code that goes to a cluster: our two packages, and the user's own modules."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from pipelines.errors import InputError
from pipelines.factories import own_code

OUR_PACKAGES = ("search", "pipelines")
MAX_BYTES = 100 * 2**20  # Ray's limit
# A submitted job finds its sweep in this file, and marks in its log where the verdict begins.
JOB_FILE, VERDICT_MARKER = "augtune-job.json", "--- verdict ---"
_IGNORED = shutil.ignore_patterns(".*", "__pycache__")

Code = Sequence[str | Path]


def modules_in(code: Code) -> dict[str, Path]:
    """Each path is a module, a package, or a folder whose modules and packages are all taken."""
    found: dict[str, Path] = {}
    for given in code:
        path = Path(given).expanduser().resolve()
        if _is_importable(path):
            if path.stem in OUR_PACKAGES:
                raise InputError(f"--code {given} has the name of a part of augtune. Rename it.")
            modules = [path]
        else:
            inside = sorted(path.iterdir()) if path.is_dir() else []
            modules = [
                each for each in inside if _is_importable(each) and each.stem not in OUR_PACKAGES
            ]
        if not modules:
            raise InputError(
                f"--code {given} is not a Python file, a package or a folder of those."
            )
        for module in modules:
            if found.setdefault(module.stem, module) != module:
                raise InputError(f"--code gives both {found[module.stem]} and {module}. Keep one.")
    return found


def make_importable(code: Code) -> None:
    """Appends the code's folders to `sys.path`, at the end so that they shadow no other module."""
    folders = {str(module.parent) for module in modules_in(code).values()}
    sys.path.extend(sorted(folders - set(sys.path)))


@contextmanager
def bundle(code: Code, factories: Iterable[str] = ()) -> Iterator[Path]:
    """A folder for Ray's `working_dir`. A node then needs augtune's dependencies, but not augtune."""
    ours = [Path(__file__).parents[2] / name for name in OUR_PACKAGES]
    modules = [*ours, *(modules_in(code) | own_code(factories)).values()]
    size = 0

    def copy(source: str | Path, target: str | Path) -> None:
        nonlocal size
        if (size := size + Path(source).stat().st_size) > MAX_BYTES:
            raise InputError(
                f"With {source}, the code is over the {MAX_BYTES // 2**20} MiB that Ray ships. "
                "Keep data and weights outside your packages."
            )
        shutil.copyfile(source, target)

    with tempfile.TemporaryDirectory(prefix="augtune-") as name:
        folder = Path(name)
        for module in modules:
            if module.is_dir():
                shutil.copytree(module, folder / module.name, ignore=_IGNORED, copy_function=copy)
            else:
                copy(module, folder / module.name)
        # The record notes the version that ran, which is this one, whatever a node has installed.
        about = folder / f"augtune-{version('augtune')}.dist-info"
        about.mkdir()
        (about / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: augtune\nVersion: {version('augtune')}\n"
        )
        yield folder


def _is_importable(path: Path) -> bool:
    is_module = path.suffix == ".py" and path.is_file()
    return path.stem.isidentifier() and (is_module or (path / "__init__.py").is_file())
