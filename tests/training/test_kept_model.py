"""What a run keeps: never a worse model than it began with, a broken one, or a stale file."""

import shutil
import stat

import numpy as np
import pytest
import safetensors.numpy

from tests import runs
from trainer import storage
from trainer.inference import saved
from trainer.models import hub
from trainer.training.run_folder import RunFolder

ROWS = [{"text": row["text"], "label": row["labels"][0]} for row in runs.ROWS if row["labels"]]


@pytest.fixture(scope="module")
def flags(small_inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    train, dev = (runs.write_rows(folder / f"{n}.jsonl", ROWS[n::2]) for n in (0, 1))
    model = "--model", small_inputs / "bert", "--task", "classify", "--head", "mean"
    return *model, "--train", train, "--dev", dev, "--learning-rate", 1e-2, "--max-steps", 2


@pytest.fixture(scope="module")
def first(flags, tmp_path_factory):
    run = tmp_path_factory.mktemp("first")
    runs.here(*flags, "--max-steps", 30, "--output", run)
    return run


@pytest.fixture
def run(first, tmp_path):
    return shutil.copytree(first, tmp_path / "run")


def test_a_starting_model_that_training_makes_worse_is_kept(flags, first, tmp_path):
    wrong = [row | {"label": ROWS[at - 1]["label"]} for at, row in enumerate(ROWS[::2])]
    flags += "--model", first, "--train", runs.write_rows(tmp_path / "wrong.jsonl", wrong)
    flags += "--max-steps", 12, "--checkpoint-every", 6, "--output", tmp_path / "run"
    for _ in ("whole", "resumed"):
        assert "from step 0" in runs.here(*flags)
        summary = runs.summary(tmp_path / "run")
        assert summary["best_step"] == 0
        assert summary["dev"]["accuracy"] == runs.summary(first)["dev"]["accuracy"]
        for name, value in runs.weights(first).items():
            np.testing.assert_array_equal(runs.weights(tmp_path / "run")[name], value)
        runs.rewind(tmp_path / "run", 6)
        shutil.rmtree(tmp_path / "run/model")
    assert 0 not in [line["step"] for line in runs.lines(first / "metrics.jsonl")]


def test_the_best_step_goes_by_the_unseen_rows(flags, tmp_path):
    """The loss of the training rows in dev falls, and that of its wrongly labelled ones rises."""
    wrong = [row | {"label": ROWS[at - 1]["label"]} for at, row in enumerate(ROWS[1:40:2])]
    dev = runs.write_rows(tmp_path / "dev.jsonl", ROWS[::2] + wrong)
    flags += "--dev", dev, "--max-steps", 40, "--best-metric", "loss", "--output", tmp_path / "run"
    runs.here(*flags)
    lines = [line for line in runs.lines(tmp_path / "run/metrics.jsonl") if "dev" in line]
    unseen = min(lines, key=lambda line: line["dev"]["loss"])
    whole = min(lines, key=lambda line: line["dev"]["all_rows"]["loss"])
    assert runs.summary(tmp_path / "run")["best_step"] == unseen["step"] != whole["step"]


def test_outputs_that_are_not_finite_are_not_scored(run, tmp_path):
    weights = runs.weights(run)
    weights["mean_classifier.bias"][1] = np.nan
    safetensors.numpy.save_file(weights, run / "model/model.safetensors")
    data = runs.write_rows(tmp_path / "rows.jsonl", ROWS[:3])
    assert "not finite" in runs.here("evaluate", "--model", run, "--data", data, status=2)


@pytest.mark.parametrize("with_dev", [True, False])
def test_a_last_step_that_ruins_the_model_stores_none(flags, tmp_path, with_dev):
    at = flags.index("--dev")
    flags = flags if with_dev else (*flags[:at], *flags[at + 2 :], "--dev-fraction", 0)
    ruinous = "--max-steps", 1, "--learning-rate", 1e30, "--output", tmp_path
    assert "outputs are not finite" in runs.here(*flags, *ruinous, status=2)
    assert not {"model", "summary.json"} & {path.name for path in tmp_path.iterdir()}


def test_overwrite_keeps_the_old_model_if_no_new_one_comes(flags, first, run):
    runs.here(*flags, "--learning-rate", 1e30, "--output", run, "--overwrite", status=2)
    assert runs.files(run / "model") == runs.files(first / "model")
    assert (run / saved.SEEN).read_bytes() == (first / saved.SEEN).read_bytes()
    assert not (run / "summary.json").exists()


def test_overwrite_leaves_nothing_stale_and_always_a_whole_model(
    flags, first, run, tmp_path, monkeypatch
):
    shutil.copytree(run / "model", run / "encoder")
    shutil.copy(run / saved.SEEN, run / "model")
    (run / "notes.txt").write_text("mine")
    flags += "--head", "cls"
    runs.here(*flags, "--output", tmp_path / "fresh")
    whole, held = [runs.files(run / "model"), runs.files(tmp_path / "fresh/model")], []

    def watched(change):
        def method(folder, name, *data):
            change(folder, name, *data)
            if "model/" in name:
                now = [runs.files(run / part) for part in ("model", "next-model")]
                held.append(any(files in whole for files in now))
                held.append(saved.WEIGHTS not in now[0] or now[0] in whole)

        return method

    for name in ("write", "delete"):
        monkeypatch.setattr(RunFolder, name, watched(getattr(RunFolder, name)))
    runs.here(*flags, "--output", run, "--overwrite")
    assert set(held) == {True}
    assert runs.files(run / "model") == whole[1]
    names = [{path.name for path in folder.iterdir()} for folder in (run, tmp_path / "fresh")]
    assert names[0] == names[1] | {"notes.txt"}


def test_a_run_never_replaces_what_it_reads(flags, run, tmp_path):
    runs.write_rows(run / "metrics.jsonl", ROWS)
    shutil.copytree(run / "model", run / "encoder")
    (tmp_path / "link.jsonl").symlink_to(run / "metrics.jsonl")
    before = runs.files(run)
    for given in (("--train", tmp_path / "link.jsonl"), ("--model", run / "encoder")):
        said = runs.here(*flags, *given, "--output", run, "--overwrite", status=2)
        assert f"is being read as {given[0]}" in said
    assert runs.files(run) == before


def test_a_run_may_lie_in_its_starting_models_folder(flags, small_inputs, tmp_path):
    model = shutil.copytree(small_inputs / "bert", tmp_path / "bert")
    flags += "--model", model, "--output", model / "run"
    runs.here(*flags)
    assert "already finished" in runs.here(*flags)


def test_what_reveals_private_data_is_private_and_the_model_is_not(flags, tmp_path):
    train = runs.write_rows(tmp_path / "train.jsonl", ROWS)
    train.chmod(0o600)
    runs.here(*flags, "--train", train, "--output", (run := tmp_path / "run"))
    (tmp_path / "usual").touch()
    modes = {name: stat.S_IMODE((run / name).stat().st_mode) for name in runs.files(run)}
    assert modes.pop("report.html") == modes.pop(saved.SEEN) == modes.pop("outcomes.json") == 0o600
    assert set(modes.values()) == {stat.S_IMODE((tmp_path / "usual").stat().st_mode)}
    for name in modes:
        assert not any(row["text"].encode() in (run / name).read_bytes() for row in ROWS), name


@pytest.mark.parametrize("part", ["", "/model"])
def test_a_run_in_s3_knows_its_training_texts(first, bucket, part):
    for name, data in runs.files(first).items():
        storage.write_bytes(f"{bucket}/run/{name}", data)
    assert saved.seen_texts_of(hub.locate(f"{bucket}/run{part}")) is not None


def test_all_ranks_stop_where_the_outputs_are_not_finite(flags, first, tmp_path):
    flags += "--model", first, "--max-steps", 1, "--learning-rate", 1e30
    with runs.Launched(tmp_path / "log", *flags, "--output", tmp_path / "run", ranks=2) as job:
        assert job.end() != 0
    assert job.said.count("outputs are not finite") == 1
    assert runs.weights(tmp_path / "run").keys() == runs.weights(first).keys()
    for name, value in runs.weights(first).items():
        np.testing.assert_array_equal(runs.weights(tmp_path / "run")[name], value)
