"""`augtune fetch`, against a loopback server that answers as Zenodo does."""

import hashlib
import io
import json
import stat
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pipelines.datasets.readers.c_ccm import ANNOTATIONS
from pipelines.datasets.readers.rendered import write_rendered
from search.sweep.loading import load_sweep
from tests.layouts import write_icub, write_rgbd
from tests.support import augtune

FIRST, SECOND = "c_ccm_rgb_000000_000047.zip", "c_ccm_rgb_000048_000096.zip"


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.files[self.path[1:]])))
        self.end_headers()

    def do_GET(self):
        server, name = self.server, self.path[1:]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        body = server.record() if name == "record" else server.served.get(name, server.files[name])
        server.requests.append((name, start))
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        cut = server.cuts[name].pop() if server.cuts.get(name) else len(body)
        self.wfile.write(body[start : start + cut])

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.served, self.cuts, self.requests, self.ranges = files, {}, {}, [], True
        self.url = f"http://127.0.0.1:{self.server_port}"

    def record(self):
        files = [
            {"key": name, "size": len(data), "checksum": f"md5:{hashlib.md5(data).hexdigest()}"}
            | {"links": {"self": f"{self.url}/{name}"}}
            for name, data in self.files.items()
        ]
        return json.dumps({"files": files}).encode()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    top = tmp_path_factory.mktemp("original")
    write_rendered(top, 96)
    return top


@pytest.fixture
def server(original):
    frames = sorted((original / "rgb").iterdir())
    files = {
        ANNOTATIONS: (original / ANNOTATIONS).read_bytes(),
        FIRST: zipped({f"rgb/{file.name}": file.read_bytes() for file in frames[:48]}),
        SECOND: zipped({file.name: file.read_bytes() for file in frames[48:]}),
    }
    with Server(files) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def fetch(server, tmp_path):
    def run(*extra, yes=True, expect=0):
        server.requests.clear()
        arguments = ["--to", tmp_path / "c", "--mirror", f"{server.url}/record", *["--yes"] * yes]
        return augtune(
            "fetch", "c-ccm", *arguments, *extra, expect=expect, stdin=subprocess.DEVNULL
        )

    return run


def contents(top):
    return {
        f.relative_to(top): f.read_bytes() for f in [top / ANNOTATIONS, *(top / "rgb").iterdir()]
    }


def test_shows_the_terms_and_size_before_any_download(fetch, server, tmp_path):
    message = fetch(yes=False, expect=1).stderr
    assert "non-commercial" in message
    assert f"3 of 3 files to fetch, {sum(map(len, server.files.values())) / 1e6:.1f} MB" in message
    assert server.requests == [("record", 0)]
    assert not (tmp_path / "c").exists()


def test_fetches_only_what_is_missing(fetch, server, original, tmp_path):
    fetch()
    assert contents(tmp_path / "c") == contents(original)
    fetch()
    assert server.requests == [("record", 0)]
    (tmp_path / "c/rgb/000090.png").unlink()
    fetch()
    assert server.requests == [("record", 0), (SECOND, 0)]
    checked = augtune("check", "c-ccm-pa", f"--set=data.path={tmp_path}/c", "--json", "--quick")
    assert [split["val"] for split in json.loads(checked.stdout)["splits"]] == [36] * 3


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_connection_is_continued(fetch, server, original, tmp_path, ranges):
    server.ranges, server.cuts[FIRST] = ranges, [0, 0, 0, 200_000]
    assert "Run it again" in fetch(expect=1).stderr
    fetch()
    assert (dict(server.requests)[FIRST] > 100_000) == ranges
    assert contents(tmp_path / "c") == contents(original)


def test_a_wrong_checksum_unpacks_nothing(fetch, server, tmp_path):
    server.served[FIRST] = server.files[FIRST][::-1]
    assert f"{FIRST} does not match" in fetch(expect=1).stderr
    assert not (tmp_path / "c/rgb").exists()
    server.served.clear()
    fetch()


def test_an_archive_that_the_user_downloaded_is_used_and_kept(fetch, server, tmp_path):
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / FIRST).write_bytes(server.files[FIRST])
    fetch()
    assert FIRST not in dict(server.requests)
    assert (tmp_path / "c" / FIRST).exists()


@pytest.mark.parametrize("kind", ["parent", "absolute", "backslash", "link", "expansion"])
def test_an_unsafe_archive_is_refused_whole(fetch, server, tmp_path, kind):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    names = {
        "parent": "../out",
        "absolute": f"{tmp_path}/out",
        "backslash": "..\\out",
        "link": link,
    }
    data = b"0" * (100_000_000 if kind == "expansion" else 1)
    server.files[FIRST] = zipped({"rgb/000001.png": b"fine", names.get(kind, "zeros"): data})
    assert "was refused" in fetch(expect=1).stderr
    assert not (tmp_path / "out").exists()
    assert not (tmp_path / "c/rgb").exists()


@pytest.mark.parametrize(
    ("kind", "write", "archive", "splits"),
    [("rgbd", write_rgbd, "rgbd-dataset_eval.zip", 3), ("icub", write_icub, "iCubWorld1.0.zip", 2)],
)
def test_a_robot_dataset_arrives_as_its_reader_wants_it(
    server, tmp_path, cache, kind, write, archive, splits
):
    top = write(tmp_path / "original")
    files = {str(f.relative_to(top)): f.read_bytes() for f in top.rglob("*") if f.is_file()}
    loose = {name: files.pop(name) for name in list(files) if "/" not in name}
    server.files = {archive: zipped(files)} | loose
    folder = tmp_path / kind
    augtune("fetch", kind, "--to", folder, "--mirror", server.url, "--yes")
    (reader,) = load_sweep({"data": [{"kind": kind, "path": folder}]}).data
    assert len(reader.collection(cache).splits) == splits
    assert all((folder / name).read_bytes() == data for name, data in (files | loose).items())
