"""What each training option does, seen in whole runs."""

import json

import numpy as np
import pytest
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import runs


@pytest.fixture(scope="module")
def run(small_flags, small_inputs, tmp_path_factory):
    """Its test file is its dev file, and its best step is not its last."""
    folder = tmp_path_factory.mktemp("run")
    flags = ("--test", small_inputs / "dev.jsonl", "--best-metric", "micro_f1", "--profile")
    runs.here(
        *small_flags, *flags, "--head", "mean", "--epochs", 200, "--patience", 8, "--output", folder
    )
    return folder


def test_the_best_model_is_the_one_kept_and_tested(run, small_inputs, capsys):
    summary = runs.summary(run)
    evaluations = [line for line in runs.lines(run / "metrics.jsonl") if "loss" not in line]
    best = max(evaluations, key=lambda line: line["dev"]["micro_f1"])
    assert summary["steps"] == best["step"] + 8 * 3
    assert summary["best_step"] == best["step"]
    assert evaluations[-1]["dev"] != best["dev"]
    runs.here("evaluate", "--model", run, "--data", small_inputs / "dev.jsonl", "--json")
    for scores in (summary["dev"], summary["test"], json.loads(capsys.readouterr().out)):
        assert {key: scores[key] for key in best["dev"]} == best["dev"]


def test_tensorboard_reads_the_events(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(
        runs.losses(run)
    )
    assert events.Scalars("dev/score")[0].step == 3


def test_the_profile_and_the_config(run):
    trace = json.loads((run / "profile.json").read_text())["traceEvents"]
    assert any(event["name"] in ("TrainerAdam", "ResourceApplyAdam") for event in trace)
    config = json.loads((run / "config.json").read_text())
    assert config["fingerprints"].keys() == {"train", "dev", "test", "model"}
    assert [config["settings"][k] for k in ("layers", "dropout", "eval_every")] == [2, 0.1, 3]
    assert config["versions"]["tensorflow"].startswith("2.")


def test_frozen_layers_stay_as_they_were(small_flags, small_inputs, tmp_path):
    runs.here(*small_flags, "--freeze-layers", 1, "--head", "mean", "--output", tmp_path)
    before = safetensors.numpy.load_file(small_inputs / "bert/model.safetensors")
    moved = {k for k, v in runs.weights(tmp_path).items() if k in before and (v != before[k]).any()}
    assert moved == {name for name in before if ".layer.1." in name}


def test_fewer_layers_and_windows_carry_over_to_predict(small_flags, tmp_path):
    run = tmp_path / "run"
    windows = ("--max-length", 8, "--window-overlap", 2)
    runs.here(*small_flags, *windows, "--layers", 1, "--epochs", 1, "--output", run)
    assert not [name for name in runs.weights(run) if ".layer.1." in name]
    texts = [f"my parcel is late and the box is wet and {end}" for end in ("broken", "great")]
    data = runs.write_rows(tmp_path / "in.jsonl", [{"text": text} for text in texts])
    runs.here("predict", "--model", run, "--data", data, "--output", tmp_path / "out.jsonl")
    first, second = runs.lines(tmp_path / "out.jsonl")
    assert first["scores"] != second["scores"], "the ends of long texts are read"


@pytest.mark.parametrize("flag", ["--xla", "--precision=bf16"])
def test_other_arithmetic_gives_nearly_the_same_losses(small_flags, tmp_path, flag):
    for name, extra in (("plain", "--no-xla"), ("other", flag)):
        runs.here(*small_flags, extra, "--max-steps", 4, "--output", tmp_path / name)
    tolerance = 1e-5 if flag == "--xla" else 1e-2
    np.testing.assert_allclose(
        *(runs.losses(tmp_path / n) for n in ("plain", "other")), atol=tolerance
    )


def test_a_diverged_run_ends_with_its_cause(small_flags, tmp_path):
    def poison(weights, pieces):
        weights[runs.WORDS][pieces.index("[SEP]")] = np.inf

    model = runs.write_model(tmp_path / "bert", change=poison)
    flags = "--model", model, "--eval-every", 6, "--output", tmp_path / "run"
    said = runs.here(*small_flags, *flags, status=2)
    assert "the loss was not finite on 5 steps in a row" in said
    assert "--learning-rate" in said
    assert not (tmp_path / "run/summary.json").exists()


def test_the_default_output_is_found_again(small_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in (1, 2):
        assert "already" not in runs.here(*small_flags, "--max-steps", 1, "--seed", seed)
    assert "already finished" in runs.here(
        *small_flags, "--max-steps", 1, "--seed", 1, "--token-cap", 9
    )
    assert len(list(tmp_path.glob("runs/inputs*-train-*"))) == 2


def test_a_job_file_is_read_and_flags_win(small_flags, tmp_path):
    (tmp_path / "job.yaml").write_text("max-steps: 2\nlearning-rate: 1e-9\nseed: 7\n")
    runs.here(*small_flags, "--config", tmp_path / "job.yaml", "--output", tmp_path / "run")
    settings = json.loads((tmp_path / "run/config.json").read_text())["settings"]
    assert [settings[name] for name in ("max_steps", "learning_rate", "seed")] == [2, 3e-3, 7]


@pytest.mark.parametrize("flag", ["--task=classify", "--model=x", "--dev=x", "--text-column=0"])
def test_flags_about_data_never_run_the_demo(flag):
    assert f"{flag.partition('=')[0]} without --train" in runs.here(flag, status=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--layers", 3], "more than the model's 2 layers"),
        (["--freeze-layers", 3], "more than the model's 2 layers"),
        (["--batch-size", 0], "--batch-size takes a whole number of at least 1"),
        (["--batch", 8], "unknown flag --batch"),
        (["--best-metric", "accuracy"], "--task multilabel has no --best-metric accuracy"),
        (["--model", "./nowhere"], "nowhere"),
    ],
)
def test_wrong_settings(small_flags, tmp_path, flags, message):
    assert message in runs.here(*small_flags, *flags, "--output", tmp_path, status=2)
    assert not runs.files(tmp_path)
