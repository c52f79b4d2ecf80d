"""A retrieval model from its training to its exports, against sentence-transformers."""

import json
import re
import shutil

import numpy as np
import pytest
import scipy.stats
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

import trainer
from tests import runs, support
from tests.retrieval import made_up
from trainer.inference import forward
from trainer.tasks.retrieval import SEARCH_METRICS, nearest

PROMPTS = {"query": "where? ", "document": "the "}
TRAIN, CORPUS = made_up.pairs(0, 60, 1), made_up.TEXTS[70:200]
# Some queries have several answers, one has twelve, and one is also in train.
DEV = [*made_up.pairs(60, 100), TRAIN[0]]
DEV += [DEV[n // 2] | {"passage": DEV[10 + n]["passage"]} for n in range(8)]
DEV += [DEV[9] | {"passage": text} for text in made_up.TEXTS[100:111]] + [DEV[1]]
DEV[5] = DEV[5] | {"negatives": ["<b>a parcel</b>"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrieval")
    runs.write_rows(folder / "train.jsonl", TRAIN)
    runs.write_rows(folder / "dev.jsonl", DEV)
    runs.write_rows(folder / "corpus.jsonl", [{"text": text} for text in [*CORPUS, CORPUS[50]]])
    return folder


@pytest.fixture(scope="module")
def flags(small_inputs, folder):
    return (
        *("--task", "retrieval", "--model", small_inputs / "bert", "--learning-rate", 3e-3),
        *("--train", folder / "train.jsonl", "--dev", folder / "dev.jsonl", "--log-every", 1),
        *("--corpus", folder / "corpus.jsonl", "--matryoshka-dim", 8, "--max-steps", 30),
        *("--query-prompt", PROMPTS["query"], "--passage-prompt", PROMPTS["document"]),
        *("--checkpoint-every", 20, "--eval-every", 10),
    )


def train_in_small_blocks(*flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forward, "ROWS_AT_ONCE", 32)
        patch.setattr(nearest, "CELLS_AT_ONCE", 256)
        patch.setattr(nearest, "PASSAGES_AT_ONCE", 20)
        return runs.here(*flags)


@pytest.fixture(scope="module")
def run(flags, folder):
    train_in_small_blocks(*flags, "--output", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def exported(run, folder):
    runs.here(
        "export", "--model", run, "--format", "sentence-transformers", "--output", folder / "st"
    )
    return SentenceTransformer(str(folder / "st"), device="cpu")


def peer_scores(model, rows, corpus=(), width=None):
    answers, passages = {}, {*corpus}
    for row in rows:
        answers.setdefault(row["query"], set()).add(row["passage"])
    passages |= {text for row in DEV for text in (row["passage"], *row.get("negatives", ()))}
    found = InformationRetrievalEvaluator(
        {text: text for text in answers}, {x: x for x in passages}, answers, truncate_dim=width
    )(model)
    scores = {name: found[f"cosine_{name.replace('_at_', '@')}"] for name in SEARCH_METRICS}
    return scores | {"queries": len(answers), "passages": len(passages)}


def assert_has(scores, expected):
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_scores_over_a_corpus(run, exported, small_inputs):
    headline = runs.summary(run)["dev"]
    dev = headline["all_rows"]
    assert_has(dev, peer_scores(exported, DEV, CORPUS))
    unseen = [row for row in DEV if row["query"] != TRAIN[0]["query"]]
    assert_has(headline, peer_scores(exported, unseen, CORPUS))
    assert_has(dev, {"ndcg_at_10_dim8": peer_scores(exported, DEV, CORPUS, 8)["ndcg_at_10"]})
    untrained = SentenceTransformer(str(small_inputs / "bert"), device="cpu", prompts=PROMPTS)
    assert_has(dev["untrained"], peer_scores(untrained, DEV, CORPUS))
    assert dev["untrained"]["ndcg_at_10"] < dev["ndcg_at_10"] < 1
    assert dev["interval"]["low"] < dev["ndcg_at_10"] < dev["interval"]["high"]
    assert (dev["interval"]["documents"], dev["seen_examples"]) == (41, 1)


def test_the_dev_loss_sets_each_answer_against_all_wrong_passages(run, exported):
    texts = {text for row in DEV for text in (row["passage"], *row.get("negatives", ()))}
    passages = np.array(sorted(texts | {*CORPUS}))
    queries = exported.encode_query([row["query"] for row in DEV])
    logits, losses = 20 * queries @ exported.encode_document(passages.tolist()).T, []
    for row, own in zip(DEV, logits, strict=True):
        right = np.isin(
            passages, [each["passage"] for each in DEV if each["query"] == row["query"]]
        )
        (answer,) = own[passages == row["passage"]]
        losses.append(np.logaddexp.reduce([answer, *own[~right]]) - answer)
    assert runs.summary(run)["dev"]["all_rows"]["loss"] == pytest.approx(np.mean(losses), rel=1e-4)


def test_evaluate_with_and_without_a_corpus(run, exported, folder, capsys):
    """The export stands for any model of sentence-transformers, which is scored as it is."""
    with_corpus = "--corpus", folder / "corpus.jsonl"
    for model, corpus, given in ((folder / "st", (), ()), (run, CORPUS, with_corpus)):
        said = runs.here(
            "evaluate", "--model", model, "--data", folder / "dev.jsonl", "--json", *given
        )
        found = json.loads(capsys.readouterr().out)  # Only the run knows which rows it has seen.
        assert_has(found["all_rows"] if model == run else found, peer_scores(exported, DEV, corpus))
    assert "of which 11 answer a query and are not in --corpus" in said


def test_the_report(run):
    page = (run / "report.html").read_text()
    for part in ("dev, untrained", "ndcg_at_10_dim8", "passages searched", "Worst mistakes on dev"):
        assert part in page
    assert "<b>a parcel" not in page


def test_a_resumed_run_keeps_the_untrained_scores_and_needs_the_same_corpus(flags, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    runs.rewind(copy, 20)
    other = runs.write_rows(tmp_path / "other.jsonl", [{"text": text} for text in CORPUS[:9]])
    assert "--corpus was" in runs.here(*flags, "--output", copy, "--corpus", other, status=2)
    said = train_in_small_blocks(*flags, "--output", copy)
    assert "before training" not in said
    assert re.search("trainer evaluate .* --corpus .*corpus.jsonl", said)
    assert runs.losses(copy) == runs.losses(run)
    assert runs.summary(copy)["dev"] == runs.summary(run)["dev"]


def test_embed_and_predict_give_the_exports_vectors(run, exported, folder, tmp_path):
    queries, passages = ([row[key] for row in DEV] for key in ("query", "passage"))
    given = "--model", run, "--data", folder / "dev.jsonl", "--output"
    runs.here("embed", *given, tmp_path / "q.npy", "--text-column", "query", "--prompt", "query")
    np.testing.assert_allclose(
        np.load(tmp_path / "q.npy"), exported.encode_query(queries), atol=1e-5
    )
    model, vectors = trainer.load(run), exported.encode_document(passages)
    np.testing.assert_allclose(model.embed(passages, prompt="passage"), vectors, atol=1e-5)

    runs.here("predict", *given, tmp_path / "scores.jsonl")
    cosines = (exported.encode_query(queries) * vectors).sum(axis=1)
    for found in (runs.lines(tmp_path / "scores.jsonl"), model.predict(queries, passages)):
        np.testing.assert_allclose([line["score"] for line in found], cosines, atol=1e-5)
    with pytest.raises(trainer.TrainerError, match="Give the passages as pairs"):
        model.predict(queries)


@pytest.mark.parametrize("kind", ["pb", "onnx", "huggingface"])
def test_the_other_exports(run, tmp_path, kind):
    lossy = ["--lossy"] * (kind == "huggingface")
    runs.here("export", "--model", run, "--format", kind, "--output", tmp_path, *lossy)
    about = json.loads((tmp_path / "export.json").read_text())
    assert about["checked"]["largest_difference"] < 1e-4
    assert about.get("dimensions") == (None if kind == "huggingface" else [16, 8])


def test_a_classifiers_encoder_exports_with_mean_pooling(tmp_path):
    model = support.ROOT / "tests/released/format-1-tasks/classify/run"
    flags = ("--format", "sentence-transformers", "--output", tmp_path, "--lossy")
    said = runs.here("export", "--model", model, *flags)
    assert "with mean pooling, and not its head" in said
    theirs = SentenceTransformer(str(tmp_path), device="cpu").encode(CORPUS[:5])
    np.testing.assert_allclose(trainer.load(model).embed(CORPUS[:5]), theirs, atol=1e-5)


def test_training_goes_on_from_a_models_own_vectors(small_inputs, tmp_path):
    torch.manual_seed(0)
    parts = [modules.Transformer(str(small_inputs / "bert"))]
    parts += [modules.Pooling(16, ("mean", "cls"), include_prompt=False), modules.Dense(32, 12)]
    start = SentenceTransformer(modules=parts, device="cpu", prompts=PROMPTS)
    start.save(str(tmp_path / "start"), create_model_card=False)
    rows, one, two, written = made_up.pairs(0, 12), *(tmp_path / x for x in ("one", "two", "st"))
    given = "--task", "retrieval", "--train", runs.write_rows(tmp_path / "train.jsonl", rows)
    given += "--dev-fraction", 0, "--max-steps", 1, "--learning-rate", 0.01, "--dropout", 0

    def loss(model):
        queries = model.encode_query([row["query"] for row in rows])
        cosines = model.similarity(queries, model.encode_document([r["passage"] for r in rows]))
        return torch.nn.functional.cross_entropy(20 * cosines, torch.arange(12)).item()

    runs.here(*given, "--model", tmp_path / "start", "--output", one)
    assert runs.losses(one) == pytest.approx([loss(start)], abs=1e-4)
    runs.here("export", "--model", one, "--format", "sentence-transformers", "--output", written)
    trained = SentenceTransformer(str(written), device="cpu")
    assert not torch.equal(trained[2].linear.weight, start[2].linear.weight)
    runs.here(*given, "--model", one, "--output", two)
    assert runs.losses(two) == pytest.approx([loss(trained)], abs=1e-4)


def test_graded_pairs_are_scored_by_correlation(small_inputs, tmp_path):
    rows = [
        {
            "sentence1": row["query"],
            "sentence2": made_up.TEXTS[n + n % 2],
            "score": 4.5 - 3 * (n % 2),
        }
        for n, row in enumerate(made_up.pairs(0, 60))
    ]
    given = "--task", "retrieval", "--model", small_inputs / "bert", "--output", tmp_path / "run"
    given += "--train", runs.write_rows(tmp_path / "train.jsonl", rows[:40]), "--graded"
    given += "--dev", runs.write_rows(tmp_path / "dev.jsonl", rows[40:]), "--max-steps", 2
    said = runs.here(*given, "--best-metric", "mrr_at_10", status=2)
    assert "not scored by --best-metric mrr_at_10. Choose from: pearson, spearman" in said
    runs.here(*given)
    model = trainer.load(tmp_path / "run")
    vectors = [model.embed([row[key] for row in rows[40:]]) for key in ("sentence1", "sentence2")]
    both = np.prod(vectors, axis=0).sum(axis=1), [row["score"] for row in rows[40:]]
    gaps = np.subtract.outer(both[0], both[0])[np.less.outer(both[1], both[1])]
    cosent = np.logaddexp.reduce([0, *(20 * gaps)])
    assert runs.summary(tmp_path / "run")["dev"]["loss"] == pytest.approx(cosent, rel=1e-4)
    expected = {
        "pearson": scipy.stats.pearsonr(*both)[0],
        "spearman": scipy.stats.spearmanr(*both)[0],
    }
    dev = runs.summary(tmp_path / "run")["dev"]
    assert {name: dev[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert dev["interval"]["low"] < dev["pearson"] < dev["interval"]["high"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (("--matryoshka-dim", 17), "--matryoshka-dim 17 is more than the vectors' 16"),
        (("--freeze-layers", 2), "--freeze-layers leaves no weight to train"),
        (("--window-overlap", 4), "reads no windows"),
        (("--graded",), "so --corpus has no use"),
        (("--corpus-column", "body"), "has no column 'body' (--corpus-column)"),
    ],
)
def test_wrong_settings(flags, tmp_path, given, message):
    assert message in runs.here(*flags, *given, "--output", tmp_path, status=2)
