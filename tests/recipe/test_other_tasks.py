"""Regression on pairs, and further pretraining, against transformers and SciPy."""

import json

import numpy as np
import pytest
import scipy.stats
import torch
import transformers

import trainer
from tests import runs, support
from tests.models.harness import padded
from tests.support import TINY
from trainer.data import corpus
from trainer.data.batches import BatchPlan
from trainer.data.settings import DataSettings, ReadSettings
from trainer.models import pretrained
from trainer.tasks.base import create
from trainer.tasks.card import Card
from trainer.tasks.schemas import Texts


def test_regression_on_pairs(small_inputs, tmp_path):
    rows = [
        {"text": one["text"], "text_pair": two["text"], "label": len(two["text"]) // 20}
        for one, two in zip(runs.ROWS[:60], runs.ROWS[60:120], strict=True)
    ]
    data, run = runs.write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "run"
    flags = ("--task", "regress", "--model", small_inputs / "bert", "--learning-rate", 0.003)
    flags += "--head", "cls"
    runs.here(*flags, "--train", data, "--dev", data, "--epochs", 20, "--output", run)
    runs.here("predict", "--model", run, "--data", data, "--output", tmp_path / "out")
    ours, truth = ([row["label"] for row in each] for each in (runs.lines(tmp_path / "out"), rows))
    dev = runs.summary(run)["dev"]
    assert dev["pearson"] == pytest.approx(scipy.stats.pearsonr(ours, truth)[0], abs=1e-5)
    assert dev["spearman"] == pytest.approx(scipy.stats.spearmanr(ours, truth)[0], abs=1e-5)
    assert 0.5 < dev["interval"]["low"] < dev["pearson"] < dev["interval"]["high"]

    model = transformers.AutoModelForSequenceClassification.from_pretrained(run / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
    texts = [[row[key] for row in rows] for key in ("text", "text_pair")]
    theirs = model(**tokenizer(*texts, padding=True, return_tensors="pt")).logits[:, 0].detach()
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    runs.here("export", "--model", run, "--format", "savedmodel", "--output", tmp_path / "served")


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "texts.txt"
    path.write_text("".join(f"{row['text']} Unquestionably zebralike\n" for row in runs.ROWS[:96]))
    return path


@pytest.fixture(scope="module")
def masking(texts):
    vocabulary, data = (
        pretrained.describe(TINY).vocabulary,
        DataSettings(str(texts), dev_fraction=0),
    )
    split = corpus.load(data, ReadSettings(), Texts(), vocabulary, 0).train
    return create(Card("mlm", "mlm", (), 128), vocabulary), split


def their_loss(model, tokens):
    inputs = padded(tokens)
    labels = torch.full_like(inputs["input_ids"], -100)
    labels[inputs["attention_mask"].bool()] = torch.tensor(
        np.where(tokens.targets < 0, -100, tokens.targets)
    ).long()
    return model(**inputs, labels=labels).loss


def test_masks_hide_whole_words_afresh_each_epoch(masking):
    task, split = masking
    pieces, rows = np.array(task.vocabulary.pieces), np.arange(len(split))
    ids = split.take(rows).ids
    epochs = [task.examples(split, rows, 1, epoch).tokens for epoch in range(30)]
    hidden, shown = np.array([t.targets >= 0 for t in epochs]), np.array([t.ids for t in epochs])
    framing, continues = (
        np.isin(pieces[ids], ["[CLS]", "[SEP]"]),
        np.char.startswith(pieces[ids], "##"),
    )

    assert hidden[:, ~framing].mean() == pytest.approx(0.15, abs=0.01)
    assert not hidden[:, framing].any()
    assert continues.sum() > 96
    assert (hidden[:, continues] == hidden[:, np.flatnonzero(continues) - 1]).all()
    assert (hidden[0] & hidden[1]).sum() < 0.3 * hidden[0].sum()
    assert (pieces[shown[hidden]] == "[MASK]").mean() == pytest.approx(0.8, abs=0.02)
    assert (shown == ids)[hidden].mean() == pytest.approx(0.1, abs=0.02)
    assert (shown == ids)[~hidden].all()
    some = task.examples(split, np.array([7, 3]), 1, 0).tokens
    np.testing.assert_array_equal(some.ids, epochs[0].take(np.array([7, 3])).ids)


def test_further_pretraining(texts, masking, small_flags, tmp_path):
    (task, split), run = masking, tmp_path / "run"
    flags = ("--task", "mlm", "--model", TINY, "--train", texts, "--dev", texts, "--dropout", 0)
    flags += ("--batch-size", 95, "--max-steps", 5, "--learning-rate", 2e-4, "--log-every", 1)
    flags += ("--no-pack-documents",)
    assert "has no" not in runs.here(*flags, "--output", run), "the pretrained head is used"

    before = transformers.BertForMaskedLM.from_pretrained(TINY)
    first = task.examples(split, BatchPlan(96, 95, 42).rows(1), 42, 0).tokens
    loss = their_loss(before, first)
    loss.backward()
    norm = torch.nn.utils.get_total_norm([p.grad for p in before.parameters()])
    assert runs.losses(run)[0] == pytest.approx(loss.item(), abs=1e-4)
    assert runs.steps(run)[0]["grad_norm"] == pytest.approx(norm.item(), rel=1e-3)

    runs.here("export", "--model", run, "--format", "huggingface", "--output", tmp_path / "hf")
    after = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "hf")
    with torch.no_grad():
        losses = [
            their_loss(m, task.scorer.tokens(split, np.arange(96))).item() for m in (before, after)
        ]
    assert runs.summary(run)["dev"]["loss"] == pytest.approx(losses[1], abs=1e-4)
    assert losses[1] < losses[0] - 0.5

    # Every other batch has one row, which leaves a rank with nothing hidden.
    support.trainer(*flags, "--output", tmp_path / "two", ranks=2)
    np.testing.assert_allclose(runs.losses(tmp_path / "two"), runs.losses(run), atol=1e-4)

    said = runs.here(
        "predict", "--model", run, "--data", texts, "--output", tmp_path / "x", status=2
    )
    assert "only pretrained" in said
    runs.here(*small_flags, "--model", run, "--max-steps", 1, "--output", tmp_path / "tuned")
    assert not [name for name in runs.weights(tmp_path / "tuned") if name.startswith("cls.")]


class TestLargeTargets:
    """Prices near 100,000 and 400,000, which a head that starts near zero would never reach."""

    @pytest.fixture
    def flags(self, small_inputs, tmp_path_factory):
        rows = [{"text": text, "label": price} for text, price in (("late", 1e5), ("great", 4e5))]
        data = runs.write_rows(tmp_path_factory.mktemp("prices") / "rows.jsonl", rows * 8)
        given = "--task", "regress", "--train", data, "--dev", data, "--test", data, "--dropout", 0
        return *given, "--model", small_inputs / "bert", "--learning-rate", 2e-3, "--log-every", 1

    def test_every_output_is_in_the_datas_units(self, flags, tmp_path):
        run = tmp_path / "run"
        runs.here(*flags, "--head", "cls", "--max-steps", 100, "--eval-every", 100, "--output", run)
        found = [row["label"] for row in trainer.load(run).predict(["late", "great"])]
        assert found == pytest.approx([1e5, 4e5], abs=1e4)
        rmse = np.sqrt(np.mean(np.square(np.array(found) - [1e5, 4e5])))
        for split in ("dev", "test"):
            assert runs.summary(run)[split]["rmse"] == pytest.approx(rmse, abs=1)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(run / "model")
        tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
        with torch.no_grad():
            theirs = model(**tokenizer(["late", "great"], return_tensors="pt")).logits[:, 0]
        assert theirs.tolist() == pytest.approx(found, rel=1e-5)

        runs.here(*flags, "--model", run, "--max-steps", 1, "--output", tmp_path / "more")
        assert runs.losses(tmp_path / "more")[0] == pytest.approx((rmse / 1.5e5) ** 2, abs=1e-5)

    def test_a_run_from_before_the_setting_resumes_without_it(self, flags, tmp_path):
        given = *flags, "--max-steps", 4, "--checkpoint-every", 2, "--output", tmp_path
        runs.here(*given, "--no-standardize")
        unbroken, config = runs.losses(tmp_path), json.loads((tmp_path / "config.json").read_text())
        del config["settings"]["standardize"]
        (tmp_path / "config.json").write_text(json.dumps(config))
        for _ in range(2):  # The second time, config.json has the setting.
            runs.rewind(tmp_path, 2)
            assert "began with --standardize set to False" in runs.here(*given)
            assert runs.losses(tmp_path) == unbroken
        assert unbroken[0] > 1e10
