import argparse
import gzip
import os
import pickle
import random
import struct
import tarfile
import tracemalloc
import zipfile
from collections import OrderedDict

import dill
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pipelines.errors import InputError
from pipelines.models.files import restricted_pickle
from pipelines.models.files.state_dicts import read_state_dict

FUZZ_CASES = int(os.environ.get("AUGTUNE_TEST_FUZZ_CASES", "2000"))
DTYPES = [
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn),
    *(torch.bool, torch.uint8, torch.uint16, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.complex64, torch.complex128),
]
both_formats = pytest.mark.parametrize("zipped", [False, True], ids=["legacy", "zip"])


class Trap:
    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return open, (self.marker, "w")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "weights.pt"


def save(content, file, zipped=False, **options):
    torch.save(content, file, _use_new_zipfile_serialization=zipped, **options)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for key, value in expected.items():
        assert (found[key].dtype, found[key].shape) == (value.dtype, value.shape), key
        assert found[key].tolist() == value.tolist(), key


def views():
    base, noted = torch.randn(4, 6), torch.randn(2)
    noted.note = "an attribute"
    return {
        "base": base,
        "transposed": base.T,
        "slice": base[1:, 2::2],
        "expanded": base[2].expand(3, 6),
        "scalar": base[3, 5],
        "empty": torch.zeros(0, 3),
        "channels_last": torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
        "parameter": torch.nn.Parameter(torch.randn(3)),
        "noted": noted,
    }


# Pickles written by hand, as Python 2 and old releases of PyTorch wrote them.


def text(value):
    return b"U" + bytes([len(value)]) + value.encode()


def number(value):
    return pickle.dumps(value, 2)[2:-1]


def numbers(values):
    return b"(" + b"".join(map(number, values)) + b"t"


def old_tensor(offset=0, shape=(6,), strides=(1,), length=6, view=b"N", kind="torch\nFloatStorage"):
    storage = text("storage") + f"c{kind}\n".encode() + text("7") + text("cuda:3") + number(length)
    layout = number(offset) + numbers(shape) + numbers(strides)
    return b"ctorch._utils\n_rebuild_tensor\n((" + storage + view + b"tQ" + layout + b"tR"


def old_state_dict(**tensors):
    pairs = b"".join(b"](" + text(key) + value + b"e" for key, value in tensors.items())
    return b"ccollections\nOrderedDict\n](" + pairs + b"e\x85R"


def old_file(body, keys=("7",), length=6):
    header = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
    pickles = [*(pickle.dumps(part, 2) for part in header), b"\x80\x02" + body + b"."]
    return b"".join(pickles) + pickle.dumps(list(keys), 2) + struct.pack("<q6f", length, *range(6))


def one_tensor(**layout):
    return old_file(old_state_dict(w=old_tensor(**layout)), length=layout.get("length", 6))


@both_formats
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_dtype_and_layout_is_read_exactly(file, zipped, protocol):
    state = views() | {str(dtype): (torch.rand(2, 3) * 100).to(dtype) for dtype in DTYPES}
    content = {"state_dict": state, "args": argparse.Namespace(lr=0.1)}
    save(content, file, zipped, pickle_protocol=protocol)
    found = read_state_dict(file)
    assert_same(found, state)
    assert found["base"].data_ptr() == found["transposed"].data_ptr()


@both_formats
def test_a_training_checkpoint_saved_with_dill_gives_its_weights(file, zipped):
    """As the `robustness` library saves them. A schedule's functions are pickled as bytecode."""
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.BatchNorm2d(2))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    model(torch.rand(2, 3, 4, 4)).square().sum().backward()
    optimizer.step()
    content = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedule": {"lr_lambdas": [lambda epoch: 0.1**epoch], "last_lr": [np.float64(0.1)]},
        "epoch": 90,
        "amp": None,
        "adv_prec1": torch.tensor(55.9),
        "notes": {(1, 2): {3}, "history": np.arange(3), "raw": b"\xff", "cut": slice(2)},
    }
    save(content, file, zipped, pickle_module=dill)
    assert_same(read_state_dict(file), model.state_dict())


