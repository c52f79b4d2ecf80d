"""docs/architecture.md names what exists."""

import re

from tests.support import ROOT

PAGE, PACKAGE = (ROOT / "docs/architecture.md").read_text(), ROOT / "trainer"


def test_every_file_and_folder_that_it_names_exists():
    paths = re.findall(r"`([\w/]+(?:\.py|\.h|\.cc|/))`", PAGE)
    assert len(paths) > 30
    assert [path for path in paths if not any(PACKAGE.rglob(path.rstrip("/")))] == []


def test_it_names_every_package():
    packages = {file.parent.name for file in PACKAGE.glob("*/__init__.py")} - {"demo"}
    assert packages - set(re.findall(r"`(\w+)`", PAGE)) == set()
