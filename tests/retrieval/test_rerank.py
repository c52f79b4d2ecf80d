"""A reranker from its rows to its exports, against sentence-transformers."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
from sentence_transformers import CrossEncoder
from sentence_transformers.cross_encoder.evaluation import CrossEncoderRerankingEvaluator
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss

import trainer
from tests import runs
from tests.published.models import Model, close, edit, predict
from tests.retrieval import made_up
from trainer.cli import train
from trainer.data import corpus
from trainer.data.settings import DataSettings, ReadSettings
from trainer.errors import UsageError
from trainer.tasks import inference
from trainer.tasks.card import Card
from trainer.tasks.rerank.candidates import Candidates
from trainer.tasks.rerank.schema import Judgements
from trainer.text import wordpiece

TEXTS, TRAIN = made_up.TEXTS, made_up.pairs(0, 12, negatives=2)
# Up to three answers among up to 16 passages.
DEV = [
    row | {"passage": TEXTS[60 + 3 * n : 61 + 3 * n + n % 3], "negatives": TEXTS[n : 2 * n + 2]}
    for n, row in enumerate(made_up.pairs(20, 32))
]


def labelled(rows, marks=(0, 1)):
    return [
        {"query": row["query"], "passage": text, "label": marks[key == "passage"]}
        for key in ("passage", "negatives")
        for row in rows
        for text in np.atleast_1d(row[key]).tolist()
    ]


def pairs_of(rows):
    return [(row["query"], row["passage"]) for row in labelled(rows)]


def loaded(folder, rows, fraction=0.0):
    data = DataSettings(str(runs.write_rows(folder / "rows.jsonl", rows)), dev_fraction=fraction)
    return corpus.load(data, ReadSettings(), Judgements(), wordpiece.from_pieces(), 0)


def peer_scores(model):
    samples = [
        {"query": row["query"], "positive": row["passage"], "negative": row["negatives"]}
        for row in DEV
    ]
    found = CrossEncoderRerankingEvaluator(samples, write_csv=False)(model)
    return {"ndcg_at_10": found["ndcg@10"], "mrr_at_10": found["mrr@10"]}


def assert_has(scores, expected):
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a published reranker, and a dev file that also has queries that cannot be ranked."""
    folder = tmp_path_factory.mktemp("rerank")
    Model(folder / "start", 1)
    edit(folder / "start/config.json", sbert_ce_default_activation_function="torch.nn.Identity")
    lone = [{"query": TEXTS[50 + n], "passage": TEXTS[0], "label": n} for n in (0, 1)]
    runs.write_rows(folder / "train.jsonl", TRAIN)
    runs.write_rows(folder / "dev.jsonl", [*labelled(DEV), *lone, labelled(DEV)[-1]])
    return folder


@pytest.fixture(scope="module")
def flags(folder):
    return (
        *("--model", folder / "start", "--train", folder / "train.jsonl", "--log-every", 1),
        *("--dev", folder / "dev.jsonl", "--batch-size", 36, "--max-steps", 4, "--dropout", 0),
        *("--clip-norm", 0, "--checkpoint-every", 1, "--keep-checkpoints", 4),
        *("--learning-rate", 3e-3, "--best-metric", "loss"),
    )


@pytest.fixture(scope="module")
def run(flags, folder):
    said = runs.here(*flags, "--output", folder / "run")
    assert "Task: rerank" in said
    assert "is kept" in said
    return folder / "run"


@pytest.mark.parametrize("marks", [(0, 1), (False, True), ("no", "yes"), (0.0, 1.0)])
def test_pairs_with_a_label_are_the_same_rows(tmp_path, marks):
    def rows(records):
        split = loaded(tmp_path, records).train
        return sorted(zip(split.whole_texts(), split.get("target")[:, 0].tolist(), strict=True))

    expected = sorted((row["query"] + row["passage"], row["label"]) for row in labelled(DEV))
    assert rows(labelled(DEV, marks)) == rows(DEV) == expected


