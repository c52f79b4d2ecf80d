"""Queries, passages and negatives as people save them, and what the audit says of them."""

import csv
import json

import numpy as np
import pytest

from tests import runs
from tests.retrieval import made_up
from trainer import console
from trainer.data import corpus
from trainer.data.settings import DataSettings, ReadSettings
from trainer.errors import UsageError
from trainer.models.pretrained import describe
from trainer.tasks.retrieval import Options, arrays
from trainer.tasks.retrieval.schema import Pairs

ROWS = made_up.pairs(0, 12, negatives=2)
TEXTS = [[row["query"], row["passage"], *row["negatives"]] for row in ROWS]


@pytest.fixture
def load(small_inputs):
    def loaded(path, read=None, dev=None, fraction=0.0, **options):
        data = DataSettings(str(path), dev and str(dev), max_length=128, dev_fraction=fraction)
        schema = Pairs.for_training(Options(**options))
        vocabulary = describe(str(small_inputs / "bert")).vocabulary
        return corpus.load(data, ReadSettings(**read or {}), schema, vocabulary, seed=1)

    return loaded


def texts(split):
    return [
        [
            split.text(row),
            split.pair(row),
            *arrays.texts(split, arrays.negatives(split).row(row)).whole_texts(),
        ]
        for row in range(len(split))
    ]


def table(path, header, rows, delimiter=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows] if header else rows)
    return path


def keyed(path, names, rows):
    return runs.write_rows(path, [dict(zip(names, row, strict=True)) for row in rows])


@pytest.mark.parametrize("write", [table, keyed])
@pytest.mark.parametrize(
    ("names", "shape"),
    [
        (["query", "passage", "negatives"], lambda row: [*row[:2], row[2:]]),
        (["anchor", "positive", "negative_1", "negative_2"], list),
        (["query", "pos", "neg"], lambda row: [row[0], row[1:2], row[2:]]),
        (["Hard negatives", "Answer", "Question"], lambda row: [row[2:], row[1], row[0]]),
    ],
)
def test_usual_layouts(load, tmp_path, write, names, shape):
    assert texts(load(write(tmp_path / "rows", names, map(shape, TEXTS))).train) == TEXTS


@pytest.mark.parametrize("width", [2, 3])
def test_pairs_and_triplets_without_a_header(load, tmp_path, width):
    rows = [row[:width] for row in TEXTS]
    assert texts(load(table(tmp_path / "rows", None, rows, "\t")).train) == rows


def test_flagged_columns_which_dev_may_lack(load, tmp_path):
    train = keyed(tmp_path / "train", ["a", "b", "c", "d"], TEXTS)
    dev = keyed(tmp_path / "dev", ["a", "b"], [row[:2] for row in TEXTS])
    found = load(train, {"text_column": "a", "pair_column": "b"}, dev, negative_column=("c", "d"))
    assert (texts(found.train), texts(found.dev)) == (TEXTS, [row[:2] for row in TEXTS])


def test_several_answers_and_negatives_that_come_late(load, tmp_path):
    rows = [{"query": f"q{n}", "passage": f"p{n}"} for n in range(1001)]
    rows.append({"query": "q", "passage": ["a", "['b'] c[1]"], "negatives": '["c", null, " "]'})
    found = texts(load(runs.write_rows(tmp_path / "rows", rows)).train)
    assert found[-3:] == [["q1000", "p1000"], ["q", "a", "c"], ["q", "['b'] c[1]", "c"]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*ROWS, {"query": " ", "passage": "a"}], "line 13: it has no query"),
        ([*ROWS, {"query": "a"}], "line 13: it has no passage"),
        ([*ROWS, ROWS[0] | {"negatives": [{"url": "a"}]}], "line 13: its text is {'url"),
        ([*ROWS, ROWS[0] | {"negatives": "['a', ..., 'b']"}], "line 13: its list of passages"),
        ([row | {"passage": "a", "negatives": []} for row in ROWS], "has the same passage"),
        ([{"query": "a", "other": "b"}] * 3, "no column called passage. Choose with --pair-column"),
        ([ROWS[0] | {"label": int(n < 1200)} for n in range(1201)], "train with --graded"),
    ],
)
def test_bad_data(load, tmp_path, rows, message):
    with pytest.raises(UsageError, match=message):
        load(runs.write_rows(tmp_path / "rows", rows))


def test_a_column_of_scores_may_be_ignored(load, tmp_path):
    rows = runs.write_rows(tmp_path / "rows", [row | {"score": n} for n, row in enumerate(ROWS)])
    assert texts(load(rows, graded=False).train) == TEXTS


