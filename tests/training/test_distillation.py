"""`--teacher`: the loss against PyTorch, ranks, resuming, leaks and refusals."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from tests import runs, support
from trainer.data.batches import BatchPlan
from trainer.inference.predictor import Predictor

ROWS = [row | {"labels": row["labels"][:1]} for row in runs.ROWS if row["labels"]]
TRAIN, DEV = ROWS[:20], ROWS[20:30]
# The last text is longer than any labelled one, and has the word that those lack.
UNLABELLED = [*(row["text"] for row in ROWS[30:44]), "idle " * 60]
LABELS = sorted({row["labels"][0] for row in TRAIN})
PROBLEMS = {"classify": "single_label_classification", "multilabel": "multi_label_classification"}
WEIGHT, TEMPERATURE = 0.7, 3


def write_classifier(folder, task, labels, rows=runs.ROWS, hidden=16):
    """A random classifier as transformers saves it, whose tokenizer has the words of `rows`."""
    runs.write_model(folder, rows, hidden)
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, id2label=dict(enumerate(labels)), problem_type=PROBLEMS[task], initializer_range=0.7
    )
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    model.save_pretrained(folder, state_dict=weights)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each teacher has its own tokenizer, the labels in another order, and one label more."""
    folder = tmp_path_factory.mktemp("distillation")
    for task in PROBLEMS:
        write_classifier(folder / f"{task}-student", task, LABELS)
        write_classifier(folder / task, task, ["other", *LABELS[::-1]], ROWS[10:60], 24)
    for name, rows in (("train", TRAIN), ("dev", DEV)):
        runs.write_rows(folder / f"{name}.jsonl", rows)
    (folder / "texts.txt").write_text("\n".join(UNLABELLED) + "\n")
    return folder


def flags_for(folder, task="classify"):
    return (
        *("--task", task, "--model", folder / f"{task}-student", "--teacher", folder / task),
        *("--train", folder / "train.jsonl", "--dev", folder / "dev.jsonl"),
        *("--unlabelled", folder / "texts.txt", "--batch-size", 11, "--log-every", 1),
        *("--teacher-weight", WEIGHT, "--teacher-temperature", TEMPERATURE),
    )


def logits_of(folder, texts):
    """In the order of LABELS."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    names = list(model.config.id2label.values())
    found = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
    return model, found[:, [names.index(label) for label in LABELS]]


def row_losses(task, student, teacher):
    """Hinton et al. (2015), with torch's own losses and divergences."""
    truth = torch.tensor([LABELS.index(row["labels"][0]) for row in TRAIN])
    kind = torch.distributions.Categorical if task == "classify" else torch.distributions.Bernoulli
    pair = kind(logits=teacher / TEMPERATURE), kind(logits=student / TEMPERATURE)
    soft = TEMPERATURE**2 * torch.distributions.kl_divergence(*pair)
    if task == "classify":
        hard = functional.cross_entropy(student[: len(TRAIN)], truth, reduction="none")
    else:
        marks = functional.one_hot(truth).float()
        hard = functional.binary_cross_entropy_with_logits(
            student[: len(TRAIN)], marks, reduction="none"
        )
        hard, soft = hard.mean(1), soft.mean(1)
    return torch.cat([(1 - WEIGHT) * hard + WEIGHT * soft[: len(TRAIN)], soft[len(TRAIN) :]])


@pytest.mark.parametrize(("task", "step"), [("classify", "--xla"), ("multilabel", "--no-xla")])
def test_each_steps_loss_and_gradient_norm_equal_pytorchs(folder, tmp_path, task, step):
    still = "--learning-rate", 1e-12, "--dropout", 0, "--epochs", 1
    said = runs.here(*flags_for(folder, task), *still, step, "--output", tmp_path)
    assert "each epoch also has 15 unlabelled rows; its other labels are ignored: other" in said
    assert "no telling which rows --teacher" in said
    assert "Oversampling" not in said

    texts = [row["text"] for row in TRAIN] + UNLABELLED
    model, student = logits_of(folder / f"{task}-student", texts)
    losses, expected = row_losses(task, student, logits_of(folder / task, texts)[1].detach()), []
    for number in range(1, 5):
        loss = losses[BatchPlan(len(texts), 11, 42).rows(number)].mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
        expected.append((loss.item(), torch.nn.utils.get_total_norm(gradients).item()))
    ours = [(line["loss"], line["grad_norm"]) for line in runs.steps(tmp_path)]
    np.testing.assert_allclose(ours, expected, rtol=1e-4)


@pytest.fixture(scope="module")
def flags(folder):
    """With LAMB and the average, which must not depend on the ranks either."""
    optimiser = "--optimizer", "lamb", "--ema-decay", 0.8, "--learning-rate", 3e-3
    steps = "--batch-size", 17, "--max-steps", 8, "--checkpoint-every", 4
    return *flags_for(folder), *optimiser, *steps


@pytest.fixture(scope="module")
def alone(flags, tmp_path_factory):
    run = tmp_path_factory.mktemp("alone")
    assert "Running the teacher on 35 rows" in runs.here(*flags, "--output", run)
    return run


