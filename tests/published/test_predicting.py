"""Models that were fine-tuned elsewhere, against transformers and sentence-transformers."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch
from sentence_transformers import CrossEncoder

import trainer
from tests import runs
from tests.models.tiny import TYPES
from tests.published.models import PAIRS, TAGS, TEXTS, WORDS, Model, close, edit, predict
from tests.serving.models import export, scores
from trainer.inference import saved

MOODS = ("POSITIVE", "NEUTRAL", "NEGATIVE")
ROWS = [{"text": text} for text in TEXTS]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("classifier") / "model", MOODS)


@pytest.fixture
def evaluate(tmp_path, capsys):
    def run(model, data, status=0):
        data = runs.write_rows(tmp_path / "data.jsonl", data) if isinstance(data, list) else data
        said = runs.here("evaluate", "--model", model, "--data", data, "--json", status=status)
        return json.loads(capsys.readouterr().out or "{}"), said

    return run


def test_a_classifier_has_its_own_labels_and_length(tmp_path):
    labels = [f"class {letter}" for letter in "lkjihgfedcba"]
    model = Model(tmp_path / "model", labels)
    in_text_order = dict(sorted((str(at), label) for at, label in enumerate(labels)))
    edit(model.folder / "config.json", id2label=in_text_order)  # 0, 1, 10, 11, 2
    records, said = predict(model.folder, ROWS, tmp_path)
    expected = model.logits(TEXTS).softmax(-1)
    close(scores(records), expected)
    assert list(records[0]["scores"]) == labels
    assert [record["label"] for record in records] == [labels[at] for at in expected.argmax(1)]
    assert "--task classify, 12 labels, 40 tokens. It names no problem_type" in said
    assert "1 of 7 rows are too long" in said
    assert "Unused" not in said


@pytest.mark.parametrize("model_type", TYPES)
def test_every_architectures_classifier_and_tagger(tmp_path, model_type):
    model = Model(tmp_path / "classifier", MOODS, model_type=model_type)
    records, said = predict(model.folder, ROWS, tmp_path)
    close(scores(records), model.logits(TEXTS).softmax(-1))
    model = Model(tmp_path / "tagger", TAGS, "token_classifier", model_type)
    records, also = predict(model.folder, [{"tokens": words} for words in WORDS], tmp_path)
    expected = np.concatenate(model.by_word(WORDS))
    close(np.concatenate([record["scores"] for record in records]), expected.max(1))
    assert [tag for r in records for tag in r["tags"]] == [TAGS[n] for n in expected.argmax(1)]
    assert "Unused" not in said + also


@pytest.mark.parametrize("labels", [MOODS, ("toxic",)])
def test_a_multi_label_classifier(tmp_path, labels):
    model = Model(tmp_path / "model", labels, problem_type="multi_label_classification")
    records, expected = trainer.load(model.folder).predict(TEXTS), model.logits(TEXTS).sigmoid()
    close(scores(records), expected)
    chosen = [[name for name, p in zip(labels, row, strict=True) if p > 0.5] for row in expected]
    assert [record["labels"] for record in records] == chosen


@pytest.mark.parametrize("problem", ["regression", None])
def test_one_output_is_taken_as_it_is(tmp_path, problem):
    model = Model(tmp_path / "model", 1, problem_type=problem)
    rows = [{"query": a, "passage": b} for a, b in zip(TEXTS, PAIRS, strict=True)]
    records, said = predict(model.folder, rows, tmp_path)
    close([record["label"] for record in records], model.logits(TEXTS, PAIRS)[:, 0])
    assert ("records no activation" in said) == (problem is None)


@pytest.mark.parametrize("recorded", ["by the library", "in config.json", "before version 4"])
def test_a_cross_encoder_has_its_recorded_activation(tmp_path, recorded):
    folder, pairs = Model(tmp_path / "model", 1).folder, list(zip(TEXTS, PAIRS, strict=True))
    if recorded == "by the library":
        CrossEncoder(str(folder), max_length=24).save_pretrained(str(folder := tmp_path / "saved"))
    elif recorded == "in config.json":
        edit(folder / "config.json", sentence_transformers={"activation_fn": "torch.nn.Tanh"})
    else:
        edit(folder / "config.json", sbert_ce_default_activation_function="torch.nn.Identity")
    model, expected = trainer.load(folder), CrossEncoder(str(folder)).predict(pairs)
    close([record["label"] for record in model.predict(TEXTS, PAIRS)], expected)
    with pytest.raises(trainer.TrainerError, match="trained on pairs of texts, but this call"):
        model.predict(TEXTS)
    export(folder, "huggingface", tmp_path / "export")
    close(CrossEncoder(str(tmp_path / "export")).predict(pairs), expected)


def test_a_model_of_entailment_needs_pairs(tmp_path):
    model = Model(tmp_path / "model", ("CONTRADICTION", "NEUTRAL", "ENTAILMENT"))
    assert "trained on pairs of texts" in predict(model.folder, ROWS, tmp_path, status=2)[1]


def test_a_tagger_is_right_on_its_own_predictions(tmp_path, evaluate):
    model = Model(tmp_path / "model", TAGS, "token_classifier")
    records, _ = predict(model.folder, [{"tokens": words} for words in WORDS], tmp_path)
    expected = model.by_word(WORDS)
    close(np.concatenate([r["scores"] for r in records]), np.concatenate(expected).max(1))
    numbers = [each.argmax(1).tolist() for each in expected]
    assert [record["tags"] for record in records] == [[TAGS[n] for n in row] for row in numbers]
    assert {span["label"] for record in records for span in record["spans"]} == {"PLACE", "DAY"}
    rows = [{"tokens": words, "ner_tags": row} for words, row in zip(WORDS, numbers, strict=True)]
    found, said = evaluate(model.folder, rows)
    assert found["f1"] == found["accuracy"] == 1
    assert "numbers stand for labels (0 is 'O')" in said
    assert len(trainer.load(model.folder).predict([WORDS[0] * 30])[0]["tags"]) == 30 * len(WORDS[0])


@pytest.mark.parametrize(
    ("tags", "types"),
    [
        (("O", "S-DAY", "B-DAY", "I-DAY", "E-DAY"), ("DAY",)),
        (("O", "DAY-B", "DAY-I"), ("DAY",)),
        (("[PAD]", "O", "B-DAY", "I-DAY", "X"), ("DAY",)),
        (("NOUN", "VERB", "X"), ("NOUN", "VERB", "X")),
    ],
)
def test_tag_schemes(tmp_path, tags, types):
    model = Model(tmp_path / "model", tags, "token_classifier")
    assert saved.read_trained(str(model.folder)).card.labels == types


def test_labels_in_data_may_be_numbers_or_in_another_case(classifier, evaluate, tmp_path):
    best = classifier.logits(TEXTS).argmax(1).tolist()
    for written in (range(3), [mood.lower() for mood in MOODS]):
        rows = [{"text": text, "label": written[n]} for text, n in zip(TEXTS, best, strict=True)]
        assert evaluate(classifier.folder, rows)[0]["accuracy"] == 1
    # A file that numbers its own names in another order is read by those names.
    names = {"label": {"_type": "ClassLabel", "names": ["neutral", "negative", "positive"]}}
    table = pa.table({"text": TEXTS, "label": [(n + 2) % 3 for n in best]})
    about = {"huggingface": json.dumps({"info": {"features": names}})}
    pq.write_table(table.replace_schema_metadata(about), tmp_path / "data.parquet")
    assert evaluate(classifier.folder, tmp_path / "data.parquet")[0]["accuracy"] == 1


def test_labels_without_names_count_from_zero(tmp_path, evaluate):
    model = Model(tmp_path / "model", 2)
    best = model.logits(TEXTS).argmax(1).tolist()
    found, said = evaluate(
        model.folder, [{"text": text, "label": n} for text, n in zip(TEXTS, best, strict=True)]
    )
    assert (found["accuracy"], list(found["per_label"])) == (1, ["LABEL_0", "LABEL_1"])
    assert "Its labels have no names" in said
    from_one = [{"text": text, "label": 1 + at % 2} for at, text in enumerate(TEXTS)]
    said = evaluate(model.folder, from_one, status=2)[1]
    assert "line 2: there is no label 2: the model numbers them 0 to 1" in said


def test_labels_that_the_model_lacks(classifier, evaluate):
    rows = [{"text": text, "label": "good"} for text in TEXTS]
    said = evaluate(classifier.folder, rows, status=2)[1]
    assert "(good) is one of the model's (POSITIVE, NEUTRAL, NEGATIVE)" in said
    rows[0]["label"] = "NEUTRAL"
    assert "labels that the model lacks" in evaluate(classifier.folder, rows)[1]


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"problem_type": "regression"}, "predicts 3 numbers for each row"),
        ({"architectures": ["BertForMultipleChoice"]}, "names BertForMultipleChoice"),
        ({"id2label": {"0": "a", "1": "b"}}, "has no output layer for the 2 labels"),
        ({"id2label": {"1": "a", "2": "b", "3": "c"}}, "does not name 0, 1, 2"),
        ({"id2label": {"0": "a", "1": "b", "2": "a"}}, "has 'a' more than once"),
        (
            {"id2label": {"0": "a"}, "sbert_ce_default_activation_function": "mine.Sigmoid"},
            "has the activation mine.Sigmoid",
        ),
    ],
)
def test_a_head_that_cannot_be_run_is_refused_but_the_encoder_loads(tmp_path, changes, why):
    folder = Model(tmp_path / "model", MOODS).folder
    edit(folder / "config.json", **changes)
    assert why in predict(folder, ROWS, tmp_path, status=2)[1]
    assert not saved.read_with_head(str(folder)).predicts


def test_embedding_takes_no_notice_of_the_head(classifier):
    text = " ".join(WORDS[0] * 10)
    model = trainer.load(classifier.folder)
    np.testing.assert_array_equal(model.embed([text]), model.embed([text], max_length=128))


def test_pytorch_weights_are_read_and_unused_ones_named(classifier, tmp_path):
    folder = Model(tmp_path / "model", MOODS).folder
    stored = safetensors.numpy.load_file(folder / "model.safetensors")
    extra = ("crf.transitions", "bert.encoder.layer.1.adapter.up", "bert.embeddings.position_ids")
    stored |= dict.fromkeys(extra, np.zeros(3))
    torch.save({k: torch.tensor(v) for k, v in stored.items()}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    records, said = predict(folder, ROWS, tmp_path)
    close(scores(records), classifier.logits(TEXTS).softmax(-1))
    assert f"Unused weights of {folder}: bert.encoder.layer.1.adapter, crf.\n" in said


def test_a_published_model_exports_as_a_graph(classifier, tmp_path):
    assert "differs from `predict`" in export(classifier.folder, "pb", tmp_path / "export")
    about = json.loads((tmp_path / "export" / "export.json").read_text())
    assert (about["task"], about["labels"], about["max_length"]) == ("classify", list(MOODS), 40)