def test_a_table_without_a_header(tmp_path):
    rows, path = labelled(TRAIN), tmp_path / "rows.tsv"
    path.write_text("".join("{query}\t{passage}\t{label}\n".format(**row) for row in rows))
    data = DataSettings(str(path), dev_fraction=0)
    split = corpus.load(data, ReadSettings(), Judgements(), wordpiece.from_pieces(), 0).train
    found = [(split.text(n), split.pair(n), split.get("target")[n, 0]) for n in range(len(split))]
    assert found == [tuple(row.values()) for row in rows]


def test_a_held_out_dev_shares_no_query(tmp_path):
    found = loaded(tmp_path, labelled(made_up.pairs(0, 40, negatives=2)), 0.25)
    learned, held = ({s.text(n) for n in range(len(s))} for s in (found.train, found.dev))
    assert (len(learned | held), len(learned & held), len(found.dev)) == (40, 0, 3 * len(held))


def test_an_answer_is_never_a_negative_and_loses_ties(tmp_path):
    rows = [TRAIN[0], TRAIN[0] | {"passage": TRAIN[0]["negatives"][0].upper()}]
    found = loaded(tmp_path, rows)
    assert found.train.get("target")[:, 0].tolist() == [True, True, False] * 2
    assert "2 negatives that it also gives" in found.schema.audit(found.splits).warnings[0]
    pairs = Candidates(found.train)
    assert sorted(pairs.ranks(np.zeros(6))[pairs.answers]) == [2, 3]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (made_up.pairs(0, 9), "every passage of .* answers its query.* `trainer mine`"),
        (labelled(TRAIN, (0, 0)), "no passage of .* answers"),
        (labelled(TRAIN, (0.5, 3.5)), "use --task regress"),
        ([*labelled(TRAIN), labelled(TRAIN, ("", ""))[0]], "line 37: its label is blank"),
    ],
)
def test_rows_that_teach_no_order_are_refused(tmp_path, rows, message):
    with pytest.raises(UsageError, match=message):
        loaded(tmp_path, rows)


@pytest.mark.parametrize(
    ("rows", "given", "from_reranker", "otherwise"),
    [
        (TRAIN, (), "rerank", "retrieval"),
        (labelled(TRAIN), (), "rerank", "classify"),
        (labelled(TRAIN), ("--best-metric", "mrr_at_10"), "rerank", "retrieval"),
        (labelled(TRAIN), ("--logistic",), "regress", "regress"),
        (labelled(TRAIN, (0.5, 3.5)), (), "regress", "regress"),
        (made_up.pairs(0, 9), (), "retrieval", "retrieval"),
    ],
)
def test_only_a_reranker_implies_the_task(tmp_path, rows, given, from_reranker, otherwise):
    chosen = train.resolve(["--train", str(runs.write_rows(tmp_path / "rows", rows)), *given])
    for card, task in ((Card("rerank", "cls", (), 128), from_reranker), (None, otherwise)):
        found = inference.infer(chosen.data, chosen.read, chosen.possible_tasks, card)
        assert found[0] == {"task": task}


def test_the_loss_and_every_gradient(run, folder):
    """After one step, Adam's first moment is a tenth of the gradient."""
    peer = CrossEncoder(str(folder / "start"), device="cpu").eval()
    truth = torch.tensor([row["label"] for row in labelled(TRAIN)])
    loss = BinaryCrossEntropyLoss(peer)(list(zip(*pairs_of(TRAIN), strict=True)), truth)
    loss.backward()
    assert runs.losses(run)[0] == pytest.approx(loss.item(), abs=1e-4)
    arrays = safetensors.numpy.load_file(run / "checkpoints/step-00000001/state-00.safetensors")
    gradients = {name: weight.grad.numpy() for name, weight in peer.model.named_parameters()}
    assert np.abs(gradients["classifier.weight"]).max() > 0.01
    close(gradients.pop("bert.encoder.layer.1.attention.self.key.bias"), 0)  # The step has none.
    for name, gradient in gradients.items():
        close(10 * arrays[f"adam_m/{name}"], gradient)


