"""Without --task, the rows, the model and the other flags decide it, or the command stops."""

import json
import os

import pytest

from tests import runs
from tests.data.reading import save
from tests.support import shared
from trainer.cli import train
from trainer.errors import UsageError
from trainer.tasks import inference
from trainer.tasks.card import Card

TEXTS = list(dict.fromkeys(row["text"].replace(",", "") for row in runs.ROWS))[:60]


def rows(first="text", **columns):
    return [
        {first: text} | {name: cells[at % len(cells)] for name, cells in columns.items()}
        for at, text in enumerate(TEXTS)
    ]


def table(title, *cells):
    lines = (f'{text},"{cells[at % len(cells)]}"\n' for at, text in enumerate(TEXTS))
    return f"text,{title}\n" + "".join(lines)


def inferred(path, *flags, model=None):
    settings = train.resolve(["--train", str(path), *flags])
    card = model and Card(model, "any", (), 128)
    return inference.infer(settings.data, settings.read, settings.possible_tasks, card)[0]


OTHERS = TEXTS[::-1]
ONE_LABEL, YES_OR_NO = rows(label="abc"), rows("query", passage=OTHERS, label=[0, 1])
GRADED = rows("sentence1", sentence2=OTHERS, score=[0.5, 2, 4.25])
CASES = {
    "names": (ONE_LABEL, "classify"),
    "lists of one": (rows(labels=[["a"], ["b"]]), "classify"),
    "numbered classes": (rows(label=range(30)), "classify"),
    "0 and 1 under any name": (table("is_spam", 0, 1), "classify"),
    "one-hot columns": (rows(a=[1, 0, 0], b=[0, 1, 0], c=[0, 0, 1]), "classify"),
    "a second column of phrases": (
        "".join(f"{text}\tcard {'lost' if at % 2 else 'found'}\n" for at, text in enumerate(TEXTS)),
        "classify",
    ),
    "pairs with a label": (YES_OR_NO, "classify"),
    "pairs with an unusual label": (rows("premise", hypothesis=OTHERS, verdict="xy"), "classify"),
    "lists": (rows(labels=[["a"], ["a", "b"]]), "multilabel"),
    "empty lists": (rows(labels=[["a"], ["b"], []]), "multilabel"),
    "two labels, only after the sample": (
        rows(labels=[["a"], ["b"]]) * 20 + rows(labels=[["a", "b"]])[:1],
        "multilabel",
    ),
    "separators": (table("labels", "a;b", "a", "b;c"), "multilabel"),
    "an unusual separator": (table("labels", "a+b", "a", "b"), "multilabel"),
    "0/1 columns": (rows(a=[1, 0], b=[1, 1, 0]), "multilabel"),
    "decimals": (GRADED, "regress"),
    "decimal commas in a score": (table("score", "1,5", "2", "3,25"), "regress"),
    "prices": (table("price", *range(1000, 9000, 97)), "regress"),
    "words": ([{"tokens": text.split(), "ner_tags": ["O"]} for text in TEXTS], "tag"),
    "columns of words": ("Ann B-PER\nleft O\nus O\n\n" * 5, "tag"),
    "spans": (rows(entities=[[[0, 1, "PER"]]]), "tag"),
    "answers": (rows("question", context=OTHERS, answers=["a"]), "qa"),
    "passages": (rows("query", passage=OTHERS, source=["wiki", "web"]), "retrieval"),
    "questions and answers": (rows("question", answer=OTHERS), "retrieval"),
    "pairs alone": (rows("sentence1", sentence2=OTHERS), "retrieval"),
    "plain text": ("".join(f"{text}\n" for text in TEXTS), "mlm"),
    "texts with ids": (rows(id=range(60)), "mlm"),
}


@pytest.mark.parametrize(("content", "task"), CASES.values(), ids=CASES)
def test_the_rows_decide(tmp_path, content, task):
    assert inferred(save(tmp_path / "rows", content)) == {"task": task}


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("banking77/train.csv", "classify"),
        ("sst2/dev.tsv", "classify"),
        ("goemotions/dev.tsv", "multilabel"),
        ("cail2019/loan/dev.json", "multilabel"),
        ("stsb/dev.tsv", "regress"),
        ("wnut17/emerging.dev.conll", "tag"),
        ("ud-ewt/en_ewt-ud-dev.conllu", "tag"),
        ("xquad/en.json", "qa"),
        ("qnli-pairs/dev.jsonl", "retrieval"),
    ],
)
def test_public_data(name, task):
    assert inferred(shared(name)) == {"task": task}


@pytest.mark.parametrize(
    ("content", "choices"),
    [
        (table("stars", 1, 2, 3, 4, 5), "--task classify or --task regress"),
        (table("age", *range(20, 32)), "--task classify or --task regress"),
        (table("label", "3,5", "2", "1,25"), "--task multilabel or --task regress"),
        (table("label", "Food, drink", "Books"), "--task classify or --task multilabel"),
        (table("label", "a", "b", ""), "--task classify or --task multilabel"),
    ],
    ids=["stars", "ages", "commas in numbers", "commas in names", "blanks"],
)
def test_rows_that_leave_it_open_are_refused(tmp_path, content, choices):
    with pytest.raises(UsageError, match=f"is unclear, since .* Add {choices}.$"):
        inferred(save(tmp_path / "rows", content))


@pytest.mark.parametrize(
    ("content", "model", "expected"),
    [
        (ONE_LABEL, "multilabel", {"task": "multilabel"}),
        (YES_OR_NO, "regress", {"task": "regress"}),
        (table("stars", 1, 2, 3), "classify", {"task": "classify"}),
        (GRADED, "retrieval", {"task": "retrieval", "graded": True}),
        (ONE_LABEL, "retrieval", {"task": "classify"}),
        (ONE_LABEL, "tag", {"task": "classify"}),
        (CASES["lists"][0], "classify", {"task": "multilabel"}),
    ],
    ids=range(7),
)
def test_a_model_keeps_its_task_if_the_rows_suit_it(tmp_path, content, model, expected):
    assert inferred(save(tmp_path / "rows", content), model=model) == expected


def test_a_classifier_is_not_pretrained_on_rows_that_lack_their_labels(tmp_path):
    with pytest.raises(UsageError, match=r"has one column, so no labels.* name the --task"):
        inferred(save(tmp_path / "rows", CASES["plain text"][0]), model="classify")


def test_flags_decide(tmp_path):
    assert inferred(save(tmp_path / "a", ONE_LABEL), "--loss", "focal") == {"task": "multilabel"}
    stars = save(tmp_path / "b", table("stars", 1, 2, 3))
    assert inferred(stars, "--oversample", "2") == {"task": "classify"}
    with pytest.raises(UsageError, match="No task has all of these flags"):
        inferred(stars, "--loss", "focal", "--head", "crf")


def test_a_pipe_is_not_used_up(tmp_path):
    os.mkfifo(tmp_path / "pipe")  # Opening it would block, since nothing writes to it.
    with pytest.raises(UsageError, match="Name its --task"):
        inferred(tmp_path / "pipe")


def test_the_audit_and_the_run_say_the_task(small_inputs, tmp_path, capsys):
    flags = "--model", small_inputs / "bert", "--train", save(tmp_path / "rows", ONE_LABEL)
    runs.here("audit", *flags, "--json")
    assert json.loads(capsys.readouterr().out)["task"] == "classify"
    said = runs.here(*flags, "--max-steps", 1, "--output", tmp_path / "run")
    assert "Task: classify, since each row has one label" in said
    assert json.loads((tmp_path / "run/config.json").read_text())["settings"]["task"] == "classify"
