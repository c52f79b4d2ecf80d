"""Real fine-tuned models, with no flags, against transformers and sentence-transformers.

`-s` prints the largest differences.
"""

import json

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss

from tests import runs
from tests.published.models import predict
from tests.serving.models import scores

TEXTS = [
    "Angela Merkel met Siemens managers in Munich before the World Cup.",
    "A warm, funny and thoroughly engaging film!",
    "Berlin has 3,520,031 inhabitants in an area of 891.82 square kilometres.",
    "São Paulo's cafés were dull, said Zoë of the BBC.",
    "How many people live in Berlin?",
]
LONG = " ".join(TEXTS * 9)  # over 512 tokens


def agree(name, found, expected):
    difference = np.abs(np.asarray(found) - np.asarray(expected)).max()
    print(f"\n{name}: {difference:.1e}")
    assert difference < 1e-4


def test_a_tagger(tmp_path, capsys):
    name = "dslim/bert-base-NER"
    records, _ = predict(name, [{"text": text} for text in TEXTS], tmp_path)
    runs.here("evaluate", "--model", name, "--data", tmp_path / "out.jsonl", "--json")
    assert json.loads(capsys.readouterr().out)["f1"] == 1
    model = transformers.AutoModelForTokenClassification.from_pretrained(name)
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained(name), []
    for text, record in zip(TEXTS, records, strict=True):
        encoded = tokenizer(text, return_tensors="pt")
        firsts = [encoded.char_to_token(start) for start, _ in record["offsets"]]
        with torch.no_grad():
            best = model(**encoded).logits[0, firsts].softmax(-1).max(-1)
        assert record["tags"] == [model.config.id2label[n] for n in best.indices.tolist()]
        expected += best.values.tolist()
    agree(name, [score for record in records for score in record["scores"]], expected)
    assert (records[0]["spans"][0]["text"], records[0]["spans"][0]["label"]) == (
        "Angela Merkel",
        "PER",
    )


def test_a_cross_encoder(tmp_path):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [(TEXTS[-1], passage) for passage in (*TEXTS[:-1], LONG)]
    records, _ = predict(name, [{"query": a, "passage": b} for a, b in pairs], tmp_path)
    agree(name, [record["label"] for record in records], CrossEncoder(name).predict(pairs))
    assert [record["score"] for record in records] == [record["label"] for record in records]


def test_a_reranker_trains_on_from_its_own_loss(tmp_path):
    name, marks = "cross-encoder/ms-marco-MiniLM-L6-v2", torch.tensor([0, 1, 1, 0])
    rows = [{"query": TEXTS[-1], "passage": TEXTS[1:3], "negatives": [TEXTS[0], TEXTS[3]]}]
    given = "--train", runs.write_rows(tmp_path / "rows", rows), "--dev-fraction", 0, "--dropout", 0
    said = runs.here("--model", name, *given, "--max-steps", 1, "--output", tmp_path / "run")
    assert "Task: rerank" in said
    loss = BinaryCrossEntropyLoss(CrossEncoder(name).eval())([TEXTS[-1:] * 4, TEXTS[:4]], marks)
    agree(f"{name}, loss", runs.losses(tmp_path / "run"), [loss.item()])


def test_a_classifier(tmp_path):
    name, texts = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", [*TEXTS, LONG]
    records, _ = predict(name, [{"text": text} for text in texts], tmp_path)
    theirs = transformers.pipeline("text-classification", name)(texts, top_k=None, truncation=True)
    by_label = [{each["label"]: each["score"] for each in row} for row in theirs]
    agree(name, scores(records), [[row[k] for k in records[0]["scores"]] for row in by_label])
    assert [record["label"] for record in records] == [row[0]["label"] for row in theirs]