def test_scores_and_predictions_are_those_of_the_export(run, folder, tmp_path):
    runs.here("export", "--model", run, "--format", "sentence-transformers", "--output", tmp_path)
    exported, dev = CrossEncoder(str(tmp_path), device="cpu"), runs.summary(run)["dev"]
    start = CrossEncoder(str(folder / "start"), device="cpu")
    assert_has(dev, peer_scores(exported) | {"queries": 12})
    assert_has(dev["untrained"], peer_scores(start))
    assert dev["loss"] < dev["untrained"]["loss"]
    assert dev["interval"]["low"] < dev["ndcg_at_10"] < dev["interval"]["high"]
    page = (run / "report.html").read_text()
    assert "2 of 14 queries lack an answer or a negative" in page
    assert "Worst mistakes on dev" in page
    records, _ = predict(run, labelled(DEV), folder)
    assert set(records[0]) == {"score"}
    close([record["score"] for record in records], exported.predict(pairs_of(DEV)))


def test_a_published_reranker_is_scored_as_it_is(folder, tmp_path, capsys):
    peer, given = CrossEncoder(str(folder / "start")), ("evaluate", "--model", folder / "start")
    runs.here(*given, "--data", runs.write_rows(tmp_path / "dev.jsonl", DEV), "--json")
    assert_has(json.loads(capsys.readouterr().out), peer_scores(peer))
    plain = runs.write_rows(tmp_path / "plain.jsonl", made_up.pairs(0, 9))
    assert "cannot be ranked" in runs.here(*given, "--data", plain, status=2)
    found = trainer.load(folder / "start").predict(*zip(*pairs_of(DEV), strict=True))
    close([record["score"] for record in found], peer.predict(pairs_of(DEV)))


@pytest.mark.long
@pytest.mark.parametrize("task", ["rerank", "regress"])
def test_regress_and_rerank_keep_each_others_heads(run, folder, tmp_path, task):
    start = shutil.copytree(folder / "start", tmp_path / "start")
    if task == "rerank":
        edit(start / "config.json", sbert_ce_default_activation_function="torch.nn.Sigmoid")
    given = "--task", task, "--train", runs.write_rows(tmp_path / "rows", labelled(TRAIN))
    given += "--dev-fraction", 0, "--max-steps", 1, "--dropout", 0, "--batch-size", 36
    runs.here(*given, "--model", start, "--output", tmp_path / "run")
    close(runs.losses(tmp_path / "run"), runs.losses(run)[:1])


@pytest.mark.long
def test_a_new_head_is_scored_before_training_but_is_never_the_best(small_inputs, folder, tmp_path):
    given = "--task", "rerank", "--train", folder / "train.jsonl", "--dev", folder / "dev.jsonl"
    given += "--max-steps", 1, "--learning-rate", 1e-12, "--head-learning-rate", 1e-12
    runs.here(*given, "--model", small_inputs / "bert", "--output", tmp_path)
    summary = runs.summary(tmp_path)
    assert summary["dev"]["untrained"]["ndcg_at_10"] == summary["dev"]["ndcg_at_10"]
    assert summary["best_step"] == 1


@pytest.mark.long
def test_a_run_resumes_compiled(flags, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    runs.rewind(copy, 2)
    assert "Resuming from the checkpoint of step 2" in runs.here(*flags, "--xla", "--output", copy)
    close(runs.losses(copy), runs.losses(run))
    assert runs.summary(copy)["dev"]["untrained"] == runs.summary(run)["dev"]["untrained"]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["pb", "savedmodel", "onnx", "huggingface"])
def test_the_other_exports(run, tmp_path, kind):
    runs.here("export", "--model", run, "--format", kind, "--output", tmp_path)
    about = json.loads((tmp_path / "export.json").read_text())
    assert (about["task"], about["head"]) == ("rerank", "cls")
    assert about["checked"]["largest_difference"] < 1e-4
