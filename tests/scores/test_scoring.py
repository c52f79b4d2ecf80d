"""What qualifies a score: leaked rows, the rows that chose the model, zeros, and the interval."""

import json

import numpy as np
import pytest
import scipy.stats

from tests.scores import made_up
from trainer.inference import bootstrap, scoring
from trainer.inference.seen_texts import SeenTexts
from trainer.report import scores as shown

TRAIN = [("Good film", "yes"), ("bad film", "no")]


def scored(folder, kind, train, dev, predictions, chooses=()):
    task, corpus = made_up.load(folder, kind, train=train, dev=dev)
    seen_texts = SeenTexts.of(corpus, chooses, None)
    return scoring.score(task, made_up.outputs(task, predictions), corpus.dev, seen_texts)


def test_the_scores_are_those_of_the_unseen_rows_with_the_whole_file_beside_them(tmp_path):
    new = [("dull", "no"), ("fine", "yes")]
    dev = [("ＧＯＯＤ  film", "yes"), new[0], ("bad film", "no"), new[1]]
    found = scored(tmp_path, "classify", TRAIN, dev, ["yes", "yes", "no", "yes"])
    alone = scored(tmp_path, "classify", TRAIN, new, ["yes", "yes"])

    whole = found.pop("all_rows")
    assert (whole["accuracy"], whole["examples"], whole.keys()) == (0.75, 4, found.keys())
    assert (alone["accuracy"], alone["seen_examples"]) == (0.5, 0)
    assert found == alone | {"seen_examples": 2}
    found["all_rows"] = whole
    text = shown.text({"dev": found})
    assert "dev, all rows        4    0.7500" in text
    assert "dev, unseen rows     2    0.5000" in text
    assert "trained on 2 of the 4 dev rows (50.0%)" in text
    assert "unseen" not in shown.text({"dev": alone})


def test_evaluations_during_training_go_by_the_unseen_rows(tmp_path):
    task, corpus = made_up.load(tmp_path, "classify", train=TRAIN, dev=[TRAIN[0], ("dull", "no")])
    outputs = made_up.outputs(task, ["yes", "yes"])
    found = scoring.brief(task, outputs, corpus.dev, SeenTexts.of(corpus, (), None))
    assert scoring.headline(found, "accuracy") == (
        "accuracy 0.0000  macro_f1 0.0000  f1 0.0000  loss 2.3026; "
        "with the seen rows: accuracy 0.5000"
    )


def test_scoring_the_training_file_scores_every_row_and_says_so(tmp_path):
    found = scored(tmp_path, "classify", TRAIN, TRAIN, ["yes", "no"])
    assert (found["examples"], found["seen_examples"], found["accuracy"]) == (2, 2, 1)
    assert "trained on every dev row" in shown.text({"dev": found})


def test_a_model_without_hashes_claims_nothing_about_leaks(tmp_path):
    task, corpus = made_up.load(tmp_path, "classify", train=TRAIN, dev=TRAIN)
    found = scoring.score(task, made_up.outputs(task, ["no", "no"]), corpus.dev, None)
    assert (found["seen_examples"], found["chose"], found.get("all_rows")) == (None, None, None)
    assert "?    1  never predicted" in shown.text({"dev": found})


def test_rows_that_chose_the_model_are_known_again_in_any_file(tmp_path):
    dev, test = [("dull", "no"), ("fine", "yes")], [("DULL", "no"), ("new", "no"), ("too", "no")]
    task, corpus = made_up.load(tmp_path, "classify", train=TRAIN, dev=dev, test=test)
    stored = SeenTexts.of(corpus, ["step", "thresholds"], None).encode()
    seen_texts = SeenTexts.decode(stored, corpus.labels)

    def caveats(name, split):
        outputs = made_up.outputs(task, ["yes"] * len(split))
        return list(shown.caveats(name, scoring.score(task, outputs, split, seen_texts)))

    assert caveats("dev", corpus.dev) == [
        "The dev rows chose the best step and the thresholds, so their scores are optimistic."
    ]
    assert caveats("test", corpus.test) == [
        "1 of the 3 test rows helped to choose the best step and the thresholds."
    ]
    assert caveats("test", corpus.test.subset(np.array([1, 2]))) == []
    assert b"film" not in stored


