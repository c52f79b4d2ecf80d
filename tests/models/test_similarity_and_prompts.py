"""A model of sentence-transformers keeps its own similarity and its own prompts."""

import json

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

import trainer
from tests import runs
from tests.support import TINY

THINGS = ["kettle", "lamp", "router", "printer", "fridge", "camera", "boiler", "radio"]
QUERIES = [f"how do I reset the {thing}" for thing in THINGS]
PASSAGES = [f"Hold the button under the {thing} for five seconds to reset it." for thing in THINGS]


@pytest.fixture
def pairs(tmp_path):
    rows = [{"query": a, "passage": b} for a, b in zip(QUERIES, PASSAGES, strict=True)]
    return runs.write_rows(tmp_path / "pairs.jsonl", rows)


def saved(folder, **options):
    model = SentenceTransformer(TINY, device="cpu", **options)
    model.save(str(folder), create_model_card=False)
    return model


def exported(model, folder):
    runs.here("export", "--model", model, "--format", "sentence-transformers", "--output", folder)
    return SentenceTransformer(str(folder), device="cpu")


@pytest.mark.parametrize("name", ["dot", "euclidean", "manhattan"])
def test_predict_evaluate_and_export_keep_the_similarity(pairs, tmp_path, capsys, name):
    peer = saved(model := tmp_path / "model", similarity_fn_name=name)
    scores = peer.similarity(peer.encode(QUERIES), peer.encode(PASSAGES)).numpy()
    runs.here("predict", "--model", model, "--data", pairs, "--output", tmp_path / "out")
    found = [line["score"] for line in runs.lines(tmp_path / "out")]
    np.testing.assert_allclose(found, scores.diagonal(), rtol=1e-4)
    assert name != "dot" or found[0] == pytest.approx(90.998, abs=2e-3)

    capsys.readouterr()
    runs.here("evaluate", "--model", model, "--data", pairs, "--json")
    ours, logits = json.loads(capsys.readouterr().out), 20 * scores.astype(float)
    ranks = (scores >= scores.diagonal()[:, None]).sum(axis=1)
    assert ours["mrr_at_10"] == pytest.approx(np.mean(1 / ranks))
    loss = np.mean(np.logaddexp.reduce(logits, axis=1) - logits.diagonal())
    assert ours["loss"] == pytest.approx(loss, rel=1e-3, abs=1e-3)
    assert exported(model, tmp_path / "export").similarity_fn_name == name


@pytest.mark.parametrize("document", [{}, {"document": "text: "}])
def test_training_keeps_the_passage_prompt(pairs, tmp_path, document):
    own = {"query": "query: ", "passage": "passage: "} | document
    saved(tmp_path / "model", prompts=dict(own), similarity_fn_name="dot")
    flags = "--train", pairs, "--max-steps", 1, "--dev-fraction", 0, "--output", tmp_path / "run"
    runs.here("--model", tmp_path / "model", *flags)
    peer = exported(tmp_path / "run", tmp_path / "export")
    assert (peer.prompts, peer.similarity_fn_name) == ({"document": "passage: "} | own, "cosine")
    scores = peer.similarity_pairwise(peer.encode_query(QUERIES), peer.encode_document(PASSAGES))
    found = [row["score"] for row in trainer.load(tmp_path / "run").predict(QUERIES, PASSAGES)]
    np.testing.assert_allclose(found, scores, atol=1e-5)
