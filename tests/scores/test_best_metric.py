"""A binary classifier's run: the metric that chooses it, its positive label and its mean loss."""

import json
import math
import shutil

import numpy as np
import pytest
from sklearn import metrics as sk

import trainer
from tests import runs
from trainer.training.state import State

ROWS = [
    {"text": row["text"], "label": "few" if len(row["labels"]) < 2 else "many"}
    for row in runs.ROWS[:120]
]
DEV = ROWS[60:]


@pytest.fixture(scope="module")
def flags(small_inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("binary")
    return (
        *("--task", "classify", "--model", small_inputs / "bert", "--learning-rate", 0.01),
        *("--train", runs.write_rows(folder / "train.jsonl", ROWS[:60])),
        *("--dev", runs.write_rows(folder / "dev.jsonl", DEV), "--positive-label", "few"),
        *("--max-steps", 21, "--eval-every", 3, "--best-metric", "loss", "--log-every", 1),
        *("--checkpoint-every", 13),
    )


@pytest.fixture(scope="module")
def run(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    runs.here(*flags, "--output", folder)
    return folder


def test_the_lowest_dev_loss_is_kept(run):
    lines = [line for line in runs.lines(run / "metrics.jsonl") if "dev" in line]
    best = min(lines, key=lambda line: line["dev"]["loss"])
    assert runs.summary(run)["best_step"] == best["step"] < 21
    assert runs.summary(run)["dev"]["loss"] == best["dev"]["loss"]


def test_the_scores_are_scikit_learns_on_the_predictions(run, capsys, tmp_path):
    truth = np.array([row["label"] for row in DEV])
    found = trainer.load(run, device="cpu").predict([row["text"] for row in DEV])
    said = [record["label"] for record in found]

    def assert_scores(scores, positive):
        chances = [record["scores"][positive] for record in found]
        expected = {
            "positive_label": positive,
            "mcc": sk.matthews_corrcoef(truth, said),
            "f1": sk.f1_score(truth, said, pos_label=positive),
            "roc_auc": sk.roc_auc_score(truth == positive, chances),
            "average_precision": sk.average_precision_score(truth == positive, chances),
            "loss": sk.log_loss(truth == positive, chances),
        }
        assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-4)

    assert_scores(runs.summary(run)["dev"], "few")
    given = "evaluate", "--model", run, "--data", runs.write_rows(tmp_path / "dev", DEV), "--json"
    runs.here(*given)
    expected = runs.summary(run)["dev"]
    del expected["linear_baseline"]  # It needs the training rows.
    expected["loss"] = pytest.approx(expected["loss"], abs=1e-6)  # Its scaled weights are rounded.
    assert json.loads(capsys.readouterr().out) == expected
    assert "is many." in runs.here(*given, "--positive-label", "many")
    assert_scores(json.loads(capsys.readouterr().out), "many")
    assert "Choose from: few, many" in runs.here(*given, "--positive-label", "Few", status=2)


@pytest.mark.parametrize(
    ("metric", "reason"),
    [
        ("mcc", "they all have the same label"),
        ("f1", "none has the positive label, few"),
        ("roc_auc", "it needs rows with and without few"),
        ("average_precision", "it needs rows with and without few"),
    ],
)
def test_an_undefined_metric_is_refused_before_training(flags, tmp_path, metric, reason):
    dev = runs.write_rows(tmp_path / "dev", [row for row in DEV if row["label"] == "many"])
    given = "--dev", dev, "--best-metric", metric, "--output", tmp_path / "run"
    assert f"by --best-metric {metric}: {reason}" in runs.here(*flags, *given, status=2)
    assert not (tmp_path / "run").exists()


def test_a_positive_label_must_be_a_label_and_of_three_it_must_be_named(flags, tmp_path):
    given = *flags, "--output", tmp_path / "run"
    assert "Choose from: few, many" in runs.here(*given, "--positive-label", "some", status=2)
    three = runs.write_rows(tmp_path / "three", [*ROWS, {"text": "none", "label": "none"}])
    given = [word for word in given if word not in ("--positive-label", "few")]
    said = runs.here(*given, "--train", three, "--best-metric", "f1", status=2)
    assert "there are 3. Name one with --positive-label" in said


def test_the_mean_loss_covers_the_steps_since_the_last_line_across_a_resume(run, flags, tmp_path):
    given = *flags, "--log-every", 5, "--output", tmp_path / "first"
    runs.here(*given)
    resumed = shutil.copytree(tmp_path / "first", tmp_path / "resumed")
    runs.rewind(resumed, 13)
    said = runs.here(*given, "--output", resumed)
    assert "Resuming from the checkpoint of step 13" in said
    each, lines = runs.losses(run), runs.steps(resumed)
    means = [np.mean(each[first : first + 5]) for first in range(0, 21, 5)]
    assert [line["mean_loss"] for line in lines] == pytest.approx(means)
    assert [line["loss"] for line in lines] == [*each[4::5], each[-1]]
    assert f"step 14/21  loss {np.mean(each[10:14]):.4f}" in said


def test_a_loss_that_is_not_finite_stays_out_of_the_mean():
    state = State()
    means = [state.add_loss(loss, ends_line=False) for loss in (math.nan, 1.0, math.inf, 2.0)]
    assert means == pytest.approx([math.nan, 1, 1, 1.5], nan_ok=True)
