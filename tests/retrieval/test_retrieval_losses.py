"""The real command's loss and gradients, against sentence-transformers and against itself."""

import numpy as np
import pytest
import safetensors.numpy
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses as theirs

from tests import runs, support
from tests.retrieval import made_up
from trainer.data.batches import BatchPlan
from trainer.distributed.session import Session
from trainer.tasks.retrieval import losses

ONE_STEP = "--max-steps", 1, "--dropout", 0, "--clip-norm", 0


@pytest.fixture
def flags(small_inputs, tmp_path):
    def given(rows, name="run"):
        return (
            *("--task", "retrieval", "--model", small_inputs / "bert", "--dev-fraction", 0),
            *("--train", runs.write_rows(tmp_path / "train.jsonl", rows), "--log-every", 1),
            *("--learning-rate", 3e-3, "--output", tmp_path / name),
        )

    return given


@pytest.fixture
def peer(small_inputs):
    return SentenceTransformer(str(small_inputs / "bert"), device="cpu").eval()


def columns(peer, rows, prompts=("", "")):
    texts = [[row["query"], row["passage"], *row.get("negatives", ())] for row in rows]
    by_column = enumerate(zip(*texts, strict=True))
    return [peer.preprocess([prompts[n > 0] + text for text in own]) for n, own in by_column]


