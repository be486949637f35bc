import pytest

from tests import sweeps
from tests.browser import CHROMIUM, chromium


@pytest.fixture(scope="package")
def records(tmp_path_factory):
    """Sweeps by name. Tests must not change them."""
    top = tmp_path_factory.mktemp("sweeps")
    cache = f"cache={top / 'cache'}"
    paper = ["search.scope=per_split", "protocol=paper", "search.trials=3", "search.finalists=1"]
    return {
        "cups": sweeps.containers(top / "cups", cache),
        "paper": sweeps.containers(top / "paper", cache, *paper),
        "running": sweeps.containers(top / "running", cache, events=40),
        "empty": sweeps.containers(top / "empty", cache, events=1),
        "awkward": sweeps.awkward(top / "photos", top / "awkward", cache),
    }


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH, and AUGTUNE_TEST_BROWSER names no browser")
    with chromium() as launched:
        yield launched
