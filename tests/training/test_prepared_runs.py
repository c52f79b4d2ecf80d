"""Real ranks prepare a folder, on a disk or in S3, and runs train from it."""

import json

import numpy as np
import pytest

from tests import runs, support
from tests.task_rows import flags_for
from trainer import storage
from trainer.data import order, pages
from trainer.tasks import registry
from trainer.training import sharding

pytestmark = pytest.mark.long
STEPS = ["--max-steps", 4, "--batch-size", 9, "--log-every", 1]


def assert_same_model(one, two):
    ours, theirs = runs.summary(one), runs.summary(two)
    for key in ("weights_sha256", "dev", "test"):
        assert ours[key] == theirs[key]
    assert (one / "seen.npz").read_bytes() == (two / "seen.npz").read_bytes()


@pytest.mark.parametrize("task", registry.installed())
def test_the_model_is_that_of_the_files(small_inputs, tmp_path, monkeypatch, task):
    """With a held-out dev, and a test file."""
    monkeypatch.setattr(sharding, "PIECE", 1000)
    model, out = ["--model", small_inputs / "bert"], tmp_path / "prepared"
    flags = ["--test" if word == "--dev" else word for word in flags_for(task, tmp_path)]
    flags += [*model, "--dev-fraction", 0.25]
    runs.here("prepare", *flags, "--output", out)
    runs.here(*flags, *STEPS, "--output", tmp_path / "files")
    runs.here("--train", out, *model, *STEPS, "--output", tmp_path / "shards")
    assert_same_model(tmp_path / "files", tmp_path / "shards")


def test_large_data_has_the_same_order_either_way_and_resumes(
    small_inputs, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(order, "WINDOW", 4000)
    monkeypatch.setattr(order, "BLOCKS", 8)
    monkeypatch.setattr(sharding, "PIECE", 5000)
    data = runs.write_rows(tmp_path / "rows.jsonl", runs.ROWS[:399])
    model, out, run = ["--model", small_inputs / "bert"], tmp_path / "prepared", tmp_path / "shards"
    steps = [*model, "--epochs", 2, "--batch-size", 64, "--checkpoint-every", 5, "--log-every", 1]
    runs.here("prepare", "--train", data, *model, "--output", out)
    runs.here("--train", data, *steps, "--output", tmp_path / "files")
    runs.here("--train", data, *steps, "--shuffle", "rows", "--output", tmp_path / "rows")
    runs.here("--train", out, *steps, "--keep-checkpoints", 9, "--output", run)
    runs.rewind(run, 5)
    assert "Resuming" in runs.here("--train", out, *steps, "--output", run)
    assert_same_model(tmp_path / "files", run)
    assert runs.losses(run) != runs.losses(tmp_path / "rows")
    capsys.readouterr()
    runs.here("evaluate", "--model", run, "--data", out, "--json")
    assert json.loads(capsys.readouterr().out)["examples"] == runs.summary(run)["dev"]["examples"]


def test_killed_ranks_go_on_in_s3_and_train_within_a_bound(
    small_inputs, tmp_path, monkeypatch, bucket
):
    # A wide column that is not read makes several pieces of few rows.
    chance, words = np.random.default_rng(0), runs.pieces_of(runs.ROWS)[10:]
    texts = (" ".join(chance.choice(words, 100)) for _ in range(12_000))
    rows = [{"text": text, "label": n % 3, "id": "0" * 3000} for n, text in enumerate(texts)]
    data, out = runs.write_rows(tmp_path / "rows.jsonl", rows), f"{bucket}/prepared"
    storage.upload(data, f"{bucket}/rows.jsonl")
    model = ["--model", small_inputs / "bert"]
    flags = [*model, "--task", "regress", "--dev-fraction", 0.002]
    command = ["prepare", "--train", f"{bucket}/rows.jsonl", *flags, "--output", out]
    with runs.Launched(tmp_path / "log", *command, ranks=2) as job:
        job.until(lambda: storage.list_files(f"{out}/train"))
    before = {
        name: storage.entry(f"{out}/train/{name}") for name in storage.list_files(f"{out}/train")
    }
    assert "has not finished" in runs.here("--train", out, *model, status=2)
    support.trainer(*command, ranks=3)
    assert all(storage.entry(found.path) == found for found in before.values())
    stored = json.loads(storage.read_bytes(f"{out}/prepared.json"))
    assert len(stored["inputs"]["train"]["shards"]) == 6

    runs.here("--train", data, *flags, *STEPS, "--output", tmp_path / "files")
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path / "node"))
    monkeypatch.setenv(pages.SIZE_VARIABLE, "2")
    more = ["--output", tmp_path / "shards"]
    support.trainer("--train", out, *model, *STEPS, *more, ranks=2)
    losses = (runs.losses(tmp_path / name) for name in ("files", "shards"))
    np.testing.assert_allclose(*losses, 1e-5, 1e-5)
    assert sum(map(len, runs.files(tmp_path / "node").values())) < 2.01 * 2**20
