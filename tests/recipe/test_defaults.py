"""What a run chooses for itself, from the model and the data, and keeps when it resumes."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from tests import runs
from tests.published.models import PAIRS, TAGS, TEXTS, Model, close, predict
from tests.published.test_training_on import labelled, tagged
from trainer.cli import train
from trainer.distributed import rendezvous
from trainer.machine.device import Device
from trainer.models.bert import Bert
from trainer.tasks.head_match import with_earlier_labels
from trainer.training import recipe
from trainer.training.preparation import prepare

WORDS = [word for word in runs.pieces_of(runs.ROWS)[10:] if word.isalpha()]
ROWS = [{"text": row["text"], "label": "abc"[at % 3]} for at, row in enumerate(runs.ROWS[:30])]


def job(model, data, *flags):
    given = map(str, ["--model", model, "--train", data, "--dev-fraction", 0, *flags])
    return prepare(train.resolve(list(given)), rendezvous.join(), Device("cpu", "made up", 1))


def config(run):
    return json.loads(Path(run, "config.json").read_text())


@pytest.fixture(scope="module")
def bert(small_inputs, tmp_path_factory):
    """The small model, with 300 positions."""

    def lengthen(weights, pieces):
        name = "bert.embeddings.position_embeddings.weight"
        weights[name] = np.resize(weights[name], (300, 16))

    folder = runs.write_model(tmp_path_factory.mktemp("long") / "bert", change=lengthen)
    document = config(folder) | {"max_position_embeddings": 300}
    (folder / "config.json").write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize(
    ("width", "layers", "steps_per_epoch", "rate", "epochs", "every"),
    [
        (768, 12, 1000, 5e-5, 3, 1000),
        (384, 6, 100, 1e-4, 5, 100),
        (128, 2, 5, 3e-4, 20, 100),
        (1024, 24, 1000, 1.9e-5, 3, 1000),
    ],
)
def test_the_rates_follow_the_model_and_the_epochs_the_rows(
    width, layers, steps_per_epoch, rate, epochs, every
):
    settings = train.resolve(["--task", "classify", "--train", "rows"])
    model = Bert(100, width, layers, 2, 4 * width)
    dev_rows = 32 * steps_per_epoch // 9
    assert recipe.choose(
        settings, model, steps_per_epoch, dev_rows, keeps_head=False, is_trained=False
    ) == {
        "learning_rate": rate,
        "head_learning_rate": 3e-3,
        "bias_correction": True,
        "epochs": epochs,
        "eval_every": every,
    }


def test_flags_win(bert, tmp_path):
    flags = "--learning-rate", 0.01, "--epochs", 2, "--no-bias-correction", "--head", "cls"
    made = job(bert, runs.write_rows(tmp_path / "rows", ROWS), *flags, "--max-length", 8)
    chosen = made.settings.optimiser
    assert (chosen.learning_rate, chosen.head_learning_rate, made.steps) == (0.01, 0.01, 2)
    assert (chosen.bias_correction, made.task.card.head, made.corpus.max_length) == (
        False,
        "cls",
        8,
    )
    assert not {"learning_rate", "epochs", "head", "max_length"} & set(made.automatic)


@pytest.mark.parametrize("output", [(), ("--output", "run")])
def test_a_run_resumes_with_what_was_chosen_for_it(bert, tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    data = runs.write_rows(tmp_path / "rows", ROWS)
    flags = "--model", bert, "--train", data, "--checkpoint-every", 15, "--log-every", 1, *output
    runs.here(*flags)
    (run,) = [Path("run")] if output else Path("runs").iterdir()
    losses, settings = runs.losses(run), config(run)["settings"]
    runs.rewind(run, 15)
    monkeypatch.setattr(recipe, "_HIGHEST_RATE", 1e-4)  # as a later release might
    monkeypatch.setattr(recipe, "_MOST_EPOCHS", 4)
    assert "Resuming from the checkpoint of step 15" in runs.here(*flags)
    assert (runs.losses(run), config(run)["settings"]) == (losses, settings)


def test_a_flag_that_is_left_out_makes_another_run(bert, tmp_path):
    flags = "--model", bert, "--train", runs.write_rows(tmp_path / "rows", ROWS), "--max-steps", 1
    runs.here(*flags, "--no-bias-correction", "--output", tmp_path / "run")
    said = runs.here(*flags, "--output", tmp_path / "run", status=2)
    assert "--bias-correction was False and is now True" in said


@pytest.mark.parametrize(("words", "length", "cut"), [(5, 128, 0), (150, 192, 0), (400, 300, 1)])
def test_the_length_fits_the_rows(bert, tmp_path, words, length, cut):
    rows = [*ROWS, {"text": " ".join(WORDS[:words]), "label": "a"}]
    made = job(bert, runs.write_rows(tmp_path / "rows", rows))
    assert (made.task.card.max_length, made.corpus.train.truncated.sum()) == (length, cut)
    assert made.corpus.train.row_lengths[-1] == min(words + 2, length)


def test_the_length_also_fits_the_passages_that_are_searched(bert, tmp_path):
    pairs = [{"query": a, "passage": b} for a, b in zip(TEXTS, PAIRS, strict=True)]
    corpus = runs.write_rows(tmp_path / "corpus", [{"text": " ".join(WORDS[:200])}])
    made = job(bert, runs.write_rows(tmp_path / "rows", pairs), "--corpus", corpus)
    assert made.task.card.max_length == 256


def test_further_pretraining_learns_from_all_of_a_long_document(bert, tmp_path):
    documents = [" ".join(WORDS[start:] + WORDS[:start]) for start in range(0, 100, 10)]
    (data := tmp_path / "texts").write_text("\n".join(documents))
    corpus = job(
        bert, data, "--max-length", 50, "--dev-fraction", 0.2, "--dev-split", "exact"
    ).corpus
    found = []
    for split in corpus.splits.values():
        assert not split.truncated.any()
        assert split.row_lengths.min() > 25
        for group in np.unique(split.groups):
            found.append(" ".join(map(split.text, np.flatnonzero(split.groups == group))))
    assert sorted(found) == sorted(documents)
    whole = job(bert, data, "--no-split-documents").corpus.train
    assert whole.truncated.tolist() == [True] * 10


@pytest.mark.parametrize(
    ("text", "model"),
    [("包裹还没有到", "bert-base-chinese"), ("посылка не пришла", "xlm-roberta-base")],
)
def test_a_model_that_cannot_read_the_texts_is_refused(bert, tmp_path, text, model):
    rows = [{"text": f"{text} {word}", "label": "ab"[at % 2]} for at, word in enumerate(WORDS[:20])]
    flags = "--model", bert, "--train", runs.write_rows(tmp_path / "rows", rows), "--max-steps", 1
    assert model in runs.here(*flags, "--output", tmp_path / "run", status=2)
    assert not (tmp_path / "run").exists()
    runs.here("audit", *flags)
    runs.here(*flags, "--output", tmp_path / "run", "--max-unknown", 0.9)
    assert "already finished" in runs.here(*flags, "--output", tmp_path / "run")


class TestTrainingOn:
    @pytest.mark.parametrize(
        ("ours", "theirs", "labels"),
        [
            ("ad", "cba", "cbad"),
            ("xy", "abc", "xy"),
            ("a", "AB", "aB"),
            ("01", ("LABEL_0", "LABEL_1", "LABEL_2"), "012"),
        ],
    )
    def test_which_labels_are_kept(self, ours, theirs, labels):
        assert with_earlier_labels(ours, theirs) == tuple(labels)

    def test_a_run_keeps_its_task_head_length_and_labels(self, bert, tmp_path):
        first, second = tmp_path / "one", tmp_path / "two"
        chosen = "--task", "multilabel", "--head", "cls", "--max-length", 24, "--window-overlap", 4
        data = runs.write_rows(tmp_path / "all", ROWS)
        runs.here("--model", bert, "--train", data, *chosen, "--max-steps", 2, "--output", first)
        data = runs.write_rows(tmp_path / "some", ROWS[1::3])
        runs.here("--model", first, "--train", data, "--learning-rate", 1e-9, "--output", second)
        before, after = config(first), config(second)
        assert after["labels"] == list("abc")
        for name in ("task", "head", "max_length", "window_overlap"):
            assert after["settings"][name] == before["settings"][name]
        for name, value in runs.weights(first).items():
            close(runs.weights(second)[name], value)

    def test_a_fitted_length_grows_and_never_shrinks(self, bert, tmp_path):
        def with_row_of(words):
            rows = [*ROWS, {"text": " ".join(WORDS[:words]), "label": "a"}]
            return runs.write_rows(tmp_path / f"rows-{words}", rows)

        run = tmp_path / "run"
        runs.here("--model", bert, "--train", with_row_of(150), "--max-steps", 1, "--output", run)
        assert [job(run, with_row_of(n)).corpus.max_length for n in (5, 200)] == [192, 256]

    def test_a_head_for_other_labels_is_not_kept(self, tmp_path):
        model = Model(tmp_path / "model", ("x", "y"))
        made = job(model.folder, runs.write_rows(tmp_path / "rows", labelled(*"ab")))
        assert (made.task.card.head, made.corpus.labels) == ("mean", ("a", "b"))
        assert made.settings.optimiser.head_learning_rate == 3e-3

    def test_a_tagger_keeps_its_head_and_tags(self, tmp_path):
        model = Model(tmp_path / "model", TAGS, "token_classifier")
        rows = runs.write_rows(tmp_path / "rows", tagged(tags=("B-DAY", "I-DAY", "O")))
        task = job(model.folder, rows).task
        assert (task.card.head, task.tagging.columns[0].values) == ("softmax", tuple(TAGS))
        rows = runs.write_rows(tmp_path / "others", tagged(tags=("B-ITEM", "O")))
        assert job(model.folder, rows).corpus.labels == ("ITEM",)

    def test_a_retriever_keeps_its_prompts_pooling_and_length(self, bert, tmp_path):
        pairs = [{"query": a, "passage": b} for a, b in zip(TEXTS, PAIRS, strict=True)]
        data, run = runs.write_rows(tmp_path / "rows", pairs), tmp_path / "run"
        flags = "--query-prompt", "find: ", "--pooling", "cls", "--max-length", 40, "--max-steps", 1
        runs.here("--model", bert, "--train", data, *flags, "--output", run)
        kept = job(run, data).task.card.recipe
        assert kept == job(bert, data, *flags).task.card.recipe
        assert (kept.pooling, kept.max_length) == (("cls",), 40)
        assert "find: " in json.dumps(kept.to_json())

    def test_a_cross_encoder_keeps_its_logistic_loss(self, tmp_path):
        model, truth = Model(tmp_path / "model", 1), [at % 2 for at in range(len(TEXTS))]
        rows = [
            {"query": a, "passage": b, "label": y}
            for a, b, y in zip(TEXTS, PAIRS, truth, strict=True)
        ]
        data, run = runs.write_rows(tmp_path / "rows", rows), tmp_path / "run"
        still = "--max-steps", 1, "--learning-rate", 1e-9, "--dev-fraction", 0, "--dropout", 0
        runs.here("--model", model.folder, "--train", data, *still, "--output", run)
        logits = torch.as_tensor(model.logits(TEXTS, PAIRS)[:, 0])
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.Tensor(truth))
        close(runs.losses(run)[0], loss)
        close([row["label"] for row in predict(run, rows, tmp_path)[0]], logits.sigmoid())
        assert job(run, data).task.options.logistic

    def test_the_logistic_loss_refuses_other_targets(self, bert, tmp_path):
        data = runs.write_rows(tmp_path / "rows", labelled(0, 1, 2.5))
        said = runs.here("--model", bert, "--train", data, "--logistic", status=2)
        assert "line 3 has 2.5" in said
