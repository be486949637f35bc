import os
import uuid
from pathlib import Path

import pytest
import torch

from pipelines.storage import Location
from pipelines.storage import location as storage
from tests import buckets
from tests.support import write_photos

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
torch.set_num_threads(1)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA GPU, and is skipped without one")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AUGTUNE_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    return Location(tmp_path / "cache")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("AUGTUNE_TEST_DATA"):
        pytest.skip("AUGTUNE_TEST_DATA does not name a folder of real photos")
    return Path(os.environ["AUGTUNE_TEST_DATA"])


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A dataset entry for three easy classes. Tests must not change its files."""
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def outage():
    """Makes the `s3` and `gs` buckets refuse chosen requests."""
    yield buckets.OUTAGE
    buckets.OUTAGE.end()


@pytest.fixture(scope="session")
def s3_endpoint():
    """An S3-compatible server on loopback."""
    from moto.server import DomainDispatcherApplication, create_backend_app

    with buckets.served(DomainDispatcherApplication(create_backend_app)) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def gcs_endpoint():
    """A GCS-compatible server on loopback."""
    with buckets.served(buckets.GcsEmulator()) as endpoint:
        yield endpoint


@pytest.fixture
def gs(gcs_endpoint, monkeypatch):
    """An empty bucket. With an emulator named, no credentials are looked up."""
    for other in ("CLOUD_STORAGE_EMULATOR_ENDPOINT", "CLOUD_STORAGE_TESTBENCH_ENDPOINT"):
        monkeypatch.delenv(other, raising=False)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_endpoint)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(storage, "GCS_ATTEMPT_SECONDS", 1)
    return Location(f"gs://{uuid.uuid4().hex}")


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """An empty bucket, which this process and those that it starts can reach."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    boto3.client("s3", endpoint_url=s3_endpoint).create_bucket(Bucket=(name := uuid.uuid4().hex))
    return Location(f"s3://{name}")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)
