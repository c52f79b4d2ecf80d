"""The tasks' metrics against scikit-learn, on seeded random truths and outputs."""

import numpy as np
import pytest
from sklearn import metrics as sk

from tests.scores import made_up

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-learn's, on absent labels
LABELS = [f"label{n}" for n in range(7)]  # The model lacks the last.
SHARES = np.array([0.4, 0.3, 0.15, 0.07, 0.03, 0.01, 0.04])
ROWS = 300


def cail(truth, predicted):
    """The CAIL 2019 measure from sets of labels, a label and a row at a time."""

    def f1(hits, false_alarms, misses):
        if hits == 0:
            return float(false_alarms == misses == 0)
        precision, recall = hits / (hits + false_alarms), hits / (hits + misses)
        return 2 * precision * recall / (precision + recall)

    counts = []
    for label in LABELS:
        pairs = [(label in t, label in p) for t, p in zip(truth, predicted, strict=True)]
        counts.append([pairs.count(pair) for pair in ((True, True), (False, True), (True, False))])
    micro = f1(*map(sum, zip(*counts, strict=True)))
    return (micro + sum(f1(*its) for its in counts) / len(LABELS)) / 2


def cases(count):
    """Rows and outputs: few rows or many, with labels that are seldom or never predicted."""
    for seed in range(count):
        random = np.random.default_rng(seed)
        rows = random.choice(ROWS, random.choice([1, 2, 5, 30, ROWS]), replace=False)
        ceilings = random.choice([0.3, 0.55, 1.0], len(LABELS) - 1)
        yield rows, np.float32(random.random((len(rows), len(ceilings))) * ceilings), random


def check_per_label(found, truth, predicted, **options):
    expected = sk.precision_recall_fscore_support(truth, predicted, **options)
    assert list(found) == LABELS
    for key, column in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [entry[key] for entry in found.values()] == pytest.approx(column.tolist())


def test_multilabel_metrics_equal_scikit_learns_and_the_cail_measure(tmp_path):
    truth = np.random.default_rng(1).random((ROWS, len(LABELS))) < SHARES
    names = [[LABELS[i] for i in np.flatnonzero(row)] for row in truth]
    dev = [(f"row {n}", labels) for n, labels in enumerate(names)]
    task, corpus = made_up.load(tmp_path, "multilabel", train=[("all", LABELS[:-1])], dev=dev)
    absent = 0
    for rows, outputs, random in cases(60):
        outputs = np.where(random.random(outputs.shape) < 0.5, truth[rows, :-1], outputs)
        said = [record["labels"] for record in task.predictions(outputs, ())]
        predicted = np.array([[label in row for label in LABELS] for row in said])
        found = task.metrics(outputs, corpus.dev, rows)

        assert found["examples"] == len(rows)
        for average in ("micro", "macro"):
            expected = sk.f1_score(truth[rows], predicted, average=average)
            assert found[f"{average}_f1"] == pytest.approx(expected)
        assert found["score"] == pytest.approx(cail([names[row] for row in rows], said))
        check_per_label(found["per_label"], truth[rows], predicted)
        totals = task.row_statistics(outputs, corpus.dev, rows).sum(axis=0, keepdims=True)
        assert task.headline(totals / 1000) == pytest.approx([found["score"]])
        absent += not (truth[rows] | predicted).any(axis=0).all()
    assert 10 < absent < 50, "the cases must have labels both absent and present"


def test_classify_metrics_equal_scikit_learns(tmp_path):
    truth = np.random.default_rng(1).choice(LABELS, ROWS, p=SHARES)
    dev = [(f"row {n}", label) for n, label in enumerate(truth.tolist())]
    task, corpus = made_up.load(tmp_path, "classify", train=[(k, k) for k in LABELS[:-1]], dev=dev)
    for rows, outputs, random in cases(60):
        outputs += (truth[rows, None] == LABELS[:-1]) * np.float32(random.random())
        predicted = [record["label"] for record in task.predictions(outputs, ())]
        found = task.metrics(outputs, corpus.dev, rows)

        assert found["accuracy"] == pytest.approx(sk.accuracy_score(truth[rows], predicted))
        macro = sk.f1_score(truth[rows], predicted, average="macro")
        assert found["macro_f1"] == pytest.approx(macro)
        check_per_label(found["per_label"], truth[rows], predicted, labels=LABELS)
        confusion = sk.confusion_matrix(truth[rows], predicted, labels=LABELS)
        assert task.confusion(outputs, corpus.dev.subset(rows)).tolist() == confusion.tolist()
        totals = task.row_statistics(outputs, corpus.dev, rows).sum(axis=0, keepdims=True)
        assert task.headline(totals / 1000) == pytest.approx([found["accuracy"]])
