import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from pipelines.errors import InputError
from pipelines.storage import Location
from pipelines.storage.cache import build_once, local_path
from search.record import Record, lease
from search.report import report_of
from tests.support import run_here, tiny_sweep, write_photos


@pytest.fixture(params=["folder", "s3", "gs"])
def place(request, tmp_path):
    is_folder = request.param == "folder"
    return Location(tmp_path / "top") if is_folder else request.getfixturevalue(request.param)


def test_a_bucket_and_a_folder_behave_alike(place):
    file = place / "a b/ü?#%20.gz"
    assert (file.exists(), place.entries(), (place / "none").entries()) == (False, [], [])
    with pytest.raises(FileNotFoundError):
        file.read_bytes()
    file.write_bytes(b"one")
    before = file.state()
    file.write_bytes(b"three")
    assert (file.read_bytes(), place.size()) == (b"three", 5)
    assert file.state() != before
    assert place.entries() == [("a b", str(file.parent), True)]
    file.parent.remove()
    assert not file.exists()


def test_a_folder_whose_build_failed_is_built_again(place):
    def build(draft):
        (draft / "inner").mkdir(parents=True)
        (draft / "inner/file").write_text(str(len(calls)))
        calls.append(draft)

    calls = []
    with pytest.raises(ZeroDivisionError):
        build_once(place / "built", lambda draft: (draft.mkdir(), 1 / 0))
    for _ in range(2):
        build_once(place / "built", build)
    assert (len(calls), (place / "built/inner/file").read_bytes()) == (1, b"0")


@pytest.mark.parametrize(
    "uri",
    ["s3://key:hunter2@bucket/x", "s3://key:hunter2/z@bucket", "s3://bucket/x?secret_key=hunter2"],
)
def test_credentials_in_a_location_are_refused_unrepeated(uri):
    with pytest.raises(InputError, match="environment") as raised:
        Location(uri)
    assert "hunter2" not in str(raised.value)


def test_a_node_copies_once_and_evicts_what_it_used_least_recently(place):
    files = [place / f"{name}.bin" for name in "abc"]
    for file in files:
        file.write_bytes(bytes(100))
    first, second = (local_path(file, 250) for file in files[:2])
    for age, copy in ((200, first), (100, second)):
        os.utime(copy, (time.time() - age,) * 2)
    inode = first.stat().st_ino
    assert local_path(files[0], 250).stat().st_ino == inode
    local_path(files[2], 250)
    assert (first.exists(), second.exists()) == (True, False)
    files[0].write_bytes(b"new")
    assert local_path(files[0], 250).read_bytes() == b"new"


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_sweep_in_a_bucket_equals_one_on_disk(request, scheme, tmp_path):
    bucket = request.getfixturevalue(scheme)
    entry = write_photos(tmp_path / "photos", 10, 8)
    (bucket / "photos").upload(tmp_path / "photos")
    remote = {part: str(bucket / "photos" / part) for part in ("train", "shifted")}
    search = {"trials": 1, "seeds": 1, "baselines": []}
    saving = {"checkpoint_seconds": 0}
    in_bucket = tiny_sweep(
        entry | remote, search=search, cache=str(bucket / "cache"), resources=saving
    )
    run_here(in_bucket, bucket / "out", events=1)
    assert (bucket / "out/checkpoints").entries()
    there = run_here(in_bucket, bucket / "out")
    here = run_here(tiny_sweep(entry, search=search), Path(tmp_path, "out"))
    assert report_of(there) == report_of(here)
    assert there.read("epochs")["loss"] == here.read("epochs")["loss"]


def test_a_lease_refuses_a_second_writer_and_passes_from_a_dead_one(s3, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(lease, "SETTLE_SECONDS", 0)
    first = Record(s3)
    with first.locked():
        with pytest.raises(InputError, match="Another sweep"), Record(s3).locked():
            pass
        monkeypatch.setattr(lease, "RENEW_SECONDS", 60)
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)
        time.sleep(1)
        with Record(s3).locked(), pytest.raises(InputError, match="Another sweep"):
            first.create({})
    assert not (s3 / ".lock").exists()


def test_ctrl_c_during_a_write_to_a_bucket_leaves_a_whole_file(s3):
    file, contents = s3 / "file", [b"old" * 1000, b"new" * 1000]
    file.write_bytes(contents[0])
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in range(1, 16):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay / 1000)
                while True:
                    file.write_bytes(contents[1])
            assert file.read_bytes() in contents
    finally:
        signal.signal(signal.SIGALRM, before)
