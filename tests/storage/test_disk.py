import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import support
from trainer import storage
from trainer.errors import UsageError

ON_A_FULL_DISK = """
import os, sys
from trainer import storage
from trainer.errors import TrainerError

disk, remote = sys.argv[1:]
storage.write_bytes(f"{disk}/weights", b"old")
os.environ.update(TRAINER_CACHE=f"{disk}/cache", TMPDIR=disk)

def stream(path):
    with storage.writing(path) as file:
        for _ in range(2000):
            file.write(bytes(1000))

for attempt in (
    lambda: storage.write_bytes(f"{disk}/weights", bytes(2 << 20)),
    lambda: stream(f"{disk}/weights"),
    lambda: stream(remote),
    lambda: storage.fetch(remote),
):
    try:
        attempt()
    except TrainerError as error:
        print(type(error).__name__, error)
print(storage.read_bytes(f"{disk}/weights"))
print([name for name in storage.list_files(disk) if not name.endswith("/lock")])
"""


def test_a_full_disk_is_a_clear_error_that_loses_nothing(bucket, tmp_path):
    mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
    small_disk = [support.program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount]
    if subprocess.run([*small_disk, tmp_path, "true"], capture_output=True).returncode:
        support.unavailable("mount namespaces are not allowed here")
    storage.write_bytes(f"{bucket}/big", bytes(3 << 20))
    script = [sys.executable, "-c", ON_A_FULL_DISK, tmp_path, f"{bucket}/big"]
    output = subprocess.check_output([*small_disk, tmp_path, *script], text=True)
    *errors, content, files = output.splitlines()
    assert len(errors) == 4
    assert all(line.startswith("TrainerError") and "the disk is full" in line for line in errors)
    assert "TRAINER_CACHE" in errors[3]
    assert (content, files) == ("b'old'", "['weights']")
    assert len(storage.read_bytes(f"{bucket}/big")) == 3 << 20


def test_a_killed_writer_leaves_the_old_file_and_a_recognisable_scrap(tmp_path):
    (tmp_path / "out").write_bytes(b"old")
    code = (
        "import os, sys; from trainer import storage\n"
        "with storage.writing(sys.argv[1]) as file: file.write(b'new'); file.flush(); os._exit(9)"
    )
    assert subprocess.call([sys.executable, "-c", code, tmp_path / "out"]) == 9
    assert (tmp_path / "out").read_bytes() == b"old"
    names = storage.list_files(str(tmp_path))
    assert names == ["out"]

    # A kill in the moment of the last copy leaves a scrap, which can be told from users' files.
    code = code.replace("storage.writing", "storage.disk.replacing")
    assert subprocess.call([sys.executable, "-c", code, tmp_path / "out"]) == 9
    names = storage.list_files(str(tmp_path))
    assert [storage.is_temporary(name) for name in names] == [True, False]


def test_links_and_permissions_survive_a_write(tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    storage.write_bytes(str(tmp_path / "link"), b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_listing_stays_out_of_linked_folders(tmp_path):
    (tmp_path / "own").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert storage.list_files(str(tmp_path)) == ["own"]


def test_an_open_descriptor_is_appended_to_and_not_replaced(tmp_path):
    (tmp_path / "log").write_bytes(b"one ")
    with (tmp_path / "log").open("ab") as log, storage.writing(f"/dev/fd/{log.fileno()}") as file:
        file.write(b"two")
    assert (tmp_path / "log").read_bytes() == b"one two"


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="A file stands where the path needs a folder"):
        storage.check_writable(str(tmp_path / "file" / "run"))


def test_the_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    storage.write_bytes("~/" + "长" * 85, b"x")
    assert os.listdir(tmp_path) == ["长" * 85]


def test_threads_may_write_and_delete_in_one_folder(tmp_path):
    def cycle(number):
        path = str(tmp_path / "shared" / str(number))
        storage.write_bytes(path, b"%d" % number)
        content = storage.read_bytes(path)
        storage.delete(path)
        return int(content)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cycle, range(100))) == list(range(100))