def assert_first_step_equals(run, peer, loss):
    """After one step, Adam's first moment is a tenth of the gradient."""
    loss.backward()
    assert runs.losses(run)[0] == pytest.approx(loss.item(), abs=1e-4)
    arrays = safetensors.numpy.load_file(run / "checkpoints/step-00000001/state-00.safetensors")
    used = {k: p.grad.numpy() for k, p in peer[0].model.named_parameters() if p.grad is not None}
    assert len(used) == 37
    assert max(np.abs(gradient).max() for gradient in used.values()) > 0.1
    for name, gradient in used.items():
        ours = 10 * arrays[f"adam_m/bert.{name}"]
        np.testing.assert_allclose(ours, gradient, rtol=0, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("token_cap", [8192, 100])
def test_one_rank(flags, peer, tmp_path, monkeypatch, token_cap):
    monkeypatch.setattr(losses, "CELLS_AT_ONCE", 200)  # blocks of five queries
    runs_of_a_step, run = [], Session.run

    def counted(self, what, fetches, feed=None, tokens=0, trace=None):
        runs_of_a_step.extend([tokens] * (what == "step 1"))
        return run(self, what, fetches, feed, tokens, trace)

    monkeypatch.setattr(Session, "run", counted)
    rows = made_up.pairs(0, 12, negatives=2)
    runs.here(*flags(rows), *ONE_STEP, "--token-cap", token_cap)
    loss = theirs.MultipleNegativesRankingLoss(peer)(columns(peer, rows), None)
    assert_first_step_equals(tmp_path / "run", peer, loss)
    assert max(runs_of_a_step) <= token_cap
    assert (len(runs_of_a_step) == 1) == (token_cap == 8192)


def test_three_ranks(flags, peer, tmp_path):
    """The cap gives them unequal numbers of micro-batches, and step 2 leaves one with no text."""
    rows = made_up.pairs(0, 17)
    batch = [rows[n] for n in BatchPlan(17, 16, 42).rows(1)]
    tokens = sum(int(column["attention_mask"].sum()) for column in columns(peer, batch))
    assert tokens % 3
    dev = runs.write_rows(tmp_path / "dev.jsonl", made_up.pairs(20, 50))
    given = *ONE_STEP, "--max-steps", 3, "--batch-size", 16, "--dev", dev
    given += "--checkpoint-every", 1, "--keep-checkpoints", 3
    support.trainer(*flags(rows), *given, "--token-cap", tokens // 3, ranks=3)
    loss = theirs.MultipleNegativesRankingLoss(peer)(columns(peer, batch), None)
    assert_first_step_equals(tmp_path / "run", peer, loss)

    runs.here(*flags(rows, "one"), *given)
    np.testing.assert_allclose(*(runs.losses(tmp_path / x) for x in ("run", "one")), atol=1e-4)
    three, one = (runs.summary(tmp_path / name) for name in ("run", "one"))
    assert three["dev"]["untrained"] == pytest.approx(one["dev"]["untrained"])
    assert len(set(three["weights_sha256"])) == 1


def test_matryoshka_dimensions_prompts_and_scale(flags, peer, tmp_path):
    rows, prompts = made_up.pairs(0, 12, negatives=1), ("where? ", "the ")
    given = "--matryoshka-dim", 4, "--matryoshka-dim", 8, "--similarity-scale", 10
    given += "--query-prompt", prompts[0], "--passage-prompt", prompts[1]
    runs.here(*flags(rows), *ONE_STEP, *given)
    loss = theirs.MatryoshkaLoss(peer, theirs.MultipleNegativesRankingLoss(peer, 10), [16, 8, 4])
    assert_first_step_equals(tmp_path / "run", peer, loss(columns(peer, rows, prompts), None))


def test_graded_pairs(flags, peer, tmp_path, monkeypatch):
    monkeypatch.setattr(losses, "CELLS_AT_ONCE", 60)
    rows = [row | {"score": n % 4} for n, row in enumerate(made_up.pairs(0, 12))]
    runs.here(*flags(rows), *ONE_STEP, "--graded", "--token-cap", 100)
    grades = torch.tensor([float(row["score"]) for row in rows])
    loss = theirs.CoSENTLoss(peer)(columns(peer, rows), grades)
    assert_first_step_equals(tmp_path / "run", peer, loss)


def test_an_answer_is_never_a_negative(flags, peer, tmp_path, monkeypatch):
    """Not even where the row that says so is in another batch."""
    monkeypatch.setattr(losses, "CELLS_AT_ONCE", 24)
    random = np.random.default_rng(0)
    queries, passages = made_up.TEXTS[:6], made_up.TEXTS[6:16]
    rows = [
        {"query": queries[q], "passage": passages[p], "negatives": [passages[n].upper()]}
        for q, p, n in random.integers([6, 10, 10], size=(20, 3))
    ]
    runs.here(*flags(rows), *ONE_STEP, "--batch-size", 10)
    batch = [rows[n] for n in BatchPlan(20, 10, 42).rows(1)]
    texts = {text.lower() for row in batch for text in (row["passage"], *row["negatives"])}

    def loss(known):
        terms = []
        for row in batch:
            right = {other["passage"].lower() for other in known if other["query"] == row["query"]}
            own = peer.preprocess([row["query"], row["passage"], *sorted(texts - right)])
            vectors = torch.nn.functional.normalize(peer(own)["sentence_embedding"])
            terms.append(-torch.log_softmax(20 * vectors[1:] @ vectors[0], 0)[0])
        return torch.stack(terms).mean()

    assert loss(batch) > loss(rows) + 0.01
    assert_first_step_equals(tmp_path / "run", peer, loss(rows))


def test_dropout_is_alike_in_both_passes_and_a_run_resumes_compiled(flags, tmp_path):
    rows, given = made_up.pairs(0, 12, 1), ("--max-steps", 8)
    given += "--checkpoint-every", 2, "--keep-checkpoints", 4
    runs.here(*flags(rows, "whole"), *given)
    for step in (("--token-cap", 100), ("--token-cap", 128, "--xla")):
        said = runs.here(*flags(rows), *given, *step)
        assert ("Resuming from the checkpoint of step 2" in said) == ("--xla" in step)
        both = (runs.losses(tmp_path / name) for name in ("run", "whole"))
        np.testing.assert_allclose(*both, atol=1e-4, rtol=0)
        runs.rewind(tmp_path / "run", 2)