def test_each_zero_says_why(tmp_path):
    common = ["fine", "silent", "wrong", "stray", "absent"]
    train = [(f"train {n}", common + ["rare"] * (n == 0)) for n in range(12)]
    dev = [("a", ["fine", "rare", "silent", "wrong", "new"]), ("b", [])]
    found = scored(tmp_path, "multilabel", train, dev, [["fine"], ["wrong", "stray"]])

    labels = found["per_label"]
    assert {label: entry["note"] for label, entry in labels.items()} == {
        "fine": None,
        "rare": "1 training example",
        "silent": "never predicted",
        "wrong": "1 prediction, none right",
        "stray": "no examples here, yet predicted for 1 row",
        "new": "not one of the model's labels",
        "absent": "absent: left out of score, 0 in macro_f1",
    }
    assert [label for label in labels if labels[label]["absent"]] == ["absent"]
    assert [labels[label]["train_support"] for label in ("fine", "rare", "new")] == [12, 1, 0]
    assert "1 label in neither the truth nor the predictions" in shown.text({"dev": found})
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_the_baseline_stands_beside_the_scores_in_a_table_that_fits_a_terminal(tmp_path):
    dev = [TRAIN[0], ("dull", "no"), ("slow", "no"), ("fine", "yes")]
    task, corpus = made_up.load(tmp_path, "classify", train=[*TRAIN, ("poor", "no")], dev=dev)
    stored = SeenTexts.of(corpus, (), None, task.scorer.majority(corpus.train)).encode()

    def said(predictions):
        outputs, seen_texts = made_up.outputs(task, predictions), SeenTexts.decode(stored, "ab")
        return shown.text({"dev": scoring.score(task, outputs, corpus.dev, seen_texts)})

    text = said(["yes", "no", "no", "yes"])
    assert "dev, baseline, all rows        4    0.5000" in text
    assert "dev, baseline, unseen rows     3    0.6667" in text
    assert "always predicts no." in text
    assert "The positive label, for f1, roc_auc, average_precision, is yes." in text
    assert max(map(len, text.splitlines())) <= 100
    assert "does not beat" not in text
    assert "does not beat the baseline's accuracy on dev" in said(["no"] * 4)


def test_cross_tuned_scores_have_no_loss_and_no_ranking(tmp_path):
    """They are scores of decisions, which would pass for probabilities of 0 and 1."""
    dev = [(f"row {n}", ["a", "b"][: n % 3]) for n in range(12)]
    found = scored(tmp_path, "multilabel", dev[2:3], dev, [["a"]] * 12, ["thresholds"])
    assert {"loss", "roc_auc", "average_precision"} <= found.keys() - found["cross_tuned"].keys()


def test_a_long_table_keeps_the_weakest_labels_and_lines_up_chinese(tmp_path):
    rows = [("a", "离婚"), ("b", "b\x1b[2J"), ("c", "strong")]
    dev = [(f"new {text}", label) for text, label in rows]
    found = scored(tmp_path, "classify", rows, dev, ["b\x1b[2J", "离婚", "strong"])
    assert shown.text({"dev": found}, most_labels=2).splitlines()[:4] == [
        "label     precision  recall     F1  train  dev  note",
        "b\\x1b[2J      0.000   0.000  0.000      1    1  1 training example",
        "离婚          0.000   0.000  0.000      1    1  1 training example",
        "(the lowest F1s; the report has 1 more label)",
    ]


@pytest.mark.parametrize(("documents", "copies"), [(400, 1), (400, 8), (10_000, 1)])
def test_the_interval_is_as_wide_as_the_number_of_documents_says(tmp_path, documents, copies):
    """Accuracy has a textbook interval. Rows right or wrong together must not shrink it."""
    rows = range(documents * copies)
    dev = [{"text": f"row {n}", "label": "yes", "group": f"g{n % documents}"} for n in rows]
    predictions = ["yes" if n % documents < 0.7 * documents else "no" for n in rows]
    found = scored(tmp_path, "classify", TRAIN, dev, predictions)["interval"]

    margin = 1.96 * (0.7 * 0.3 / documents) ** 0.5
    assert (found["metric"], found["documents"]) == ("accuracy", documents)
    assert found["low"] == pytest.approx(0.7 - margin, abs=0.15 * margin)
    assert found["high"] == pytest.approx(0.7 + margin, abs=0.15 * margin)


@pytest.mark.parametrize("right", [0, 1, 39, 40])
def test_few_mistakes_do_not_make_a_score_certain(tmp_path, right):
    dev = [(f"row {n}", "yes") for n in range(40)]
    found = scored(tmp_path, "classify", TRAIN, dev, ["yes"] * right + ["no"] * (40 - right))
    low, high = scipy.stats.beta(right + 0.5, 40.5 - right).interval(0.95)
    bounds = found["interval"]["low"], found["interval"]["high"]
    assert bounds == pytest.approx((low, high), abs=0.012)
    assert bounds[0] <= found["accuracy"] <= bounds[1]


def test_rare_labels_do_not_lift_the_interval(tmp_path):
    rare = [f"rare{n}" for n in range(10)]
    dev = [(f"row {n}", ["common", *rare[n : n + 1]]) for n in range(200)]
    predictions = [["common"] * (n % 5 > 0) for n in range(200)]
    found = scored(tmp_path, "multilabel", [("all", ["common", *rare])], dev, predictions)
    assert found["score"] - 0.04 < found["interval"]["low"] < found["score"]
    assert found["score"] < found["interval"]["high"] < found["score"] + 0.04


def test_too_few_documents_give_no_interval(tmp_path):
    groups = bootstrap.FEWEST_DOCUMENTS - 1
    dev = [{"text": f"row {n}", "label": "yes", "group": f"g{n % groups}"} for n in range(90)]
    assert scored(tmp_path, "classify", TRAIN, dev, ["yes", "no"] * 45)["interval"] is None
