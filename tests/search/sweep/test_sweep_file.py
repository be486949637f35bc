import time

import pytest

from pipelines.errors import InputError
from search.sweep.loading import load_sweep
from search.sweep.space import Range

CLEAN = """\
data:
  - kind: folders
    train: office/amazon
    shifted: office/webcam
model: small
train: {epochs: 20, lr: 0.001, flip: false}
space:
  prime.depth: [1, 2, 3]
  prime.alpha: {low: 1, high: 6}
search: {trials: 24}
"""


@pytest.fixture
def load(tmp_path):
    def loaded(text=CLEAN, *assignments, encoding="utf-8"):
        (tmp_path / "sweep.yaml").write_bytes(text.encode(encoding))
        return load_sweep(tmp_path / "sweep.yaml", assignments)

    return loaded


def test_paths_start_from_the_file_and_ranges_take_their_settings_type(load, tmp_path):
    sweep = load(CLEAN, "space.train.epochs={low: 1, high: 3}")
    assert sweep.data[0].train == str(tmp_path / "office/amazon")
    assert isinstance(sweep.space["prime.alpha"].low, float)
    assert isinstance(sweep.space["train.epochs"].low, int)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.001", "1e-3"),
        ("0.001", '"0.001"'),
        ("false", "no"),
        ("\n", "\r\n"),
        ("office/amazon", "office\\amazon"),
        ("data:", "\ufeffdata:"),
        ("[1, 2, 3]", "[1,2,3]"),
        ("search: {trials: 24}", "search.trials: 24"),
        ("prime.depth: [1, 2, 3]", "prime: {depth: [1, 2, 3]}"),
        ("  - kind", "    kind"),
    ],
)
def test_other_spellings_give_the_clean_result(load, old, new):
    assert load(CLEAN.replace(old, new)) == load()


def test_notepads_unicode_gives_the_clean_result(load):
    assert load(encoding="utf-16") == load()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model:", "modle:", "modle is not a setting. Did you mean model?"),
        ("epochs", "epoch", "Did you mean train.epochs?"),
        (
            "prime.depth",
            "prime.dept",
            "space.prime.dept is not a setting. Did you mean prime.depth?",
        ),
        ("model: small", "trials_per_gpu: 2", "Did you mean resources.trials_per_gpu?"),
        ("shifted:", "shifed:", "data.0.shifed is not a setting. Did you mean shifted?"),
        ("folders", "folder", "Did you mean folders?"),
        ("high: 6", "hihg: 6", "Did you mean high?"),
        ("model: small", "model: small\nmodel: resnet18", "line 6: model is given twice"),
        ("model: small", "train.epochs: 3", "train.epochs is given twice"),
        ("0.001", "0,001", "0,001 is ambiguous"),
        ("[1, 2, 3]", "[1,5, 2]", "1,5 is ambiguous"),
        ("model: small", "margin: 0,2", "decimals with a point"),
        ("0.001", "nan", "train.lr should be a finite number"),
        ("20", "0", "train.epochs should be greater than or equal to 1, got '0'"),
        ("kind: folders", "kind:\xa0folders", "no-break space"),
        ("[1, 2, 3]", "[1, 1]", "lists a value twice"),
        ("[1, 2, 3]", "2", "should be a list"),
        ("low: 1", "low: 7", "low above its high"),
        ("low: 1", "low: 0", "should be greater than 0"),
        ("  prime.depth", "\tprime.depth", "not tabs"),
        (
            "prime.depth: [1, 2, 3]",
            "zoom.min: [1, 2]\n  zoom.max: [1.5, 3]",
            r"zoom.min \(2\) is above",
        ),
        ("prime.depth: [1, 2, 3]", "image_size: {low: 32, high: 64}", "should be a list"),
        ("trials: 24", "sampler: grid", "a grid needs a step"),
        ("trials: 24", "baselines: [trivial]", "trivial is not among"),
        ("small", "resnet18.a1_in1k\nsource.kind: robust", "names published weights"),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(CLEAN.replace(old, new))


def test_files_past_the_limits_are_refused_quickly(load):
    bomb = "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)
    )
    started = time.process_time()
    for text in (bomb, "#" * 2_000_000, "a: " + "[" * 5000, "a: &a [*a]"):
        with pytest.raises(InputError, match=r"expands past|larger than|nested"):
            load(text)
    assert time.process_time() - started < 10


def test_set_reaches_everything(load, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    sweep = load(
        CLEAN,
        "search.trials=3",
        "data.0.shifted=a: b #1",
        "data.train.lr=0.5",
        "space.prime.alpha.high=2",
        "space.zoom.max=[1, 2]",
        "prime.depth=2",
    )
    assert (sweep.search.trials, sweep.prime.depth) == (3, 2)
    assert sweep.data[0].shifted == str(tmp_path / "here" / "a: b #1")
    assert sweep.data[0].overrides == {"train.lr": 0.5}
    assert sweep.space == {"prime.alpha": Range(low=1, high=2), "zoom.max": [1, 2]}


def test_prime_is_off_until_it_is_mentioned(load):
    assert load(CLEAN, "space={}").prime.depth == 0
    assert load(CLEAN, "space.prime.depth=null").prime.depth == 3


def test_a_file_extends_a_preset(load):
    sweep = load("extends: c-ccm-pa\ntrain: {epochs: 2}", "data.path=somewhere")
    assert (sweep.train.epochs, sweep.train.batch_size, sweep.baselines) == (2, 64, ["PA"])
    with pytest.raises(InputError, match=r"--set data\.0\.path="):
        load_sweep("c-ccm-pa")
    with pytest.raises(InputError, match="extends itself"):
        load("extends: sweep.yaml")


def test_a_translated_entrys_mistake_is_named_once():
    with pytest.raises(InputError) as caught:
        load_sweep("robot-table2")
    assert str(caught.value).count("data.0.path is missing") == 1
