import subprocess
import sys
from pathlib import Path

import pytest

from pipelines.errors import InputError
from search.runtime import bundle as bundles
from search.runtime.bundle import bundle


@pytest.fixture
def project(tmp_path):
    names = ["mine.py", "search.py", ".env", "data/a.png", "nets/__init__.py", "nets/.token"]
    for name in [*names, "nets/sizes.json", "pipelines/__init__.py"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("THEIRS = 1")
    return tmp_path


def test_ships_our_packages_and_the_users_modules_and_nothing_else(project):
    with bundle([project]) as folder:
        top = {path.name for path in folder.iterdir() if path.suffix != ".dist-info"}
        assert top == {"search", "pipelines", "mine.py", "nets"}
        assert {path.name for path in (folder / "nets").iterdir()} == {"__init__.py", "sizes.json"}
        # With no installed package in sight.
        code = "import importlib.metadata as m, pipelines.errors; print(m.version('augtune'))"
        subprocess.run([sys.executable, "-SE", "-c", code], cwd=folder, check=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [("search.py", "Rename it"), ("data", "not a Python file"), ("gone.py", "not a Python file")],
)
def test_code_that_cannot_be_shipped_is_named(project, name, message):
    with pytest.raises(InputError, match=f"{name} .*{message}"), bundle([project / name]):
        pass


def test_too_much_code_is_named(project):
    with (project / "nets/weights.pt").open("wb") as file:
        file.truncate(bundles.MAX_BYTES)
    with (
        pytest.raises(InputError, match=r"weights\.pt, the code is over"),
        bundle([project / "nets"]),
    ):
        pass


def test_ships_the_modules_that_a_factory_imports(project):
    (project / "nets/wide.py").write_text("import mine\ndef net(classes): ...")
    (project / "unused.py").touch()
    program = (
        "from search.runtime.bundle import bundle\n"
        "with bundle([], ['nets.wide:net']) as folder: print(*folder.glob('*'), sep='\\n')"
    )
    listed = subprocess.check_output([sys.executable, "-Pc", program], cwd=project, text=True)
    shipped = {Path(line).name for line in listed.splitlines() if "dist-info" not in line}
    assert shipped == {"search", "pipelines", "mine.py", "nets"}
