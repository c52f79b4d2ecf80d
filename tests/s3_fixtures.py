"""A bucket on a real S3 server, and a proxy that makes it fail."""

import pytest

from tests import support
from tests.s3_proxy import S3Proxy
from tests.s3_server import S3Server


@pytest.fixture(scope="session")
def s3_server():
    with S3Server(support.program("weed")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of a new, empty bucket, which this process and its children can use."""
    for name, value in s3_server.environment().items():
        monkeypatch.setenv(name, value)
    return s3_server.new_bucket()


@pytest.fixture
def s3_proxy(s3_server, bucket, monkeypatch):
    """Sends all traffic for `bucket` through a proxy. AWS_MAX_ATTEMPTS=1 makes faults final."""
    with S3Proxy(s3_server.endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy
