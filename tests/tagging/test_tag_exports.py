"""Exported taggers, used as docs/tagging.md says, against the trainer's own predictions."""

import json
import re

import numpy as np
import onnxruntime
import pytest
import tokenizers

import trainer
from tests import runs, support
from tests.serving.models import export
from trainer.machine.quiet import tf
from trainer.tasks.tag.signature import TaggedWords

ROWS = [
    {"tokens": ["ann", "lee", "met", "北", "京"], "case": ["up", "down", "new", "up", "up"]},
    {"tokens": ["big-dog", "saw", "oslo"], "case": ["down", "up", "down"]},
]
ROWS = [row | {"predicate": at} for row, at in zip(ROWS, (2, 1), strict=True)]


def inputs_for(folder, tagging):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    encoded = tokenizer.encode_batch([row["tokens"] for row in ROWS], is_pretokenized=True)
    owners = np.array([[-1 if at is None else at for at in each.word_ids] for each in encoded])
    marked = (owners >= 0) & (owners != np.roll(owners, 1, axis=1))
    inputs = {
        "input_ids": [each.ids for each in encoded],
        "attention_mask": [each.attention_mask for each in encoded],
        "token_type_ids": (owners == [[row["predicate"]] for row in ROWS]) & tagging["roles"],
        "word_mask": marked,
    }
    for feature in tagging["features"]:
        ids = {value: at for at, value in enumerate(feature["values"], 1)}
        inputs["feature_ids"] = np.zeros((*marked.shape, 1))
        inputs["feature_ids"][marked] = [[ids.get(v, 0)] for row in ROWS for v in row["case"]]
    return {name: np.int32(array) for name, array in inputs.items()}


def served(folder, form, inputs):
    if form == "onnx":
        return onnxruntime.InferenceSession(folder / "model.onnx").run(["tags", "scores"], inputs)
    if form == "savedmodel":
        model = tf.saved_model.load(str(folder))
        found = model.signatures["serving_default"](**inputs)
        return found["tags"].numpy(), found["scores"].numpy()
    with tf.Graph().as_default() as graph:
        definition = tf.compat.v1.GraphDef.FromString((folder / "model.pb").read_bytes())
        tf.import_graph_def(definition, name="")
    with tf.compat.v1.Session(graph=graph) as session:
        return session.run(["tags:0", "scores:0"], {f"{k}:0": v for k, v in inputs.items()})


def expected(run, key):
    """[words, columns]"""
    found = (record[key] for record in trainer.load(run, device="cpu").predict(ROWS))
    return np.hstack([list(its.values()) if isinstance(its, dict) else [its] for its in found]).T


@pytest.mark.parametrize(
    ("name", "form"), [("crf", "pb"), ("roles", "savedmodel"), ("roles", "onnx")]
)
def test_a_graph_decodes_as_predict_does(taggers, tmp_path, name, form):
    if form == "savedmodel":  # A process that has not trained builds another kind of loop.
        support.trainer("export", "--model", taggers[name], "--format", form, "--output", tmp_path)
    else:
        export(taggers[name], form, tmp_path)
    tagging = json.loads((tmp_path / "export.json").read_text())["tagging"]
    inputs = inputs_for(tmp_path, tagging)
    # With a row of zeros, and padding on the left.
    inputs = {k: np.pad(v, [(1, 0), (3, 0), (0, 0)][: v.ndim]) for k, v in inputs.items()}
    tags, scores = served(tmp_path, form, inputs)
    marked = inputs["word_mask"] == 1
    columns = [column["values"] for column in tagging["columns"]]
    names = [[its[at] for its, at in zip(columns, word, strict=True)] for word in tags[marked]]
    assert names == expected(taggers[name], "tags").tolist()
    np.testing.assert_allclose(scores[marked], expected(taggers[name], "scores"), atol=1e-4)
    assert (tags[~marked] == -1).all()


def test_int8_tags_in_windows_and_counts_the_changes(taggers, tag_inputs, tmp_path):
    flags = ("predict", "--model", taggers["crf"], "--data", tag_inputs / "dev.jsonl", "--output")
    runs.here(*flags, tmp_path / "fp32")
    said = runs.here(*flags, tmp_path / "int8", "--precision", "int8")
    exact, found = (
        np.hstack([list(line["tags"].values()) for line in runs.lines(tmp_path / name)])
        for name in ("fp32", "int8")
    )
    assert (exact == found).mean() > 0.9
    changed = int(re.search(rf"tags {exact.size}, changed (\d+),", said)[1])
    assert changed == pytest.approx((exact != found).sum(), abs=1)


def test_transformers_gets_the_softmax_head(taggers, tmp_path):
    import torch
    import transformers

    export(taggers["softmax"], "huggingface", tmp_path)
    inputs = inputs_for(tmp_path, json.loads((tmp_path / "export.json").read_text())["tagging"])
    marked = inputs.pop("word_mask") == 1
    model = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path)
    logits = model(**{name: torch.tensor(array) for name, array in inputs.items()}).logits
    scores, tags = logits.detach()[marked].softmax(1).max(1)
    names = [[model.config.id2label[tag]] for tag in tags.tolist()]
    assert names == expected(taggers["softmax"], "tags").tolist()
    np.testing.assert_allclose(scores[:, None], expected(taggers["softmax"], "scores"), atol=1e-4)


def test_transformers_has_no_crf(taggers, tmp_path):
    assert "no head like --head crf" in export(taggers["crf"], "huggingface", tmp_path, "--lossy")
    assert json.loads((tmp_path / "export.json").read_text())["tagging"] is None


def test_wrong_tags_are_caught_and_not_written(taggers, tmp_path, monkeypatch):
    right = TaggedWords.served
    monkeypatch.setattr(TaggedWords, "served", lambda self, x, inputs: right(self, x[::-1], inputs))
    assert "the export differs" in export(taggers["softmax"], "pb", tmp_path / "out", status=1)
    assert not (tmp_path / "out").exists()