def test_a_python_2_checkpoint_from_a_gpu_is_read(file):
    view = b"(" + text("8") + number(2) + number(4) + b"t"
    tensors = {
        "matrix": old_tensor(0, (3, 2), (1, 3), kind="torch.cuda\nFloatStorage"),
        "in_view": old_tensor(1, (2,), (2,), view=view),
        "parameter": b"ctorch.nn.parameter\nParameter\n" + old_tensor(5, (), ()) + b"\x88\x86R",
        "array_bytes": b"T\x02\x00\x00\x00\xff\xfe",
    }
    file.write_bytes(old_file(old_state_dict(**tensors)))
    found = {key: value.tolist() for key, value in read_state_dict(file).items()}
    assert found == {"matrix": [[0, 3], [1, 4], [2, 5]], "in_view": [3, 5], "parameter": 5}


@both_formats
def test_code_beside_the_weights_is_skipped_and_never_run(file, zipped):
    state, trap = {"w": torch.randn(3)}, Trap(file.with_name("ran"))
    for content in (state | {"hook": trap}, {"model": trap, "state_dict": state}):
        save(content, file, zipped)
        assert_same(read_state_dict(file), state)
    assert not file.with_name("ran").exists()


@both_formats
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda trap: trap, r"pickled code \('_?io.open'\)"),
        (lambda trap: {"net": trap, "epoch": 3}, "pickled code"),
        (lambda trap: {"model": trap, "best": torch.ones(1)}, "pickled code"),
        (lambda trap: torch.nn.Linear(1, 1), "pickled code .*Linear"),
        (lambda trap: [torch.ones(1)], "holds a list, not a state_dict"),
        (lambda trap: torch.ones(1), "holds a Tensor, not a state_dict"),
        (lambda trap: {"w": torch.empty(2, device="meta"), "hook": trap}, "'w' as a special kind"),
    ],
)
def test_a_checkpoint_without_a_state_dict_says_what_it_holds(file, zipped, content, message):
    save(content(Trap(file.with_name("ran"))), file, zipped)
    with pytest.raises(InputError, match=message):
        read_state_dict(file)
    assert not file.with_name("ran").exists()


def write_zip(file, *names):
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, b"")


def write_tar(file):
    with tarfile.open(file, "w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: file.write_bytes(pickle.dumps({"w": [0.0] * 9})), "a pickle that torch.save"),
        (lambda file: file.write_bytes(gzip.compress(bytes(range(99)))), "gzip"),
        (lambda file: file.write_text("Weights are on our website. " * 3), "neither safetensors"),
        (lambda file: write_zip(file, "run/weights.pt"), "a zip archive that torch.save did not"),
        (lambda file: write_zip(file, "net/data.pkl", "net/constants.pkl"), "TorchScript"),
        (write_tar, "a tar archive"),
        (lambda file: file.mkdir(), "cannot be read"),
    ],
)
def test_another_kind_of_file_is_named(file, write, message):
    write(file)
    with pytest.raises(InputError, match=message):
        read_state_dict(file)


def test_the_content_decides_the_format_and_not_the_name(tmp_path):
    state = {"w": torch.randn(3)}
    torch.save(state, tmp_path / "saved")
    assert_same(read_state_dict((tmp_path / "saved").rename(tmp_path / "w.safetensors")), state)


@pytest.mark.parametrize("write", [save, torch.save, save_file], ids=["legacy", "zip", "safe"])
def test_a_file_cut_at_any_byte_is_called_cut_short(file, write):
    write(OrderedDict(a=torch.randn(3), b=torch.arange(2)), file)
    for size in reversed(range(file.stat().st_size)):
        os.truncate(file, size)
        with pytest.raises(InputError, match="is cut short"):
            read_state_dict(file)


