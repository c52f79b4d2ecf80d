"""`predict` to CSV, TSV, xlsx and Parquet, read back by pandas and the formats' own libraries."""

import csv
import datetime
import decimal
import importlib.util
import io
import json
import tracemalloc
import zipfile
from contextlib import closing

import openpyxl
import pandas
import pyarrow
import pytest
from openpyxl.utils.escape import unescape
from pyarrow import parquet

from tests import runs, support
from tests.qa import made_up as questions
from tests.retrieval import made_up as searches
from trainer import storage
from trainer.data.rows import Row
from trainer.inference import forward
from trainer.serving import output, pipeline, spool
from trainer.serving.output import xlsx
from trainer.serving.output.block import Block

STORED = support.ROOT / "tests/released/format-1-tasks"
CLASSIFIER = STORED / "classify/run"
TABLES = ("csv", "tsv", "xlsx", "parquet")
SCORES = ["label", "scores.long", "scores.short"]
FORMULAS = ["=1+1", '=HYPERLINK("x")', "+A1", "-2+3", "@SUM(A1)", "\t=A1"]
HARMLESS = ["007", "-5", "+1.5e3", "-", "#N/A", 'a,"b"\tc\nd', "离婚 é 😀", "a=b", "'quoted"]


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(forward, "ROWS_AT_ONCE", 2)
    monkeypatch.chdir(tmp_path)


def predicted(data, name, *flags, model=CLASSIFIER, status=0):
    flags = "--model", model, "--data", data, "--output", name, *flags
    return runs.here("predict", *flags, status=status)


def read(path):
    """The header and the rows, with each value as the file has it."""
    if path.suffix == ".parquet":
        table = parquet.read_table(path)
        return table.column_names, [list(row.values()) for row in table.to_pylist()]
    if path.suffix == ".xlsx":
        header, *rows = map(list, openpyxl.load_workbook(path).active.values)
    else:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file, "excel-tab" if path.suffix == ".tsv" else "excel")
    return header, rows


def written(path, chunks):
    """Chunks of lines through the writer alone, which needs no model."""
    form = output.format_for(str(path))
    with closing(spool.Spool("rows")) as encoded, path.open("wb") as file:
        for lines in chunks:
            encoded.add(form.encode(Block([{}] * len(lines), [Row("", cells=x) for x in lines])))
        form.write(file, encoded)
    return path


@pytest.mark.parametrize(
    "task", ["classify", "multilabel", "regress", "tag-crf", "qa", "retrieval"]
)
def test_every_tasks_table_holds_what_its_json_lines_hold(task, tmp_path):
    model, data = STORED / task / "run", STORED / "dev.jsonl"
    if task in ("qa", "retrieval"):
        rows = questions.rows(3, 0) if task == "qa" else searches.pairs(0, 5)
        model, data = tmp_path / "run", runs.write_rows(tmp_path / "rows.jsonl", rows)
        flags = "--task", task, "--model", STORED / "bert", "--max-length", 16, "--max-steps", 1
        runs.here(
            *flags, "--train", data, "--dev-fraction", 0, "--max-unknown", 1, "--output", model
        )
    predicted(data, "out.jsonl", model=model)
    expected = pandas.json_normalize(runs.lines(tmp_path / "out.jsonl")).to_dict("records")
    for form in TABLES:
        predicted(data, f"out.{form}", model=model)
        header, rows = read(tmp_path / f"out.{form}")
        assert sorted(header) == sorted(expected[0])
        for row, line in zip(rows, expected, strict=True):
            for found, value in zip(row, map(line.get, header), strict=True):
                if isinstance(found, str) and found and not isinstance(value, str):
                    found = json.loads(found)
                assert found == value or (found in ("", None) and (not value or value != value))


