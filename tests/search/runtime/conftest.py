import pytest

from tests.search.runtime.testbed import running_testbed


@pytest.fixture(scope="package")
def shared_testbed(s3_endpoint):
    with running_testbed(s3_endpoint) as testbed:
        yield testbed


@pytest.fixture
def testbed(shared_testbed):
    """A head and two workers, whatever the last test did to them."""
    shared_testbed.reset()
    return shared_testbed
