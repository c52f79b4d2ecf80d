"""What a disk and S3 must do alike."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from trainer import storage
from trainer.errors import UsageError
from trainer.storage.s3_transfer import PART_SIZE


def put(root, *names):
    for name in names:
        storage.write_bytes(f"{root}/{name}", name.encode())


@pytest.mark.parametrize("rows", [0, 3, PART_SIZE // 7])
def test_pieces_are_stored_as_one_file(root, rows):
    matrix = np.arange(3 * rows, dtype="f4").reshape(rows, 3)
    storage.write_bytes(f"{root}/file", b"head", b"", matrix.data, b"tail")
    assert storage.read_bytes(f"{root}/file") == b"head" + matrix.tobytes() + b"tail"


@pytest.mark.parametrize(
    "name", ["a b/c d.txt", "离婚/训练 集.json", "50%+a&b=c?#[1].txt", "a%20b"]
)
def test_names_are_taken_as_written(root, name):
    path = storage.join(root, name)
    storage.write_bytes(path, b"content")
    assert storage.read_bytes(path) == storage.fetch(path).read_bytes() == b"content"
    assert (storage.fetch(root) / name).read_bytes() == b"content"
    assert storage.list_files(root) == [name]
    assert storage.expand(path) == storage.expand(f"{root}/**") == [path]
    storage.delete(path)
    storage.delete(path)
    assert not storage.exists(path)


def test_run1_is_not_run10(root):
    put(root, "run10/model", "run1.txt", "run1-b/model")
    assert not storage.exists(f"{root}/run1")
    assert storage.list_files(f"{root}/run1") == []
    put(root, "run1/deep/own")
    assert storage.exists(f"{root}/run1")
    assert storage.list_files(f"{root}/run1") == storage.list_files(f"{root}/run1/") == ["deep/own"]
    assert [path.name for path in storage.fetch(f"{root}/run1").iterdir()] == ["deep"]


def test_a_folder_whose_files_are_deleted_is_gone(root):
    put(root, "step-1/weights", "step-2/weights")
    storage.delete(f"{root}/step-1/weights")
    assert not storage.exists(f"{root}/step-1")
    assert storage.list_files(root) == ["step-2/weights"]


def test_an_empty_file_is_a_file(root):
    storage.write_bytes(f"{root}/empty", b"")
    assert storage.exists(f"{root}/empty")
    assert storage.read_bytes(f"{root}/empty") == storage.fetch(f"{root}/empty").read_bytes() == b""


def test_a_large_file_goes_up_and_down(root, large, tmp_path_factory):
    local = tmp_path_factory.mktemp("source") / "weights"
    local.write_bytes(large)
    storage.upload(local, f"{root}/weights")
    assert storage.fetch(f"{root}/weights").read_bytes() == large


def test_writing_shows_nothing_until_it_ends_well(root):
    path = f"{root}/out"
    storage.write_bytes(path, b"old")

    def fail_halfway():
        with storage.writing(path) as file:
            file.write(b"new")
            file.flush()
            assert storage.read_bytes(path) == b"old"
            raise KeyError

    with pytest.raises(KeyError):
        fail_halfway()
    assert storage.read_bytes(path) == b"old"
    assert storage.list_files(root) == ["out"]


def test_writing_serves_writers_that_seek_or_close(root):
    with storage.writing(f"{root}/a.zip") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner", "text")
    assert zipfile.ZipFile(storage.fetch(f"{root}/a.zip")).read("inner") == b"text"
    with storage.writing(f"{root}/a.txt") as file, io.TextIOWrapper(file, "utf-8") as text:
        text.write("中文")
    assert storage.read_bytes(f"{root}/a.txt").decode() == "中文"


def test_folders_and_patterns(root):
    put(root, "d/b.tsv", "d/a.tsv", "d/c.csv", "d/.hidden.tsv", "d/sub/e.tsv", "d2/f.tsv")
    expected = {
        "d": ["d/a.tsv", "d/b.tsv", "d/c.csv"],
        "d/": ["d/a.tsv", "d/b.tsv", "d/c.csv"],
        "d/*.tsv": ["d/a.tsv", "d/b.tsv"],
        "d/[ac].?sv": ["d/a.tsv", "d/c.csv"],
        "*/[af].tsv": ["d/a.tsv", "d2/f.tsv"],
        "d/**/*.tsv": ["d/a.tsv", "d/b.tsv", "d/sub/e.tsv"],
    }
    for pattern, names in expected.items():
        assert storage.expand(f"{root}/{pattern}") == [f"{root}/{name}" for name in names]


def test_a_miss_suggests_what_was_meant(root):
    put(root, "data/train.jsonl")
    with pytest.raises(storage.NotFound, match=r"Did you mean .*/data/train.jsonl\?"):
        storage.read_bytes(f"{root}/data/trian.jsonl")
    with pytest.raises(storage.NotFound, match=r"Did you mean .*/data/\?"):
        storage.expand(f"{root}/Data/train.jsonl")
    with pytest.raises(storage.NotFound, match=r"no file matches .* holds train.jsonl"):
        storage.expand(f"{root}/data/*.csv")
    with pytest.raises(UsageError, match="Give the path of a file"):
        storage.write_bytes(f"{root}/data/", b"")
    with pytest.raises(UsageError, match=r"is a (folder|directory)|Is a directory"):
        storage.read_bytes(f"{root}/data")


def test_the_write_check_leaves_nothing(root):
    storage.check_writable(f"{root}/new/run")
    assert not storage.exists(root)


@pytest.mark.parametrize("path", ["gs://b/k", "s3:/b/k", "S3://b/k", "s3://", "s3://host:9000/b"])
def test_a_misspelt_url_never_becomes_a_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="s3://BUCKET/KEY"):
        storage.write_bytes(path, b"")
    assert not list(tmp_path.iterdir())


def test_local_paths_do_not_load_boto3():
    code = "import sys; from trainer import storage; storage.exists('.'); print(*sys.modules)"
    assert "boto" not in subprocess.check_output([sys.executable, "-c", code], text=True)
