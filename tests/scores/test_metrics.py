"""The tasks' metrics against scikit-learn, on seeded random truths and outputs."""

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.dummy import DummyClassifier, DummyRegressor

from tests.scores import made_up
from trainer.inference import scoring
from trainer.tasks import multilabel
from trainer.tasks.classify import Options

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


@pytest.mark.parametrize("way", [None, "perfect"])
def test_multilabel_metrics_equal_scikit_learns_and_the_cail_measure(tmp_path, way):
    truth = np.random.default_rng(1).random((ROWS, len(LABELS))) < SHARES
    names = [[LABELS[i] for i in np.flatnonzero(row)] for row in truth]
    dev = [(f"row {n}", labels) for n, labels in enumerate(names)]
    options, train = multilabel.Options(absent_labels=way), [("all", LABELS[:-1])]
    task, corpus = made_up.load(tmp_path, "multilabel", options, train=train, dev=dev)
    absent = 0
    for rows, outputs, random in cases(60):
        outputs = np.where(random.random(outputs.shape) < 0.5, truth[rows, :-1], outputs)
        said = [record["labels"] for record in task.predictions(outputs, ())]
        predicted = np.array([[label in row for label in LABELS] for row in said])
        found = task.scorer.metrics(outputs, corpus.dev, rows)

        assert found["examples"] == len(rows)
        for average in ("micro", "macro"):
            expected = sk.f1_score(truth[rows], predicted, average=average)
            assert found[f"{average}_f1"] == pytest.approx(expected)
        each = sk.f1_score(truth[rows], predicted, average="macro", zero_division=np.nan)
        expected = (found["micro_f1"] + np.nan_to_num(each)) / 2
        if way == "perfect":
            expected = cail([names[row] for row in rows], said)
        assert found["score"] == pytest.approx(expected)
        check_per_label(found["per_label"], truth[rows], predicted)
        totals = task.scorer.statistics(outputs, corpus.dev, rows).sum(axis=0, keepdims=True)
        assert task.scorer.headline(totals / 1000) == pytest.approx([found["score"]])
        absent += not (truth[rows] | predicted).any(axis=0).all()
    assert 10 < absent < 50, "the cases must have labels both absent and present"


def test_classify_metrics_equal_scikit_learns(tmp_path):
    truth = np.random.default_rng(1).choice(LABELS, ROWS, p=SHARES)
    dev = [(f"row {n}", label) for n, label in enumerate(truth.tolist())]
    task, corpus = made_up.load(tmp_path, "classify", train=[(k, k) for k in LABELS[:-1]], dev=dev)
    for rows, outputs, random in cases(60):
        outputs += (truth[rows, None] == LABELS[:-1]) * np.float32(random.random())
        predicted = [record["label"] for record in task.predictions(outputs, ())]
        found = task.scorer.metrics(outputs, corpus.dev, rows)

        assert found["accuracy"] == pytest.approx(sk.accuracy_score(truth[rows], predicted))
        macro = sk.f1_score(truth[rows], predicted, average="macro")
        assert found["macro_f1"] == pytest.approx(macro)
        check_per_label(found["per_label"], truth[rows], predicted, labels=LABELS)
        confusion = sk.confusion_matrix(truth[rows], predicted, labels=LABELS)
        assert (
            task.scorer.confusion(outputs, corpus.dev.subset(rows)).tolist() == confusion.tolist()
        )
        totals = task.scorer.statistics(outputs, corpus.dev, rows).sum(axis=0, keepdims=True)
        assert task.scorer.headline(totals / 1000) == pytest.approx([found["accuracy"]])
        mcc = sk.matthews_corrcoef(truth[rows], predicted)
        assert found.get("mcc") == (pytest.approx(mcc) if len(set(truth[rows])) > 1 else None)
        assert not {"f1", "positive_label"} & found.keys()


def ranked(truth, scores):
    """scikit-learn's two metrics, each over the columns that it is defined for."""
    found = {}
    if len(some := np.flatnonzero(truth.any(axis=0))):
        found["average_precision"] = sk.average_precision_score(truth[:, some], scores[:, some])
    if len(both := np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0))):
        found["roc_auc"] = sk.roc_auc_score(truth[:, both], scores[:, both])
    return found


def test_multilabel_loss_and_ranking_equal_scikit_learns_with_ties(tmp_path):
    truth = np.random.default_rng(1).random((ROWS, len(LABELS))) < SHARES
    dev = [(f"row {n}", [LABELS[i] for i in np.flatnonzero(row)]) for n, row in enumerate(truth)]
    task, corpus = made_up.load(tmp_path, "multilabel", train=[("all", LABELS[:-1])], dev=dev)
    for rows, outputs, random in cases(30):
        outputs = outputs.round(random.choice([1, 6]))
        loss = sk.log_loss(truth[rows, :-1].ravel(), outputs.ravel(), labels=[False, True])
        expected = ranked(truth[rows], np.pad(outputs, [(0, 0), (0, 1)])) | {"loss": loss}
        assert task.scorer.raw_metrics(outputs, corpus.dev, rows) == pytest.approx(
            expected, rel=1e-5
        )


