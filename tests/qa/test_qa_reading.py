"""Files of questions, in the forms that users have them; their windows, and the audit."""

import json
import unicodedata

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import runs, support
from tests.data.reading import delimited, load, rows_of, save
from tests.qa import made_up
from trainer.data import audit
from trainer.data.readers import json_values
from trainer.data.rows import Findings
from trainer.errors import UsageError
from trainer.tasks.qa import arrays
from trainer.tasks.qa.context import Context
from trainer.tasks.qa.schema import Questions

QA = Questions()
ROWS = made_up.rows(6, 0)


def as_datasets(row):
    return {key: [answer[key] for answer in row["answers"]] for key in ("text", "answer_start")}


def as_numpy_prints(row):
    texts, starts = as_datasets(row).values()
    return repr({"text": np.array(texts, object), "answer_start": np.array(starts, np.int32)})


def first(row, key):
    return row["answers"][0][key] if row["answers"] else ""


def table(header, *cells):
    lines = ([row["question"], row["context"], *(cell(row) for cell in cells)] for row in ROWS)
    return delimited([header, *lines])


def parquet(rows):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink)
    return sink.getvalue().to_pybytes()


DATASETS = [row | {"answers": as_datasets(row)} for row in ROWS]
ARTICLES = made_up.squad(ROWS)["data"]
FORMS = {
    "SQuAD": json.dumps(made_up.squad(ROWS)),
    "SQuAD, indented": json.dumps({"data": ARTICLES, "version": {"of": [2]}}, indent=1),
    "a list of articles": json.dumps(ARTICLES),
    "a paragraph a line": [article["paragraphs"][0] for article in ARTICLES],
    "flat": ROWS,
    "datasets' JSON Lines": DATASETS,
    "datasets' JSON": json.dumps({"data": DATASETS}),
    "datasets' Parquet": parquet(DATASETS),
    "datasets' CSV": table(["question", "context", "answers"], as_numpy_prints),
    "datasets, flattened": [
        {"question": row["question"], "context": row["context"]}
        | {f"answers.{key}": values for key, values in as_datasets(row).items()}
        for row in ROWS
    ],
    "a column of offsets": table(
        ["Question", "Passage", "Answer", "Answer start"],
        lambda row: first(row, "text"),
        lambda row: first(row, "answer_start"),
    ),
    "texts alone": [row | {"answers": as_datasets(row)["text"]} for row in ROWS],
}


def spans(rows):
    return [row.extra.span for row in rows]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, form):
    findings = Findings()
    rows = rows_of(save(tmp_path / "rows", FORMS[form]), QA, findings=findings)
    assert [(row.text, row.pair) for row in rows] == [(r["question"], r["context"]) for r in ROWS]
    assert [list(row.extra.answers) for row in rows] == [as_datasets(r)["text"] for r in ROWS]
    starts = [first(row, "answer_start") or None for row in ROWS]
    assert [span and span[0] for span in spans(rows)] == starts
    assert all("left blank" in message for _, message in findings.warnings)


def test_flags_name_the_columns(tmp_path):
    path = save(tmp_path / "rows", table(["ask", "context", "reply"], as_datasets))
    rows = rows_of(path, QA, text_column="ask", label_column=("reply",), group_column="context")
    assert spans(rows) == spans(rows_of(save(tmp_path / "flat", ROWS), QA))
    assert len({row.group for row in rows}) == 6


def test_a_squad_file_may_be_far_longer_than_one_record(tmp_path, monkeypatch):
    monkeypatch.setattr(json_values, "LONGEST_RECORD", 1000)
    monkeypatch.setattr("trainer.data.readers.text.LONGEST_RECORD", 1000)
    monkeypatch.setattr("trainer.data.readers.text.HEAD", 300)
    many = made_up.rows(40, 0)
    rows = rows_of(save(tmp_path / "rows", json.dumps(made_up.squad(many))), QA)
    assert [row.id for row in rows] == [row["id"] for row in many]


