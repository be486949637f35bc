"""What happens when a bucket fails, and what is special to GCS."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import fs

from pipelines.datasets.listing import files_under
from pipelines.datasets.readers.folders import read_class_folders
from pipelines.images.build import prepare
from pipelines.images.store import ImageStore
from pipelines.settings import Preprocessing
from pipelines.storage import Location
from pipelines.storage import location as storage
from pipelines.storage.cache import build_once, is_whole, local_path, writing
from tests.support import write_photos

PREPROCESSING = Preprocessing(size=16, resize="squash", margin=0)
CONTENT = np.random.default_rng(0).bytes(700_000)


@pytest.fixture(params=["s3", "gs"])
def bucket(request, monkeypatch):
    """A bucket that has already responded once, with chunks small enough to split a file."""
    place = request.getfixturevalue(request.param)
    if request.param == "s3":  # The client's own retries take seconds, and would hide ours.
        system = fs.S3FileSystem(
            endpoint_override=os.environ["AWS_ENDPOINT_URL"],
            region="us-east-1",
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )
        monkeypatch.setattr(storage, "_s3", lambda *_: system)
    monkeypatch.setattr(storage, "_CHUNK_BYTES", 2**18)
    assert place.entries() == []
    return place


@pytest.fixture
def _no_retries(monkeypatch):
    monkeypatch.setattr(storage, "OUTAGE_SECONDS", 0)


def write_folder(draft):
    (draft / "inner").mkdir(parents=True)
    (draft / "inner/pixels.npy").write_bytes(CONTENT)
    (draft / "empty").touch()


@pytest.mark.usefixtures("_no_retries")
def test_a_folder_whose_upload_failed_is_an_error_and_is_built_again(bucket, outage):
    outage.begin("PUT .*pixels.npy")
    with pytest.raises(OSError, match="built"):
        build_once(bucket / "built", write_folder)
    assert not is_whole(bucket / "built")
    assert not (bucket / "built/inner/pixels.npy").exists()
    outage.end()
    built = build_once(bucket / "built", write_folder)
    assert built.file_sizes() == {".whole": 0, "empty": 0, "inner/pixels.npy": len(CONTENT)}
    assert local_path(built / "inner/pixels.npy").read_bytes() == CONTENT
    assert local_path(built / "empty").read_bytes() == b""


@pytest.mark.usefixtures("_no_retries")
def test_a_file_whose_upload_failed_is_an_error_and_keeps_its_old_content(bucket, outage):
    (file := bucket / "checkpoint.pt").write_bytes(b"old")
    outage.begin("PUT ")
    with pytest.raises(OSError, match="checkpoint"), writing(file) as draft:
        draft.write_bytes(b"new")
    assert file.read_bytes() == b"old"


@pytest.mark.usefixtures("_no_retries")
@pytest.mark.parametrize("request_line", ["PUT .*partNumber=2", "POST .*uploadId"])
@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_a_file_that_lost_one_part_is_not_stored(bucket, outage, request_line):
    outage.begin(request_line)
    with pytest.raises(OSError, match="large"):
        (bucket / "large").write_bytes(bytes(21 * 2**20))
    assert not (bucket / "large").exists()


def test_transfers_outlast_a_short_outage(bucket, outage, tmp_path):
    write_folder(tmp_path / "folder")
    outage.begin("PUT .*pixels.npy", times=2)
    (bucket / "folder").upload(tmp_path / "folder")
    assert outage.refused == 2
    outage.begin("GET .*pixels.npy", times=2)
    (bucket / "folder/inner/pixels.npy").download(tmp_path / "back")
    assert (outage.refused, (tmp_path / "back").read_bytes()) == (2, CONTENT)


@pytest.mark.usefixtures("_no_retries")
def test_a_download_that_failed_leaves_no_file(bucket, outage, tmp_path):
    (bucket / "weights").write_bytes(CONTENT)
    outage.begin("GET .*weights")
    with pytest.raises(OSError, match="weights"):
        (bucket / "weights").download(tmp_path / "here/weights")
    assert not list((tmp_path / "here").iterdir())


def test_retries_end_with_the_time_given_to_an_outage(bucket, outage, monkeypatch):
    monkeypatch.setattr(storage, "OUTAGE_SECONDS", 0.1)
    outage.begin("", times=12)
    with pytest.raises(OSError, match="file"):
        (bucket / "file").read_bytes()
    assert 2 <= outage.refused < 12


def test_a_refusal_of_access_is_not_retried(bucket, outage):
    outage.begin("", times=2, status=403)
    with pytest.raises(OSError, match="file"):
        (bucket / "file").read_bytes()
    assert outage.refused == 1


@pytest.mark.parametrize(
    ("form", "damaged", "content"),
    [
        ("decoded", "pixels.npy", None),
        ("decoded", "pixels.npy", bytes(1000)),
        ("decoded", "digests.npy", None),
        ("decoded", "faults.json", None),
        ("encoded", "shard-000001.parquet", None),
        ("encoded", "index/sketches.npy", None),
    ],
    ids=lambda value: "cut" if isinstance(value, bytes) else value,
)
@pytest.mark.parametrize("where", ["cache", "s3"])
def test_a_store_that_is_marked_whole_without_its_files_is_built_again(
    request, monkeypatch, photos, where, form, damaged, content
):
    monkeypatch.setattr("pipelines.images.store.SHARD_ROWS", 40)
    manifest, decoded = read_class_folders(Location(photos["train"])), []
    store = ImageStore.of(manifest, PREPROCESSING, request.getfixturevalue(where), form)
    prepare(store, manifest, decoded.append, map)
    file = store.folder / damaged
    original = file.read_bytes()
    file.write_bytes(content) if content else file.remove()
    assert is_whole(store.index)
    assert not store.exists()
    for _ in range(2):
        prepare(store, manifest, decoded.append, map)
    assert (store.exists(), file.read_bytes(), sum(decoded)) == (True, original, 2 * len(manifest))


def test_folders_without_marker_objects_are_listed_as_on_disk(bucket, tmp_path):
    top = Path(write_photos(tmp_path, train=2, shifted=0)["train"])
    for name in ("red/9/a.png", "red/10/a.png", "red/9 b.png", "red/.old/a.png", "__MACOSX/a.png"):
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_bytes(b"photo")
    bucket.upload(top)

    def seen_in(place):
        return (
            sorted((entry.name, entry.is_dir) for entry in place.entries()),
            sorted((entry.name, entry.is_dir) for entry in (place / "red").entries()),
            [path.removeprefix(place.uri) for path in files_under(place)],
            read_class_folders(place).select(["label", "group"]),
        )

    assert seen_in(bucket) == seen_in(Location(top))
    assert len(bucket.entries()) == 4


def test_a_file_that_is_replaced_during_a_download_is_not_mixed(s3, monkeypatch):
    (file := s3 / "checkpoint.pt").write_bytes(b"old" * 100)
    copy, replacements = shutil.copyfileobj, [b"new" * 100]

    def interrupted(source, target, *size):
        if replacements and isinstance(source, pa.NativeFile):
            target.write(source.read(150))
            file.write_bytes(replacements.pop())
        copy(source, target, *size)

    monkeypatch.setattr(shutil, "copyfileobj", interrupted)
    assert file.read_bytes() == b"new" * 100
