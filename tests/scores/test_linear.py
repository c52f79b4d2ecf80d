"""The linear baseline, and which of two labels is the positive one."""

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from tests import runs
from tests.scores import made_up
from trainer.data.settings import ReadSettings
from trainer.inference import scoring
from trainer.inference.seen_texts import SeenTexts
from trainer.report import scores as shown
from trainer.tasks import linear
from trainer.tasks.base import Setup, create
from trainer.tasks.card import Card

ROWS = [(row["text"], row["labels"][0]) for row in runs.ROWS if row["labels"]]
TRAIN, DEV = ROWS[:60], ROWS[200:]


def scored(folder, train, dev, kind="classify"):
    task, corpus = made_up.load(folder, kind, train=train, dev=dev)
    seen_texts = SeenTexts.of(corpus, (), None, task.scorer.majority(corpus.train))
    baselines = {
        "linear_baseline": task.scorer.linear_baselines(corpus.train, corpus.scored)["dev"]
    }
    outputs = made_up.outputs(task, [task.card.labels[0]] * len(dev))
    return scoring.score(task, outputs, corpus.dev, seen_texts, baselines)


def test_it_scores_as_scikit_learns_own_pipeline_and_a_model_that_loses_is_told(tmp_path):
    found = scored(tmp_path, TRAIN, DEV + TRAIN[:20])
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), sublinear_tf=True)
    peer = make_pipeline(make_union(words, characters), LinearSVC()).fit(*zip(*TRAIN, strict=True))
    texts, truth = zip(*DEV, strict=True)
    ours = found["linear_baseline"]
    assert ours["accuracy"] == pytest.approx(
        sk.accuracy_score(truth, peer.predict(texts)), abs=0.03
    )
    assert ours.keys() == found["baseline"].keys()
    assert found["all_rows"]["linear_baseline"]["examples"] == len(DEV) + 20 > ours["examples"]
    assert "loses to the linear baseline's accuracy on dev.\nTry " in shown.text({"dev": found})


def test_labels_that_all_rows_or_only_dev_rows_have_and_texts_without_words(tmp_path):
    train = [("?", ["all", "a"]), ("!", ["all"]), ("??", ["all", "a"]), ("!!", ["all"])]
    found = scored(tmp_path, train, [("???", ["all", "a", "new"]), ("!!!", ["all"])], "multilabel")
    assert found["linear_baseline"]["micro_f1"] == pytest.approx(6 / 7)


def test_it_learns_from_a_bounded_sample_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_CHARACTERS", 1000)
    _, corpus = made_up.load(tmp_path, "classify", train=TRAIN)
    rows = linear.Linear(corpus.train, balanced=False).rows
    assert 0 < sum(len(corpus.train.text(row)) for row in rows[:-1]) < 1000
    said = scored(tmp_path, TRAIN, DEV)["linear_baseline"]["predicts"]
    assert f"fitted on {len(rows)} of the 60 training rows" in said


@pytest.mark.parametrize(
    ("counts", "earlier", "positive"),
    [
        ({"fraud": 1, "ok": 9}, None, "fraud"),
        ({"ham": 9, "spam": 1}, None, "spam"),
        ({"a": 5, "b": 5}, None, "b"),
        ({"0": 1, "1": 9}, None, "1"),
        ({"False": 1, "True": 9}, None, "True"),
        ({"YES": 9, "no": 1}, None, "YES"),
        ({"fraud": 9, "ok": 1}, "fraud", "fraud"),
    ],
)
def test_the_positive_label_is_the_rarer_unless_it_is_known(tmp_path, counts, earlier, positive):
    train = [(f"{label} {n}", label) for label, size in counts.items() for n in range(size)]
    task, corpus = made_up.load(tmp_path, "classify", train=train)
    parent = earlier and Card(
        "classify", "cls", corpus.labels, 9, details={"positive_label": earlier}
    )
    task = create(task.configure(Setup(corpus, ReadSettings(), "", None, None, parent)))
    outputs = made_up.outputs(task, [max(counts, key=counts.get)] * len(train))
    found = task.scorer.metrics(outputs, corpus.train, np.arange(len(train)))
    assert found["positive_label"] == positive
    assert found["f1"] == found["per_label"][positive]["f1"]
