"""`trainer mine`, against brute force and against itself."""

import numpy as np
import pytest

import trainer
from tests import runs, support
from tests.retrieval import made_up
from trainer.serving import mine as command
from trainer.tasks import mining
from trainer.tasks.retrieval.copies import Copies

WORDS = runs.pieces_of(runs.ROWS)[10:]
RANDOM = np.random.default_rng(0)


def texts(count, words):
    return [" ".join(RANDOM.choice(WORDS, words)) for _ in range(count)]


ROWS = [{"query": a, "passage": b} for a, b in zip(texts(30, 4), texts(30, 16), strict=True)]
ROWS[20]["query"] = ROWS[0]["query"].upper()  # a second answer, in another block
CORPUS = texts(50, 16)


@pytest.fixture
def mined(small_inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(mining, "BLOCK", 12)
    monkeypatch.setattr(command, "BLOCKS_AT_ONCE", 2)

    def run(rows, corpus, *flags, status=0, name="mined.jsonl"):
        given = ["--data", runs.write_rows(tmp_path / "rows.jsonl", rows), *flags]
        if corpus:
            lines = [{"text": text} for text in corpus]
            given += ["--corpus", runs.write_rows(tmp_path / "corpus.jsonl", lines)]
        given += ["--model", small_inputs / "bert", "--output", tmp_path / name]
        said = runs.here("mine", *given, status=status)
        return runs.lines(tmp_path / "mined.jsonl"), said

    return run


def test_the_nearest_that_are_no_answer_and_no_copy_of_one(mined, small_inputs):
    """One query's answer is the query itself, so that its 40 copies fill the first search."""
    rows = [row | {"id": n, "group": f"g{n // 2}"} for n, row in enumerate(ROWS)]
    rows[1] |= {"query": (answer := rows[1]["passage"])}
    copies = [f"{answer} {word}" for word in WORDS[:38]] + [answer[:-9], f"{answer.title()}!"]
    rows[2] |= {"negatives": CORPUS[:45]}
    found, _ = mined(rows, [*CORPUS, *copies, rows[3]["query"], CORPUS[0]], "--negatives", 3)
    pool = np.array([*CORPUS, *copies, rows[3]["query"], *(row["passage"] for row in rows)])
    model = trainer.load(small_inputs / "bert")
    vectors = model.embed(pool.tolist())
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for row, line in zip(rows, found, strict=True):
        alike = (each for each in rows if each["query"].lower() == row["query"].lower())
        own = row.get("negatives", [])
        skipped = {row["query"], *own, *(each["passage"] for each in alike)}
        skipped |= {*copies} if row is rows[1] else set()
        nearest = pool[np.argsort(-vectors @ model.embed([row["query"]])[0])].tolist()
        assert line == row | {"negatives": own + [x for x in nearest if x not in skipped][:3]}
        assert row is not rows[1] or len({*nearest[:23]} - {*copies, answer}) < 3


def test_texts_of_one_template_are_no_copies():
    form = "This article is in stock and ships within two working days: {}".format
    copies = Copies([form(text) for text in CORPUS])
    answers = [copies.telling(form("a red kettle"))]
    assert not copies.is_copy(form("a blue chair"), answers)
    assert copies.is_copy(form("A red kettle, 2 l"), answers)


def test_too_few_passages_give_shorter_lists(mined):
    found, said = mined(ROWS[:3], ())
    assert [len(line["negatives"]) for line in found] == [2, 2, 2]
    assert "3 of 3 rows got fewer than 5 negatives" in said


def test_wrong_commands(mined):
    assert "being read as --corpus" in mined(ROWS, CORPUS, name="corpus.jsonl", status=2)[1]
    assert "Remove the flag" in mined(ROWS, (), "--graded", status=2)[1]
    assert "no column called query" in mined([{"a": "b", "c": 1}], (), status=2)[1]


@pytest.mark.long
@pytest.mark.parametrize(("task", "kind"), [("retrieval", "parquet"), ("rerank", "csv")])
def test_the_output_trains_as_it_is(mined, small_inputs, tmp_path, task, kind):
    mined(made_up.pairs(0, 30), (), "--negatives", 2, name=f"mined.{kind}")
    given = "--task", task, "--train", tmp_path / f"mined.{kind}", "--max-steps", 1
    runs.here(*given, "--model", small_inputs / "bert", "--output", tmp_path / "run")
    dev = runs.summary(tmp_path / "run")["dev"]
    if task == "rerank":
        assert dev["examples"] == 3 * dev["queries"]
    else:
        assert dev["passages"] > dev["queries"]


@pytest.mark.long
def test_three_ranks_write_the_same_file(small_inputs, tmp_path):
    """There are two blocks of queries and four of passages, so ranks are idle for some."""
    rows = zip(texts(2100, 3), texts(2100, 8), strict=True)
    data = runs.write_rows(tmp_path / "rows", [{"query": a, "passage": b} for a, b in rows])
    corpus = runs.write_rows(tmp_path / "corpus", [{"text": text} for text in texts(2100, 8)])
    given = "mine", "--model", small_inputs / "bert", "--data", data, "--corpus", corpus
    runs.here(*given, "--output", tmp_path / "one")
    support.trainer(*given, "--output", tmp_path / "three", ranks=3)
    assert [len(line["negatives"]) for line in runs.lines(tmp_path / "one")] == [5] * 2100
    assert (tmp_path / "one").read_bytes() == (tmp_path / "three").read_bytes()