@pytest.mark.parametrize(
    ("count", "named", "positive"),
    [(2, None, "label1"), (2, "label0", "label0"), (5, "label3", "label3"), (5, None, None)],
)
def test_classify_loss_ranking_and_f1_equal_scikit_learns(tmp_path, count, named, positive):
    labels, options = LABELS[:count], Options(positive_label=named)
    truth = np.random.default_rng(1).choice(labels, ROWS, p=SHARES[:count] / SHARES[:count].sum())
    dev = [(f"row {n}", label) for n, label in enumerate(truth.tolist())]
    train = [(label, label) for label in labels]
    task, corpus = made_up.load(tmp_path, "classify", options, train=train, dev=dev)
    columns = [labels.index(positive)] if positive else slice(None)
    for rows, _, random in cases(30):
        ours, hot = truth[rows], truth[rows, None] == labels
        weights = random.integers(1, random.choice([3, 1000]), hot.shape) * (1 + hot)
        outputs = np.float32(weights / weights.sum(axis=1, keepdims=True))
        expected = ranked(hot[:, columns], outputs[:, columns])
        expected["loss"] = sk.log_loss(ours, outputs, labels=labels)
        assert task.scorer.raw_metrics(outputs, corpus.dev, rows) == pytest.approx(
            expected, rel=1e-5
        )
        if not positive and len(rows) == ROWS:
            area = sk.roc_auc_score(ours, outputs, multi_class="ovr")
            assert expected["roc_auc"] == pytest.approx(area)

        found, said = (
            task.scorer.metrics(outputs, corpus.dev, rows),
            np.take(labels, outputs.argmax(1)),
        )
        f1 = sk.f1_score(ours == positive, said == positive, zero_division=np.nan)
        assert found.get("f1", np.nan) == pytest.approx(f1, nan_ok=True)
        assert found.get("positive_label") == positive


def test_the_loss_leaves_out_labels_that_the_model_lacks_and_nan_is_no_score(tmp_path):
    train = [("a", "no"), ("b", "yes")]
    task, corpus = made_up.load(tmp_path, "classify", train=train, dev=[*train, ("c", "new")])
    outputs, last = made_up.outputs(task, ["no", "yes", "no"]), np.array([2])
    assert scoring.brief(task, outputs, corpus.dev)["loss"] == pytest.approx(-np.log(0.9))
    assert task.scorer.raw_metrics(outputs[last], corpus.dev, last) == {}
    assert "none of their labels" in task.scorer.why_undefined("loss", corpus.dev.subset(last))
    diverged = scoring.brief(task, outputs * np.nan, corpus.dev)
    assert not {"loss", "roc_auc", "average_precision"} & diverged.keys()


def baseline(folder, kind, train, dev):
    splits = {"train": train, "dev": dev}
    rows = {k: [(f"{k} {n}", label) for n, label in enumerate(v)] for k, v in splits.items()}
    task, corpus = made_up.load(folder, kind, **rows)
    return task.scorer.baseline(task.scorer.majority(corpus.train), corpus.dev).metrics(
        np.arange(len(dev))
    )


def test_the_classify_baseline_is_scikit_learns_dummy_fitted_on_train(tmp_path):
    train, dev = ["no", "yes", "yes"], ["no", "no", "no", "yes"]
    dummy = DummyClassifier().fit(train, train)
    said, scores, is_yes = dummy.predict(dev), dummy.predict_proba(dev)[:, 1], np.equal(dev, "yes")
    assert baseline(tmp_path, "classify", train, dev) == pytest.approx(
        {
            "accuracy": sk.accuracy_score(dev, said),
            "macro_f1": sk.f1_score(dev, said, average="macro"),
            "mcc": sk.matthews_corrcoef(dev, said),
            "f1": sk.f1_score(dev, said, pos_label="yes"),
            "roc_auc": sk.roc_auc_score(is_yes, scores),
            "average_precision": sk.average_precision_score(is_yes, scores),
        }
    )


def test_the_multilabel_baseline_decides_each_label_by_its_majority(tmp_path):
    hot = np.random.default_rng(0).random((2, 40, 3)) < [0.8, 0.3, 0.1]
    train, dev = ([[LABELS[i] for i in np.flatnonzero(row)] for row in split] for split in hot)
    said = DummyClassifier().fit(hot[0], hot[0]).predict(hot[1])
    expected = {
        f"{kind}_f1": sk.f1_score(hot[1], said, average=kind) for kind in ("micro", "macro")
    }
    expected |= ranked(hot[1], said) | {"score": np.mean(list(expected.values()))}
    assert baseline(tmp_path, "multilabel", train, dev) == pytest.approx(expected)


def test_the_regress_baseline_is_the_training_mean(tmp_path):
    train, dev = [1.0, 2.5, 7.0], [0.5, 4.0]
    error = sk.mean_squared_error(dev, DummyRegressor().fit(train, train).predict(dev))
    found = baseline(tmp_path, "regress", train, dev)
    assert found == pytest.approx({"loss": error, "rmse": error**0.5})