@pytest.mark.parametrize(
    ("context", "answer", "start", "expected", "said"),
    [
        ("ann met ann", "ann", 8, 8, None),
        ("ann met ann", " ann ", 7, 8, None),
        ("\n  ann met ann", "ann", 11, 8, None),
        ("e\u0301 e\u0301 zoe\u0301 zoe\u0301", "zoé", 6, 4, None),
        ("in 1999, and [1]", 1999.0, "3.0E+00", 3, None),
        ("in 1999, and [1]", "[1]", None, 13, None),
        ("a stone and one", "one", None, 12, None),
        ("ann met ann", "ann", None, 0, "had several matches"),
        ("ann met ann", "ann", 7, 8, "repaired the offset of 1 answer"),
        ("bob met ann", "ann", -1, 8, "repaired"),
        ("bob met Ann\n lee", "ann lee", 8, 8, "repaired"),
        ("他说北京和上海和北京", "北京", 6, 2, "repaired"),  # in bytes
        ("😀😀😀😀 cy, cy", "cy", 9, 9, None),  # An offset that fits stands.
        ("😀😀😀😀 cy,  cy", "cy", 9, 5, "repaired"),  # in UTF-16 units
    ],
)
def test_an_answer_is_found(tmp_path, context, answer, start, expected, said):
    given = {"text": answer, "answer_start": start} if start is not None else answer
    rows, findings = [{"question": "?", "context": context, "answers": given}], Findings()
    (row,) = rows_of(save(tmp_path / "rows", rows), QA, findings=findings)
    assert row.extra.span[0] == expected
    assert row.pair[slice(*row.extra.span)].lower().split() == row.extra.answers[0].split()
    assert [said in message and "line 1" in message for _, message in findings.warnings] == (
        [True] if said else []
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answers": [{"text": "nobody"}]}, "its answer 'nobody' is not in its context (id q1-1)"),
        ({"answers": [{"text": "a", "answer_start": "x"}]}, "its answer's offset is 'x'"),
        ({"answers": [{"answer_start": 3}]}, 'has no "text"'),
        ({"answers": []}, "it has no answer, yet its is_impossible is false"),
        ({"is_impossible": True}, "it has an answer, yet its is_impossible is true"),
        ({"question": " "}, "its question is empty"),
        ({"context": ""}, "its context is empty"),
    ],
)
def test_a_bad_question_is_named(tmp_path, change, message):
    document = made_up.squad(ROWS)
    document["data"][1]["paragraphs"][0]["qas"][1] |= change
    path = save(tmp_path / "rows", json.dumps(document))
    with pytest.raises(UsageError, match="rows, question 4: ") as error:
        rows_of(path, QA)
    assert message in str(error.value)
    assert len(rows_of(path, QA, skip_bad_rows=True)) == len(ROWS) - 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FORMS["SQuAD"][:-2], "the file ends inside the array"),
        (FORMS["SQuAD"][:-1], "the file ends inside the object"),
        (json.dumps({"data": [*ARTICLES, {"title": "x"}]}), 'question 13: .* no list of "parag'),
        ([{"ask": "?", "context": "a", "answers": ["a"]}], "no column named 'question'"),
        ([{"question": "?", "context": "a"}], "no column named 'answers'. Choose with --label-c"),
        ([row | {"answers": []} for row in ROWS], "no row of .* has an answer"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        load(save(tmp_path / "rows", content), QA)


def test_an_answer_that_is_not_in_its_context_still_counts_in_dev(tmp_path, capsys):
    dev = save(tmp_path / "dev", [ROWS[2] | {"answers": ["nobody"]}])
    assert arrays.answers(load(save(tmp_path / "train", ROWS), QA, dev=dev).dev, 0) == ["nobody"]
    assert "1 answer had no match in the context" in capsys.readouterr().err


def test_cmrc():
    findings = Findings()
    rows = rows_of(support.shared("cmrc2018/dev.json"), QA, findings=findings)
    assert len(rows) == 3219
    assert all(row.pair[slice(*row.extra.span)] == row.extra.answers[0] for row in rows)
    assert any("repaired the offset of 7 answers" in message for _, message in findings.warnings)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.text(" \n\u2000aeé\u0301\u0323\u0344\u1100\u1161\u11a8\u0958\u212b😀\u200d\ud800"))
def test_offsets_lead_back_to_the_original_text(text):
    context = Context(text)
    for start, character in enumerate(context.cleaned):
        first, end = context.to_original(start, start + 1)
        own = unicodedata.normalize("NFC", text[first:end].replace("\ud800", "\ufffd"))
        assert character in own
        assert context.cleaned.startswith(own, context.to_cleaned(first))
        assert context.to_cleaned(first) <= start < context.to_cleaned(end)


def test_the_context_moves_even_where_the_question_is_longer(tmp_path):
    row = {"question": "q " * 30, "context": "a b c d e f g h i j", "answers": ["f g"]}
    train = load(save(tmp_path / "rows", [row]), QA, max_length=11, window_overlap=2).train
    rows = np.arange(1)
    offsets, targets = train.take(rows).words.features, train.targets(rows)
    shown = [train.pair(0)[start:end] if end > 0 else "." for start, end in offsets]
    assert "".join(shown) == "".join(f"......{x}." for x in ("abcd", "cdef", "efgh", "ghij"))
    assert np.argwhere(targets.T)[:, 1].tolist() == [0, 11, 29, 33, 0, 11, 30, 33]
    assert train.truncated.all()


def test_a_held_out_dev_keeps_a_contexts_questions_together(tmp_path):
    rows = made_up.rows(40, 0)
    corpus = load(save(tmp_path / "rows", rows[::2] + rows[1::2]), QA, dev_fraction=0.25)
    train, dev = ({s.pair(row) for row in range(len(s))} for s in (corpus.train, corpus.dev))
    assert (len(train), len(dev), train & dev) == (30, 10, set())


def test_the_audit(tmp_path):
    long = {"question": "?", "context": "a " * 200, "answers": ["a " * 150]}
    again = ROWS[3] | {"question": "who?", "context": ROWS[3]["context"].upper()}
    train, dev = [*ROWS, long], [ROWS[2], again, *made_up.rows(2, 1)]
    corpus = load(
        save(tmp_path / "train", train), QA, dev=save(tmp_path / "dev", dev), max_length=128
    )
    found = audit.audit(corpus).to_json()
    assert (found["leaked"], found["shared_contexts"]) == ({"dev": 1}, {"dev": 2})
    assert found["unanswerable"] == {"train": 4, "dev": 2}
    said = " ".join(found["warnings"])
    assert "2 of 6 dev rows ask about a context that is also in train" in said
    assert "1 answer that no window holds whole" in said
    assert f"see {tmp_path}/train, line 13" in said


def test_this_task_is_inferred(tmp_path, small_inputs):
    data = save(tmp_path / "rows", FORMS["SQuAD"])
    said = runs.here("audit", "--train", data, "--model", small_inputs / "bert")
    assert "Task: qa" in said
