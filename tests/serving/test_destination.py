"""An export replaces files only with --overwrite, and never its own model."""

import json
import shutil

import pytest

from tests import runs, support
from tests.serving.models import export
from trainer import storage
from trainer.errors import TrainerError, UsageError
from trainer.exporting.destination import Destination
from trainer.exporting.settings import FILES, ExportSettings


@pytest.fixture
def store(tmp_path_factory):
    """Store stand-ins for a format's files, each holding `mark` and its own name."""

    def store(path, form, mark="first", overwrite=False):
        staged = tmp_path_factory.mktemp("staged")
        for name in FILES[form]:
            storage.write_bytes(str(staged / name), f"{mark} {name}".encode())
        settings = ExportSettings(model="/none", format=form, output=str(path), overwrite=overwrite)
        Destination(settings).store(staged, {})

    return store


def test_a_new_export_replaces_the_old_and_leaves_the_rest(store, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    store(tmp_path, "huggingface")
    (tmp_path / "config.json").write_text("edited")
    before = runs.files(tmp_path)
    with pytest.raises(UsageError, match="Add --overwrite"):
        store(tmp_path, "savedmodel", "second")
    assert runs.files(tmp_path) == before
    store(tmp_path, "savedmodel", "second", overwrite=True)
    store(tmp_path, "pb", "third", overwrite=True)
    files = runs.files(tmp_path)
    assert json.loads(files.pop("export.json"))["files"].keys() == set(FILES["pb"])
    new = {name: f"third {name}".encode() for name in FILES["pb"]}
    assert files == new | {"README.md": b"mine", "config.json": b"edited"}


def test_graphs_named_by_file_can_share_a_folder(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.pb", "b.v2.pb"):
        store(name, "pb")
    store("a.pb", "pb", overwrite=True)
    endings = ("pb", "export.json", "tokenizer.json", "vocab.txt")
    assert runs.files(tmp_path).keys() == {f"{a}.{b}" for a in ("a", "b.v2") for b in endings}


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.pb", "mine"),
        ("vocab.txt", ""),
        *(("export.json", text) for text in ("{", "[]", '{"format_version": 1, "files": {}}')),
    ],
)
def test_a_file_of_the_users_is_refused(store, tmp_path, earlier, name, content):
    if earlier:
        store(tmp_path, "pb")
    (tmp_path / name).write_text(content)
    before = runs.files(tmp_path)
    with pytest.raises(
        UsageError, match=f"{'model.pb' if earlier else name} exists. Add --overwrite"
    ):
        store(tmp_path, "pb", "second")
    assert runs.files(tmp_path) == before
    store(tmp_path, "pb", "second", overwrite=True)
    assert (tmp_path / "model.pb").read_text() == "second model.pb"


def test_an_export_of_a_later_release_is_kept(store, tmp_path):
    store(tmp_path, "pb")
    path = tmp_path / "export.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 3}))
    with pytest.raises(UsageError, match="format version 3"):
        store(tmp_path, "pb", overwrite=True)


@pytest.mark.parametrize("uploads", range(len(FILES["savedmodel"])))
def test_an_interrupted_export_says_so_and_can_be_redone(store, tmp_path, monkeypatch, uploads):
    store(tmp_path, "savedmodel")
    upload, left = storage.upload, list(range(uploads))

    def failing(local, path):
        if not left:
            raise TrainerError("the disk is full")
        left.pop()
        upload(local, path)

    with monkeypatch.context() as patch, pytest.raises(TrainerError, match="full"):  # noqa: PT012
        patch.setattr(storage, "upload", failing)
        store(tmp_path, "savedmodel", "second", overwrite=True)
    assert json.loads((tmp_path / "export.json").read_text())["complete"] is False
    store(tmp_path, "savedmodel", "third")
    assert all((tmp_path / name).read_text() == f"third {name}" for name in FILES["savedmodel"])


def test_refusals_by_the_command(model, small_inputs, tmp_path):
    run = shutil.copytree(model, tmp_path / "run")
    before = runs.files(tmp_path)
    for folder in (run, run / "model"):
        assert "read as --model" in export(run, "huggingface", folder, "--overwrite", status=2)
    assert "A file stands where" in export(run, "savedmodel", run / "config.json", status=2)
    assert "not trained here" in export(small_inputs / "bert", "pb", tmp_path / "a", status=2)
    assert "one of pb, savedmodel" in export(run, "tflite", tmp_path / "a", status=2)
    flags = ("export", "--model", run, "--format", "pb", "--output", tmp_path / "a")
    launched = support.trainer(*flags, env={"HOROVOD_SIZE": "2"}, status=2)
    assert "without horovodrun" in launched.stderr
    assert runs.files(tmp_path) == before
