import random

import pytest

from trainer.storage import s3_client, s3_transfer

SMALLEST_PART = 5 << 20  # S3 allows no less.


@pytest.fixture(autouse=True)
def _short_pauses_and_an_empty_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(s3_client, "_FIRST_PAUSE", 0.002)
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    """An empty folder in each kind of store."""
    return f"{request.getfixturevalue('bucket')}/top" if request.param == "s3" else str(tmp_path)


@pytest.fixture
def large(monkeypatch):
    """Bytes that go up, and come down, in three parts."""
    monkeypatch.setattr(s3_transfer, "PART_SIZE", SMALLEST_PART)
    return random.Random(0).randbytes(2 * SMALLEST_PART + 1234)


@pytest.fixture(scope="session")
def plain_client(s3_server):
    return s3_server.client()