@pytest.mark.parametrize("form", [*TABLES, "jsonl"])
def test_kept_columns_are_as_they_were_and_clash_with_nothing(form, tmp_path):
    (tmp_path / "in.csv").write_text(
        "id,zip,text,label,input_label,note,note,\n"
        "007,01234,ann met bob ,short,x,1.50,é,\n"
        ",,,,,,,\n"
        "008,00000,the 离婚,long,y,1e5,NA,z\n"
    )
    said = predicted("in.csv", f"out.{form}", "--keep-columns")
    assert "Keeping the input's label as input_input_label." in said
    if form == "jsonl":
        lines = runs.lines(tmp_path / "out.jsonl")
        header, rows, ours = list(lines[0]), [list(x.values()) for x in lines], ["label", "scores"]
    else:
        (header, rows), ours = read(tmp_path / f"out.{form}"), SCORES
    own = ["id", "zip", "text", "input_input_label", "input_label", "note", "note_6", "column_7"]
    assert header == own + ours
    assert [[cell or "" for cell in row[:8]] for row in rows] == [
        ["007", "01234", "ann met bob ", "short", "x", "1.50", "é", ""],
        [""] * 8,
        ["008", "00000", "the 离婚", "long", "y", "1e5", "NA", "z"],
    ]


def test_columns_and_ids_that_only_later_rows_or_files_have(tmp_path):
    (tmp_path / "in").mkdir()
    runs.write_rows(tmp_path / "in/a.jsonl", [{"text": "ann"}] * 3)
    runs.write_rows(tmp_path / "in/b.jsonl", [{"text": "bob", "id": 7, "late": {"a": [1]}}])
    predicted("in", "plain.csv")
    header, rows = read(tmp_path / "plain.csv")
    assert (header, [row[0] for row in rows]) == (["id", *SCORES], ["", "", "", "7"])
    predicted("in", "KEPT.CSV", "--keep-columns")
    header, rows = read(tmp_path / "KEPT.CSV")
    assert (header, rows[3][:3]) == (["text", "id", "late", *SCORES], ["bob", "7", '{"a": [1]}'])


def test_an_id_from_another_column_and_texts_without_a_header(tmp_path):
    (tmp_path / "in.csv").write_text("id,key,text\n1,k1,ann\n")
    predicted("in.csv", "out.csv", "--keep-columns", "--id-column", "key")
    header, rows = read(tmp_path / "out.csv")
    assert header[:4] == ["input_id", "key", "text", "id"]
    assert rows[0][:4] == ["1", "k1", "ann", "k1"]
    (tmp_path / "in.txt").write_text("ann met bob in rome\n\nthe walks in oslo\n")
    predicted("in.txt", "out.csv", "--keep-columns", "--overwrite")
    header, rows = read(tmp_path / "out.csv")
    assert header == ["text", *SCORES]
    assert [row[0] for row in rows] == ["ann met bob in rome", "", "the walks in oslo"]


def test_a_sheets_numbers_and_dates_keep_their_types(tmp_path):
    day = datetime.datetime(2024, 2, 29, 12, 30)
    given = [["ann", 3, day, True], ["bob", None, None, None], ["rome", 2.5, day, False]]
    book = openpyxl.Workbook()
    for row in (["text", "price", "day", "paid"], *given):
        book.active.append(row)
    book.save("in.xlsx")
    for form in ("xlsx", "parquet"):
        predicted("in.xlsx", f"out.{form}", "--keep-columns")
        assert [row[:4] for row in read(tmp_path / f"out.{form}")[1]] == given
    predicted("in.xlsx", "out.json", "--keep-columns")
    assert runs.lines(tmp_path / "out.json")[0]["day"] == "2024-02-29T12:30:00"


@pytest.mark.parametrize("form", TABLES)
def test_no_text_becomes_a_formula(form, tmp_path, capsys):
    path = written(tmp_path / f"out.{form}", [[{"=top": text} for text in FORMULAS + HARMLESS]])
    mark = "'" * (form in ("csv", "tsv"))
    assert read(path) == ([f"{mark}=top"], [[mark + x] for x in FORMULAS] + [[x] for x in HARMLESS])
    assert ("an apostrophe before 7 texts" in capsys.readouterr().err) == bool(mark)
    if mark:
        assert path.read_bytes().startswith(b"\xef\xbb\xbf'=top\r\n")
    if form == "xlsx":
        assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}


