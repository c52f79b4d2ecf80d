import os
import stat

import pytest

from trainer import storage
from trainer.errors import UsageError


def test_a_file_is_replaced_only_with_overwrite(root):
    path = f"{root}/out.csv"
    storage.check_output([path], {}, overwrite=False)
    storage.write_bytes(path, b"old")
    with pytest.raises(UsageError, match=r"out\.csv exists\. Add --overwrite"):
        storage.check_output([path], {}, overwrite=False)
    storage.check_output([path], {"--data": [f"{root}/out.csv2"]}, overwrite=True)


@pytest.mark.parametrize("spelling", ["in.csv", "/in.csv", "./in.csv"])
def test_an_input_is_never_replaced(root, spelling):
    storage.write_bytes(f"{root}/in.csv", b"rows")
    with pytest.raises(UsageError, match="being read as --data"):
        storage.check_output([f"{root}/in.csv"], {"--data": [f"{root}/{spelling}"]}, overwrite=True)


@pytest.mark.parametrize(
    "name", ["~/in.csv", "in.csv", "soft", "hard", "here/in.csv", "new/../in.csv"]
)
def test_every_local_name_of_a_file_is_that_file(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "in.csv"
    file.write_text("rows")
    os.symlink(file, "soft")
    os.link(file, "hard")
    os.symlink(tmp_path, "here")
    for output, read in ((name, str(file)), (str(file), name)):
        with pytest.raises(UsageError, match="being read as --data"):
            storage.check_output([output], {"--data": [read]}, overwrite=True)
    with pytest.raises(UsageError, match="Add --overwrite"):
        storage.check_output([name], {}, overwrite=False)


def test_a_stream_needs_no_overwrite_unless_it_leads_to_the_input(tmp_path):
    storage.check_output(["/dev/null"], {"--data": ["/dev/null"]}, overwrite=False)
    with (tmp_path / "in.csv").open("ab") as appended:
        stream = f"/dev/fd/{appended.fileno()}"
        storage.check_output([stream], {}, overwrite=False)
        with pytest.raises(UsageError, match="being read as --data"):
            storage.check_output([stream], {"--data": [appended.name]}, overwrite=False)


@pytest.fixture
def mode_of_quote(tmp_path):
    def write(*sources):
        storage.write_bytes(str(tmp_path / "run/report"), b"text", quotes=map(str, sources))
        return stat.S_IMODE((tmp_path / "run/report").stat().st_mode)

    umask = os.umask(0o022)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/in.csv").touch()
    yield write
    os.umask(umask)


@pytest.mark.parametrize(
    ("file", "folder", "expected"),
    [
        (0o666, 0o755, 0o644),
        (0o640, 0o755, 0o640),
        (0o400, 0o755, 0o600),
        (0o644, 0o700, 0o600),
        (0o644, 0o750, 0o640),
        (0o604, 0o755, 0o600),
    ],
)
def test_a_quote_is_no_more_readable_than_its_source(
    tmp_path, mode_of_quote, file, folder, expected
):
    (tmp_path / "data/in.csv").chmod(file)
    (tmp_path / "data").chmod(folder)
    assert mode_of_quote(tmp_path / "data/in.csv") == expected


def test_a_replaced_quote_gets_the_narrower_mode(tmp_path, mode_of_quote):
    public = tmp_path / "data/in.csv"
    assert mode_of_quote(public) == 0o644
    assert mode_of_quote(public, "s3://bucket/in.csv") == 0o600
    assert mode_of_quote(public) == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to give a file away")
def test_another_group_gets_nothing(tmp_path, mode_of_quote):
    source = tmp_path / "data/in.csv"
    source.chmod(0o640)
    os.chown(source, -1, os.getegid() + 1)
    assert mode_of_quote(source) == 0o600
