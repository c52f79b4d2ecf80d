"""A tagger's scores, against seqeval and scikit-learn."""

import random

import numpy as np
import pytest
from seqeval import metrics as seqeval
from sklearn.metrics import f1_score

from tests.data.reading import load, save
from trainer.data.rows import Row
from trainer.data.settings import ReadSettings
from trainer.inference import scoring
from trainer.inference.seen_texts import SeenTexts
from trainer.tasks.base import create
from trainer.tasks.card import Card
from trainer.tasks.tag.schema import Sentences
from trainer.tasks.tag.tagging import Sentence
from trainer.text.tokens import by_row

BIO = ["O", "O", "B-a", "I-a", "B-b-c", "I-b-c"]
BIOES = [*BIO, "E-a", "S-a", "E-b-c", "S-b-c"]


def scored(tmp_path, columns, only_in_dev=(), **constant):
    """The scores of random tags, broken sequences and all; with the true and predicted tags."""
    chance = random.Random(0)

    def rows(extra):
        for number in range(60):
            words = [f"w{number}"] * chance.randint(1, 8)
            tags = {k: chance.choices([*v, *extra], k=len(words)) for k, v in columns.items()}
            yield {"tokens": words, **tags, **constant}

    train, dev = list(rows([])), list(rows(only_in_dev))
    files = save(tmp_path / "train", train), save(tmp_path / "dev", dev)
    read = ReadSettings(label_column=tuple(columns))
    corpus = load(files[0], Sentences(), read=read, dev=files[1])
    task = create(Card("tag", "crf", corpus.labels, 128, details=corpus.schema.details()))
    truth = corpus.dev.targets(np.arange(60))
    guesses = np.random.default_rng(0).integers(
        [len(set(v)) for v in columns.values()], size=truth.shape
    )
    ids = np.where((np.arange(len(truth))[:, None] % 3 > 0) & (truth >= 0), truth, guesses)
    ones, losses = np.ones_like(ids), np.where(truth < 0, 100, 2)
    outputs = by_row(np.stack([ids, ones, losses], 2).astype("f4"), corpus.dev.counts("target"))
    read = [Row("", extra=Sentence(row["tokens"], {}, {})) for row in dev]
    predicted = [record["tags"] for record in task.predictions(outputs, read)]
    seen_texts = SeenTexts.of(corpus, (), None, task.scorer.majority(corpus.train))
    return scoring.score(task, outputs, corpus.dev, seen_texts)["all_rows"], dev, predicted


@pytest.mark.parametrize("tags", [BIO, BIOES], ids=["BIO", "BIOES"])
def test_span_scores_equal_seqevals(tmp_path, tags):
    scores, dev, predicted = scored(tmp_path, {"tags": tags}, only_in_dev=["B-new"])
    truth = [row["tags"] for row in dev]
    assert 0.2 < scores["f1"] < 0.9
    for name in ("f1", "precision", "recall", "accuracy"):
        assert scores[name] == pytest.approx(getattr(seqeval, f"{name}_score")(truth, predicted))
    report = seqeval.classification_report(truth, predicted, output_dict=True, zero_division=0)
    assert list(scores["per_label"]) == ["a", "b-c", "new"]
    for label, entry in scores["per_label"].items():
        assert entry["f1"] == pytest.approx(report[label]["f1-score"])
        assert entry["support"] == report[label]["support"]
    assert scores["per_label"]["new"]["note"] == "not one of the model's labels"
    assert scores["interval"]["low"] < scores["f1"] < scores["interval"]["high"]
    assert scores["loss"] == 2  # without the sentences that have the new tag
    outside = [["O"] * len(row) for row in truth]
    assert (scores["baseline"]["predicts"], scores["baseline"]["f1"]) == ("the tag O", 0)
    assert scores["baseline"]["accuracy"] == pytest.approx(seqeval.accuracy_score(truth, outside))


def test_each_column_is_scored_on_its_own(tmp_path):
    scores, dev, predicted = scored(tmp_path, {"ner": BIO, "pos": ["NOUN", "VERB", "SYM"]})
    sides = {k: ([row[k] for row in dev], [its[k] for its in predicted]) for k in ("ner", "pos")}
    ner, pos = scores["per_column"].values()
    assert ner["f1"] == pytest.approx(seqeval.f1_score(*sides["ner"]))
    assert ner["accuracy"] == pytest.approx(seqeval.accuracy_score(*sides["ner"]))
    assert pos["f1"] == pytest.approx(seqeval.accuracy_score(*sides["pos"])) == pos["accuracy"]
    assert scores["accuracy"] == pytest.approx((ner["accuracy"] + pos["accuracy"]) / 2)
    assert {"ner: a", "pos: SYM"} < scores["per_label"].keys()


def test_argument_f1_leaves_the_predicate_out(tmp_path):
    arguments = ["ARG0", "C-ARG1", "R-ARG0"]
    scores, dev, predicted = scored(tmp_path, {"tags": ["_", "V", "C-V", *arguments]}, predicate=0)
    truth = [tag for row in dev for tag in row["tags"]]
    expected = f1_score(truth, np.concatenate(predicted), labels=arguments, average="micro")
    assert scores["f1"] == pytest.approx(expected)
    assert list(scores["per_label"]) == arguments