def test_two_ranks_of_which_one_at_times_has_no_rows(flags, alone, tmp_path):
    support.trainer(*flags, "--output", tmp_path, ranks=2)
    np.testing.assert_allclose(runs.losses(tmp_path), runs.losses(alone), atol=1e-4, rtol=0)
    assert len(set(runs.summary(tmp_path)["weights_sha256"])) == 1


@pytest.mark.parametrize("damaged", [False, True])
def test_a_resumed_run_asks_the_teacher_only_if_it_must(
    flags, alone, tmp_path, monkeypatch, damaged
):
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path / "cache"))
    run = shutil.copytree(alone, tmp_path / "run")
    runs.rewind(run, 4)
    if damaged:
        data = bytearray((run / "teacher.npz").read_bytes())
        data[300] ^= 1  # among the logits
        (run / "teacher.npz").write_bytes(data)
    else:
        monkeypatch.delattr(Predictor, "logits")
    said = runs.here(*flags, "--output", run)
    assert "Resuming from the checkpoint of step 4" in said
    assert ("teacher.npz is damaged" in said) == damaged
    assert runs.losses(run) == runs.losses(alone)
    assert runs.summary(run)["weights_sha256"] == runs.summary(alone)["weights_sha256"]


def test_another_run_asks_the_teacher_only_if_it_would_answer_otherwise(flags, alone, tmp_path):
    said = runs.here(*flags, "--learning-rate", 1e-3, "--output", tmp_path / "rate")
    assert "Running the teacher" not in said
    assert runs.losses(tmp_path / "rate")[0] == runs.losses(alone)[0]
    assert (tmp_path / "rate" / "teacher.npz").exists()
    said = runs.here(*flags, "--precision", "bf16", "--output", tmp_path / "precision")
    assert "Running the teacher" in said


def test_the_teacher_and_the_texts_are_part_of_the_run_wherever_they_lie(
    folder, flags, alone, tmp_path
):
    teacher, texts = shutil.copytree(folder / "classify", tmp_path / "moved"), tmp_path / "t.txt"
    shutil.copy(folder / "texts.txt", texts)
    flags = *flags, "--teacher", teacher, "--unlabelled", texts, "--output", alone
    assert "already finished" in runs.here(*flags)
    config = json.loads((teacher / "config.json").read_text())
    config["id2label"] = dict(enumerate([*LABELS, "other"]))
    (teacher / "config.json").write_text(json.dumps(config))
    texts.write_text("\n".join(UNLABELLED[1:]))
    said = runs.here(*flags, status=2)
    assert "--teacher was " in said
    assert "--unlabelled was " in said


def test_dev_rows_that_the_teacher_or_the_texts_hold_are_said(folder, alone, tmp_path):
    """The teacher is a run, which knows its training rows, and its unlabelled rows too."""
    teachers = [*TRAIN[:3], {"text": UNLABELLED[0], "labels": LABELS[:1]}]
    texts = [{"body": row["text"].upper()} for row in (*DEV[:2], *ROWS[50:53])]
    said = runs.here(
        *flags_for(folder),
        *("--teacher", alone, "--max-steps", 1, "--output", tmp_path / "run"),
        *("--train", runs.write_rows(tmp_path / "train.jsonl", TRAIN[3:])),
        *("--dev", runs.write_rows(tmp_path / "dev.jsonl", [*teachers, *DEV])),
        *("--unlabelled", runs.write_rows(tmp_path / "texts.jsonl", texts)),
        *("--text-column", "text", "--label-column", "labels"),
    )
    assert "was trained on 4 of the 14 dev rows" in said
    assert "2 of the 5 rows of --unlabelled" in said
    assert "each epoch also has 3 unlabelled rows" in said
    assert "was itself trained on" not in said
    assert runs.summary(tmp_path / "run")["dev"]["seen_examples"] == 4


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--teacher multilabel", "is for --task multilabel, and this run is --task classify"),
        ("--teacher ./missing", "error: --teacher ./missing"),
        ("--teacher encoder", "error: --teacher encoder was not trained here"),
        ("--train renamed.jsonl", "lacks 1 label of this run: Unheard of"),
        ("--unlabelled dev.jsonl", "every row of --unlabelled dev.jsonl"),
        ("--unlabelled pairs.jsonl", "has a pair of texts"),
        ("--task regress", "--teacher is for --task multilabel or classify, not regress"),
        ("--teacher-weight 1.5", "of at least 0 and at most 1, not"),
        ("--output classify --overwrite", "is in --output"),
    ],
)
def test_refusals(folder, small_inputs, monkeypatch, more, message):
    monkeypatch.chdir(folder)
    shutil.copytree(small_inputs / "bert", "encoder", dirs_exist_ok=True)
    runs.write_rows(folder / "renamed.jsonl", [*TRAIN, {"text": "a", "labels": ["Unheard of"]}])
    runs.write_rows(folder / "pairs.jsonl", [{"text": "a", "text_pair": "b"}])
    assert message in runs.here(*flags_for(folder), "--output", "no", *more.split(), status=2)
    assert not (folder / "no").exists()


def test_unlabelled_rows_need_a_teacher():
    assert "--unlabelled needs --teacher" in runs.here("--unlabelled", "texts.txt", status=2)