HOSTILE = {
    "past the end": (one_tensor(offset=1), "outside its storage"),
    "wide stride": (one_tensor(shape=(2,), strides=(6,)), "outside its storage"),
    "stride that overflows": (one_tensor(shape=(9,), strides=(2**61,)), "outside its storage"),
    "negative stride": (one_tensor(strides=(-1,)), "not valid"),
    "negative offset": (one_tensor(offset=-1), "not valid"),
    "too few strides": (one_tensor(shape=(2, 3)), "not valid"),
    "1000 dimensions": (one_tensor(shape=(1,) * 1000, strides=(1,) * 1000), "not valid"),
    "expanded": (one_tensor(shape=(2**40,), strides=(0,)), "far more values"),
    "empty but huge": (one_tensor(shape=(0, 2**61, 2**61), strides=(1, 1, 1)), "far more values"),
    "huge storage": (one_tensor(length=2**40), "cut short"),
    "view outside": (one_tensor(view=b"(NK\x04K\x06t"), "describes a storage wrongly"),
    "quantised": (one_tensor(kind="torch\nQInt8Storage"), "QInt8Storage"),
    "two sizes": (old_file(old_state_dict(a=old_tensor(), b=old_tensor(length=9))), "two sizes"),
    "wrong length": (old_file(old_state_dict(a=old_tensor()), length=5), "not of the size"),
    "no values": (old_file(old_state_dict(a=old_tensor()), keys=()), "does not match"),
    "huge string": (old_file(b"\x8e" + struct.pack("<Q", 2**40)), "cut short"),
    "huge memo": (old_file(b"Nr\xff\xff\xff\x7f", ()), "holds a NoneType"),
    "huge allocation": (old_file(b"cbuiltins\nbytearray\n" + numbers([2**40]) + b"R", ()), "code"),
    "key of 2^200 items": (old_file(b"})" + b"q\x00h\x00\x86" * 200 + b"Ns\x85", ()), "a tuple"),
    "deep nesting": (old_file(b")" + b"\x85" * 15_000, ()), "holds a tuple"),
    "many objects": (old_file(b"}" * 30_000), "too many"),
    "one list copied often": (
        old_file(
            b"ccollections\nOrderedDict\nq\x00](NN\x86q\x01"
            + b"h\x01" * 1000
            + b"e\x85q\x02"
            + b"h\x00h\x02R" * 1000
        ),
        "too many",
    ),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_hostile_sizes_are_refused_in_little_memory(file, case, monkeypatch):
    monkeypatch.setattr(restricted_pickle, "MAX_INSTRUCTIONS", 20_000)
    content, message = HOSTILE[case]
    file.write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_state_dict(file)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other, size = (rng.randrange(n) for n in (len(content), len(content), 12))
        match rng.randrange(5):
            case 0:
                content[at] = rng.randrange(256)
            case 1:
                content[at] ^= 1 << rng.randrange(8)
            case 2:
                del content[at : at + size]
            case 3:
                content[at:at] = content[other : other + size]
            case 4:
                content[at : at + 2] = number(
                    rng.choice([-1, 0, 7, 2**31, 2**61, 2**64, 0.5, None])
                )
    return bytes(content)


def test_a_mutated_file_gives_tensors_or_a_clear_error(file):
    rng, originals, read = random.Random(0), [one_tensor(view=b"(NK\x00K\x06t")], 0
    state = views() | {"uint16": torch.ones(3, dtype=torch.uint16)}
    for zipped, protocol in ((False, 2), (False, 4), (True, 2)):
        save({"args": argparse.Namespace(), "model": state}, file, zipped, pickle_protocol=protocol)
        originals.append(file.read_bytes())
    for _ in range(FUZZ_CASES):
        file.write_bytes(content := mutated(rng.choice(originals), rng))
        try:
            found = read_state_dict(file)
        except InputError:
            continue
        read += 1
        for tensor in found.values():
            assert tensor.untyped_storage().nbytes() <= len(content)
            tensor.clone()  # Reads every element.
    assert 0 < read < FUZZ_CASES
