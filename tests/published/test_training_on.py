"""A run that starts from a fine-tuned model keeps its head, label by label."""

import numpy as np
import pytest

from tests import runs
from tests.published.models import PAIRS, TAGS, TEXTS, WORDS, Model, close, edit, predict
from tests.support import shared
from trainer.models import weights
from trainer.models.pretrained import describe
from trainer.tasks.head_match import match_labels

STILL = ("--max-steps", 1, "--learning-rate", 1e-9, "--dev-fraction", 0)  # It stays as it starts.
NAMELESS = ("LABEL_0", "LABEL_1", "LABEL_2")


def train_on(model, rows, output, *flags):
    data = runs.write_rows(output.with_suffix(".jsonl"), rows)
    said = runs.here("--model", model, "--train", data, "--output", output, *STILL, *flags)
    return runs.weights(output), said


def labelled(*labels):
    return [{"text": text, "label": labels[at % len(labels)]} for at, text in enumerate(TEXTS)]


def tagged(**columns):
    return [
        {"tokens": words}
        | {
            name: [tags[at % len(tags)] for at in range(len(words))]
            for name, tags in columns.items()
        }
        for words in WORDS
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "listed", "places"),
    [
        ("bca", "abc", False, [1, 2, 0]),
        ("cx", "abc", False, [2, -1]),
        (("neg", "pos"), ("POS", "NEG"), False, [1, 0]),
        (("Aa", "AA"), ("aa", "AA"), False, [-1, 1]),
        ("012", "abc", False, [0, 1, 2]),
        ("01", "abc", False, [-1, -1]),
        ("0123", NAMELESS, False, [0, 1, 2, -1]),
        ("12", NAMELESS, False, [1, 2]),
        ("123", NAMELESS, False, [-1, -1, -1]),
        ("abc", NAMELESS, False, [-1, -1, -1]),
        ("cba", NAMELESS, True, [0, 1, 2]),
    ],
)
def test_which_labels_match(ours, theirs, listed, places):
    assert match_labels(ours, theirs, listed).places.tolist() == places


def test_rows_follow_their_labels_from_a_published_model_and_from_a_run(tmp_path):
    model = Model(tmp_path / "model", ("c", "b", "a"), model_type="roberta")
    head = model.network.classifier
    weight, bias = "classifier.out_proj.weight", "classifier.out_proj.bias"
    theirs = head.out_proj.weight.detach().numpy()
    first, said = train_on(model.folder, labelled(*"acd"), tmp_path / "one", "--no-keep-labels")
    close(first["classifier.dense.weight"], head.dense.weight.detach())
    close(first[weight][:2], theirs[[2, 0]])
    assert not np.isclose(first[weight][2], theirs, atol=1e-3).all(axis=1).any()
    assert "is kept. New labels: d. Dropped labels: b.\n" in said
    assert "New weights" not in said
    assert "Unused weights" not in said

    second, said = train_on(
        tmp_path / "one", labelled(*"cde"), tmp_path / "two", "--task", "multilabel"
    )
    close(second[weight][:2], first[weight][1:])
    close(second[bias][:2], first[bias][1:])
    assert second[bias][2] == pytest.approx(np.log(2.5 / 5.5))  # 2 rows of 7
    assert "It was for --task classify. New labels: e." in said


def test_what_is_dropped_or_new_is_said(tmp_path):
    folder = Model(tmp_path / "model", TAGS, "token_classifier").folder
    said = train_on(folder, labelled(*"abcde"), tmp_path / "run", "--layers", 1)[1]
    assert "starts anew" in said
    assert "New weights: mean_classifier.\n" in said
    assert f"Unused weights of {folder}: bert.encoder.layer.1, classifier.\n" in said


def test_a_google_checkpoints_unused_weights_are_said(capsys):
    model = describe(str(shared("tf1-checkpoints/toy")))
    weights.say_unused(model.location, model.config, ())
    assert capsys.readouterr().err.endswith(
        ": bert.pooler, cls.predictions, cls.seq_relationship.\n"
    )


def test_a_cross_encoder_starts_from_its_own_scores(tmp_path):
    model = Model(tmp_path / "model", 1, model_type="distilbert")
    edit(model.folder / "config.json", sentence_transformers={"activation_fn": "torch.nn.Sigmoid"})
    rows = [{"text": a, "text_pair": b, "label": len(a)} for a, b in zip(TEXTS, PAIRS, strict=True)]
    said = train_on(model.folder, rows, tmp_path / "run", "--task", "regress", "--max-length", 40)[
        1
    ]
    assert "Its Sigmoid is dropped" in said
    found = [record["label"] for record in predict(tmp_path / "run", rows, tmp_path)[0]]
    close(found, model.logits(TEXTS, PAIRS)[:, 0])


def test_a_crf_starts_from_a_published_tagger(tmp_path):
    model = Model(tmp_path / "model", TAGS, "token_classifier", "modernbert")
    rows = tagged(tags=("B-DAY", "I-DAY", "O", "B-ITEM"))
    found, said = train_on(
        model.folder, rows, tmp_path / "run", "--head", "crf", "--no-keep-labels"
    )
    # Its tags are B-DAY, B-ITEM, I-DAY and O.
    theirs = model.network.classifier.weight.detach().numpy()
    close(found["tagger.emissions.weight"][[0, 2, 3]], theirs[[3, 4, 0]])
    close(found["head.dense.weight"], model.network.head.dense.weight.detach())
    assert "New labels: B-ITEM. Dropped labels: B-PLACE, I-PLACE." in said
    assert "New weights: tagger.ends, tagger.starts, tagger.transitions." in said


def test_a_crf_keeps_its_transitions_and_features_by_name(small_inputs, tmp_path):
    def flags(*columns):
        chosen = (word for name in columns for word in ("--label-column", name))
        return ("--task", "tag", "--feature-column", "shape", "--no-keep-labels", *chosen)

    rows = tagged(one="pq", two="abc", shape="xy")
    moving = (*flags("one", "two"), "--learning-rate", 0.1, "--max-steps", 2)
    before, _ = train_on(small_inputs / "bert", rows, tmp_path / "one", *moving)
    rows = tagged(two="bcde", three="pq", shape="yz")
    after, said = train_on(tmp_path / "one", rows, tmp_path / "two", *flags("two", "three"))
    transitions = before["tagger.transitions.bias"][1, 1:, 1:]
    assert np.abs(transitions).min() > 1e-3
    close(after["tagger.transitions.bias"][0, :2, :2], transitions)
    close(after["tagger.transitions.bias"][0, 2:], 0)
    close(after["tagger.transitions.bias"][1], 0)
    close(after["tagger.ends.bias"][0, :2], before["tagger.ends.bias"][1, 1:])
    close(after["tagger.emissions.weight"][:2], before["tagger.emissions.weight"][4:])
    close(after["tagger.feature.0.weight"][0], before["tagger.feature.0.weight"][1])
    assert "The column 'three' is new. The column 'one' is dropped." in said