def test_xlsx_loses_nothing_that_xml_or_excel_cannot_hold(tmp_path):
    texts = ["a\x00b\x1b[0m\r\n\uffff", "_x0041_", "_x0041\x01", " spaces "]
    moment = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)
    others = [2**63, float("inf"), moment, datetime.date(1850, 1, 2), decimal.Decimal("0.1")]
    _, rows = read(written(tmp_path / "out.xlsx", [[{"a": value} for value in texts + others]]))
    assert [unescape(text) for (text,) in rows[:4]] == texts
    assert rows[4:] == [[str(2**63)], ["inf"], ["2024-01-02T00:00:00+00:00"], ["1850-01-02"], [0.1]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"text": "a"}] * 4, "in.jsonl has more than the 3 rows that fit"),
        ([{"text": "a"}, {"text": "a", "b": "😀" * 16384}], "row 2 of the data: 'b' has more"),
        ([{"text": "a"} | dict.fromkeys(map(str, range(16384)))], "16,385 columns"),
    ],
    ids=["rows", "cell", "columns"],
)
def test_xlsx_limits_are_met_before_the_model_runs(rows, message, tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MOST_ROWS", 3)
    monkeypatch.setattr(pipeline, "Predictor", None)
    runs.write_rows(tmp_path / "in.jsonl", rows)
    assert message in predicted("in.jsonl", "out.xlsx", "--keep-columns", status=2)
    assert runs.files(tmp_path).keys() == {"in.jsonl"}


def test_the_longest_text_fits_in_a_cell(tmp_path):
    line = {"a": "é" * 32_767}
    assert read(written(tmp_path / "out.xlsx", [[line]]))[1] == [[line["a"]]]


@pytest.mark.parametrize(
    ("first", "later", "kind", "values"),
    [
        (None, 3, pyarrow.int64(), None),
        (1, 2.5, pyarrow.float64(), None),
        ([], ["a"], pyarrow.list_(pyarrow.string()), None),
        (1, "x", pyarrow.string(), ["1", "x"]),
        (2**60 + 1, 0.5, pyarrow.string(), [str(2**60 + 1), "0.5"]),
        (2**70, None, pyarrow.string(), [str(2**70), None]),
        (1.5, True, pyarrow.string(), ["1.5", "true"]),
        ({}, {}, pyarrow.string(), ["{}", "{}"]),
        (["a"], [1], pyarrow.string(), ['["a"]', "[1]"]),
    ],
)
def test_a_parquet_column_has_one_type_that_fits_all_rows(first, later, kind, values, tmp_path):
    lines = {"a": first}, {"a": later}
    for chunks in ([lines[:1], lines[1:]], [lines]):
        column = parquet.read_table(written(tmp_path / "out.parquet", chunks))["a"]
        assert (column.type, column.to_pylist()) == (kind, values or [first, later])


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet"])
def test_a_table_is_not_held_in_memory(form, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY", 1000)
    written(tmp_path / f"imports.{form}", [[{"a": "b"}]])
    tracemalloc.start()
    try:
        chunks = ([{"a": f"{n} {i} " + "x" * 10_000} for i in range(5)] for n in range(100))
        written(tmp_path / f"out.{form}", chunks)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000  # of 5 MB
    finally:
        tracemalloc.stop()


def test_a_missing_extra_is_named_first(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "Run `pip install openpyxl`" in predicted("nowhere", "out.xlsx", status=2)


def test_two_ranks_write_the_same_table_to_s3(bucket, tmp_path):
    data = STORED / "dev.jsonl"
    predicted(data, "alone.parquet", "--keep-columns")
    flags = "--model", CLASSIFIER, "--data", data, "--keep-columns"
    support.trainer("predict", *flags, "--output", f"{bucket}/out.parquet", ranks=2)
    found = pandas.read_parquet(io.BytesIO(storage.read_bytes(f"{bucket}/out.parquet")))
    pandas.testing.assert_frame_equal(found, pandas.read_parquet("alone.parquet"), atol=1e-5)
    assert list(found["text"]) == [row["text"] for row in runs.lines(data)]
