"""Which edits to a user's code change its key, and which do not."""

import ast
import importlib
import linecache
import pickle
import sys
import types
from functools import partial

import pytest

from pipelines.factories import code_key, named, packed
from pipelines.factories.hashing import hash_of

PROGRAM = '''
import argparse, dataclasses, enum, functools, logging, os, random, re, typing
import numpy as np
import torch
from torch import nn

TRIALS = 3
SLOPE = 0.1
KINDS = {"relu", "tanh", "gelu"}
HERE = os.path.dirname(globals().get("__file__", ""))
LOG, DRAWS = logging.getLogger("mine"), random.Random()
KERNEL, TABLE, PATTERN = torch.tensor([1.0, 2.0]), np.array([5, 6]), re.compile("conv")
ACTIVATION = nn.LeakyReLU(0.25)
args = argparse.Namespace(groups=11, trials=12)

class Mode(enum.Enum):
    FAST = "fast"

class Size(typing.NamedTuple):
    side: int = 13

@dataclasses.dataclass(slots=True)
class Config:
    drop: float = 0.3
    blocks: list = dataclasses.field(default_factory=lambda: [14])

class Settings:
    DEPTH = 15
    SEEDS = 16

@functools.cache
def cached():
    return 17

class Net(nn.Module):
    """A network."""
    WIDTH = 8

    class Inner:
        GAIN = 18

    def __init__(self, options):
        super().__init__()  # a comment
        self.parts = options.groups, Config().drop, Config().blocks, Settings.DEPTH, Size(), Mode.FAST
        self.more = cached(), KINDS, HERE, LOG, DRAWS, KERNEL, TABLE, PATTERN, ACTIVATION

    @property
    def scale(self):
        return 19 * self.Inner.GAIN

    @staticmethod
    def helper():
        return [SLOPE * n for n in range(20)]

    @torch.no_grad()
    def forward(self, images):
        return nn.functional.relu(images) * 21, f"{images!r:>{self.WIDTH}}"

def make(bias):
    def network(classes, stride=22, *, pad=23):
        return Net(args), bias
    return network

other, inner = lambda classes: 24, lambda classes: make(25)(classes)
network = functools.partial(lambda classes, build, eps: build(classes), build=inner, eps=26)
closure = make(27)

def both(classes):
    return network(classes), closure(classes)
'''
EDITS = [
    *[(f"{n}", f"{n}1") for n in (11, 13, 14, 15, 17, 18, 19, 20, 21, 22, 23, 26, 27)],
    ("make(25)", "make(52)"),
    ("WIDTH = 8", "WIDTH = 64"),
    ("SLOPE = 0.1", "SLOPE = 0.2"),
    ('"gelu"', '"silu"'),
    ("[1.0, 2.0]", "[1.0, 3.0]"),
    ("[5, 6]", "[5, 7]"),
    ('"conv"', '"bn"'),
    ("LeakyReLU(0.25)", "LeakyReLU(0.5)"),
    ('"fast"', '"slow"'),
    ("0.3", "0.4"),
    ("functional.relu", "functional.elu"),
    ("no_grad", "enable_grad"),
]
HARMLESS = [
    ("# a comment", "# another\n\n"),
    ("A network.", "The network."),
    ("def helper():", 'def helper( ):\n        """Helps."""'),
    ("TRIALS = 3", "TRIALS = 50"),
    ('"relu", "tanh"', "'relu',   'tanh'"),
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports `nets` afresh from these files, in a folder of their own."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(sys.modules)

    def forget():
        for name in set(sys.modules) - before:
            if name.partition(".")[0] in ("nets", "blocks", "parts"):
                del sys.modules[name]

    def loaded(nets, **others):
        forget()
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        for name, text in {"nets": nets, **others}.items():
            file = folder / f"{name.replace('_in_', '/')}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module("nets")

    yield loaded
    forget()


@pytest.fixture(params=["module", "script", "notebook", "exec"])
def key(request, load, tmp_path, monkeypatch):
    def of(text):
        text = text.replace('globals().get("__file__", "")', "__file__" if has_file else '""')
        if request.param == "module":
            return hash_of(load(text).both)
        main, name = types.ModuleType("__main__"), "<string>"
        monkeypatch.setitem(sys.modules, "__main__", main)
        units = [ast.parse(text)]
        if request.param == "script":
            name = main.__file__ = load("").__file__
            (tmp_path / name).write_text(text)
        elif request.param == "notebook":  # As IPython runs a cell, and keeps its text.
            name = f"<cell-{abs(hash(text))}>"
            monkeypatch.setitem(linecache.cache, name, (0, None, text.splitlines(True), name))
            units = [ast.Module([statement], []) for statement in units[0].body]
        for unit in units:
            exec(compile(unit, name, "exec"), vars(main))
        return hash_of(main.both)

    has_file = request.param in ("module", "script")
    of.where = request.param
    return of


def test_every_edit_that_a_factory_reaches_changes_its_key(key):
    original = key(PROGRAM)
    assert all(old in PROGRAM for old, _ in EDITS)
    edits = EDITS[:-1] if key.where == "exec" else EDITS
    assert [old for old, new in edits if key(PROGRAM.replace(old, new)) == original] == []


def test_comments_layout_and_the_budget_do_not(key):
    original, harmless = key(PROGRAM), list(HARMLESS)
    if key.where != "module":
        harmless += [("trials=12", "trials=99"), ("SEEDS = 16", "SEEDS = 5"), (": 24", ": 42")]
    if key.where == "exec":  # Bytecode numbers its constants, of which a docstring is one.
        del harmless[2]
    assert all(old in PROGRAM for old, _ in harmless)
    assert [old for old, new in harmless if key(PROGRAM.replace(old, new)) != original] == []


def test_the_key_is_the_same_on_every_python(load):
    """The value was computed on Python 3.11, 3.14 and 3.15."""
    text = "from blocks import Block\ndef network(classes, width=8):\n    return Block(width)\n"
    blocks = (
        "import dataclasses\n@dataclasses.dataclass\nclass Block:\n    width: int = 4\n"
        "    def __call__(self, x):\n        return [f'{v}' for v in x if v in {1, 2}]\n"
    )
    assert hash_of(load(text, blocks=blocks).network) == "9f35250597891059"


@pytest.mark.parametrize(
    "body",
    [
        "import blocks",
        "from parts import blocks",
        "import parts.outer",
        "__import__('blocks')",
        "import importlib; importlib.import_module('blo' + classes)",
    ],
)
def test_a_module_counts_before_it_is_imported(load, body):
    def key(width):
        files = dict.fromkeys(("blocks", "parts_in_blocks"), f"def width():\n    return {width}\n")
        files |= {"parts_in___init__": "", "parts_in_outer": "from .blocks import *"}
        return hash_of(load(f"def network(classes):\n    {body}\n", **files).network)

    assert key(8) == key(8) != key(64)
    assert "blocks" not in sys.modules


def test_a_constant_counts_if_it_may_be_read_by_a_computed_name(load):
    text = "import blocks\ndef network(classes, kind):\n    return getattr(blocks, kind)\n"
    assert len({hash_of(load(text, blocks=f"WIDE = {n}").network) for n in (8, 64)}) == 2


def test_looking_up_a_torch_layer_by_name_does_not_make_the_budget_count(load):
    text = (
        "from torch import nn\nTRIALS = 3\n"
        "def network(classes, kind):\n    return getattr(nn, kind)().eval()\n"
    )
    assert hash_of(load(text).network) == hash_of(load(text.replace("3", "50")).network)


def test_a_module_that_calls_tune_may_raise_its_trials(load):
    text = (
        "from search import tune\ndef network(classes):\n    return 8\n"
        "def main():\n    tune({'model': network, 'search.trials': 3}, 'out')\n"
    )
    texts = text, text.replace("3", "50"), text.replace("8", "64")
    first, longer, wider = (hash_of(load(each).network) for each in texts)
    assert first == longer != wider


def test_a_value_that_the_program_sets_counts(load):
    nets = load("WIDTH = 8\ndef network(classes):\n    return WIDTH\n")
    before = hash_of(nets.network)
    nets.WIDTH = 64
    assert hash_of(nets.network) != before


def test_a_file_edited_after_its_import_does_not_lend_its_key_to_the_old_code(load, tmp_path):
    old, new = (f"def network(classes):\n    return {width}\n" for width in (8, 64))
    keys = {hash_of(load(new).network)}
    nets = load(old)
    (tmp_path / nets.__file__).write_text(new)
    keys.add(code_key("nets:network"))
    assert len(keys) == 2
    importlib.reload(nets)
    assert code_key("nets:network") in keys - {hash_of(load(old).network)}
    assert len(keys | {code_key("nets:network")}) == 3


def test_factories_that_share_a_name_are_told_apart(load):
    nets = load(
        "class Maker:\n    def __init__(self, width):\n        self.width = width\n"
        "    def __call__(self, classes):\n        return self.width\n"
        "def network(classes, width):\n    return width\n"
        "lambdas = [lambda classes: 8, lambda classes: 64]\n"
    )
    factories = [*nets.lambdas, *(partial(nets.network, width=w) for w in (8, 64))]
    factories += [nets.Maker(8), nets.Maker(64), nets.Maker(8).__call__, nets.Maker(64).__call__]
    names = [named(each) for each in factories]
    assert len(set(names)) == 8
    assert named(partial(nets.network, width=8)) == names[2]
    code, keys = packed(names), [hash_of(each) for each in factories]
    sent = pickle.loads(code)
    assert [sent[name][0](2) for name in names] == [8, 64] * 4
    assert [sent[name][1] for name in names] == keys
