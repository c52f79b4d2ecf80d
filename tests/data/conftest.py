import pytest

from tests.data import reading
from tests.support import CHINESE, TINY
from trainer.models import pretrained


@pytest.fixture
def read(tmp_path):
    """The rows of a file with this content. Its name has no extension to go by."""

    def rows(content, *arguments, **flags):
        return reading.rows_of(reading.save(tmp_path / "rows", content), *arguments, **flags)

    return rows


@pytest.fixture(scope="session")
def vocabularies():
    return {name: pretrained.describe(name).vocabulary for name in (TINY, CHINESE)}