def test_a_held_out_dev_shares_no_query(load, tmp_path):
    rows = [{"query": f"q{n % 20}", "passage": f"p{n}"} for n in range(100)]
    found = load(runs.write_rows(tmp_path / "rows", rows), fraction=0.2)
    assert len(found.dev) == 20
    assert not np.isin(found.dev.folded_hashes, found.train.folded_hashes).any()


PASSAGES = [f'The "{row["passage"]}", and so on' for row in ROWS]


@pytest.fixture
def searched(load, tmp_path):
    def passages(header, shape, delimiter=",", **options):
        path = table(tmp_path / "corpus", header, map(shape, range(12), PASSAGES), delimiter)
        found = load(runs.write_rows(tmp_path / "rows", ROWS), corpus=str(path), **options)
        stored = found.train.related["corpus"]
        return [stored.text(row) for row in range(len(stored))]

    return passages


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("header", [None, ["", "passage"], ["", "text"], ["pid", "document"]])
def test_a_corpus_with_ids(searched, header, delimiter):
    assert searched(header, lambda n, text: [n, text], delimiter) == PASSAGES


@pytest.mark.parametrize("header", [None, ["passage"], ["text"]])
def test_a_corpus_of_one_column(searched, header):
    assert searched(header, lambda n, text: [text]) == PASSAGES


@pytest.mark.parametrize("kind", ["passage", "Passage"])
@pytest.mark.parametrize(("header", "column"), [(None, "0"), (["chunk", "kind"], "chunk")])
def test_a_column_of_kinds_is_not_the_passages(searched, header, column, kind):
    def shape(n, text):
        return [text, (kind, "title")[n % 2]]

    with pytest.raises(UsageError, match="Choose with --corpus-column"):
        searched(header, shape)
    assert searched(header, shape, corpus_column=column) == PASSAGES


def test_advice_on_a_corpus_names_a_flag_that_applies_to_it(searched):
    with pytest.raises(UsageError, match=r"--header has no effect.*--corpus-column"):
        searched(["chunk"], lambda n, text: [text])
    assert searched(["chunk"], lambda n, text: [text], corpus_column="chunk") == PASSAGES

    with console.collected_warnings() as warnings:
        searched(["chunk"], lambda n, text: [f"the text number {n}"])
    assert "--corpus-column" in warnings[0]

    with pytest.raises(UsageError, match=r"Choose with --corpus-column\. Read as"):
        searched(None, lambda n, text: [text, text.upper()])
    assert searched(None, lambda n, text: [text, text.upper()], corpus_column="0") == PASSAGES


def test_the_audit(small_inputs, tmp_path, capsys):
    train = [*ROWS, ROWS[0] | {"passage": ROWS[0]["negatives"][0], "negatives": []}]
    dev = [
        {"query": ROWS[1]["query"], "passage": "a"},
        {"query": ROWS[2]["query"].upper(), "passage": "b"},
        {"query": "c", "passage": ROWS[3]["passage"]},
    ]
    (tmp_path / "corpus.txt").write_text("A\nb\nd\n")
    runs.here(
        *("audit", "--task", "retrieval", "--model", small_inputs / "bert", "--json"),
        *(
            "--train",
            runs.write_rows(tmp_path / "train", train),
            "--corpus",
            tmp_path / "corpus.txt",
        ),
        *("--dev", runs.write_rows(tmp_path / "dev", dev)),
    )
    found = json.loads(capsys.readouterr().out)
    assert (found["leaked"], found["leaks"]["dev"]["folded"]) == ({"dev": 1}, 2)
    assert found["retrieval"] == {
        "train": {"queries": 12, "passages": 13, "negatives": 24, "answering_negatives": 1},
        "dev": {
            "queries": 3,
            "passages": 3,
            "passages_in_train": 1,
            "searched": 4,
            "not_in_corpus": 1,
        },
    }
    warnings = " ".join(found["warnings"])
    for part in ("train, line 1.", "--corpus lacks 1 of the 3 answers", "search only 4 passages"):
        assert part in warnings
    assert "different labels" not in warnings
    assert "empty text" not in warnings


@pytest.mark.parametrize("graded", [False, True])
def test_the_truncation_warning_suggests_no_windows(small_inputs, tmp_path, capsys, graded):
    rows = [
        {"query": row["query"], "passage": " ".join([row["passage"]] * 9)}
        | ({"score": number} if graded else {})
        for number, row in enumerate(ROWS)
    ]
    runs.here(
        *("audit", "--task", "retrieval", "--model", small_inputs / "bert", "--json"),
        *("--train", runs.write_rows(tmp_path / "train", rows), "--max-length", 8),
        "--graded" if graded else "--no-graded",
    )
    (warning,) = (w for w in json.loads(capsys.readouterr().out)["warnings"] if "truncated" in w)
    assert warning.endswith("Raise it, or cut long texts into passages.")
