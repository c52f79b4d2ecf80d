"""Files as people save them give the rows of a clean one."""

import bz2
import csv
import gzip
import io
import json
import lzma
import sys
import unicodedata

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from tests.data.reading import NONE, SET, delimited, json_lines, labelled, rows_of, save
from trainer.data.rows import Findings
from trainer.errors import UsageError

ROWS = [
    ("The café was great, and cheap", "good"),
    ("I don’t think I would go back there", "bad"),
    ('She said "fine" and left', "good"),
    ("NA", "bad"),
    ("null", "good"),
    ("Cold soup; slow staff", "bad"),
]
CHINESE = [("这家店很好吃，下次再来", "好评"), ("等了一个小时", "差评"), ("iPhone不错", "好评")]
TABLE = [("text", "label"), *ROWS]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
CSV, TSV = delimited(TABLE), delimited(TABLE, "\t")


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), out := io.BytesIO())
    return out.getvalue()


FORMS = {
    "csv": CSV,
    "tsv": TSV,
    "semicolons": delimited(TABLE, ";"),
    "bars": delimited(TABLE, "|"),
    "tsv with bare quotes": "".join(f"{text}\t{label}\n" for text, label in TABLE),
    "every cell quoted": delimited(TABLE, quoting=csv.QUOTE_ALL),
    "every tsv cell quoted": delimited(TABLE, "\t", quoting=csv.QUOTE_ALL),
    "spaces around quoted cells": delimited(TABLE, quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "sep line": "sep=:\r\n" + delimited(TABLE, ":", "\r\n"),
    "crlf": delimited(TABLE, end="\r\n"),
    "cr": delimited(TABLE, end="\r"),
    "no last line end": CSV.rstrip(),
    "title": "Reviews of March\n\n" + CSV,
    "title padded by a spreadsheet": "Reviews;\n;\n" + delimited(TABLE, ";"),
    "export details": "Title,Our reviews\nExported,2024-03-01\n\n" + CSV,
    "no header": delimited(ROWS),
    "tsv without header": delimited(ROWS, "\t"),
    "label first, no header": delimited((row[::-1] for row in ROWS), "\t"),
    "header case and spaces": delimited([(" Text ", "LABEL "), *ROWS]),
    "other usual names": delimited([("Review", "Sentiment"), *ROWS]),
    "unusual names": delimited([("Bewertung", "Urteil"), *ROWS, *ROWS]),
    "spaces around labels": delimited((text, f" {label} ") for text, label in TABLE),
    "empty rows": "\n" + CSV.replace("bad\n", "bad\n\n,\n  \n"),
    "trailing delimiter": CSV.replace("\n", ",\n"),
    "data frame index": delimited((at - 1 if at else "", *row) for at, row in enumerate(TABLE)),
    "decomposed accents": unicodedata.normalize("NFD", CSV),
    "json lines": json_lines(RECORDS),
    "json lines, crlf and blank lines": json_lines(RECORDS).replace("\n", "\r\n\r\n"),
    "joined files with marks": "".join("\ufeff" + json_lines([record]) for record in RECORDS),
    "json array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "array, one record a line": "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]\n",
    "indented objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "wrapped array": json.dumps({"version": 2, "data": RECORDS}, indent=1),
    "documents": json_lines([RECORDS[:2], [], RECORDS[2:]]),
    "array of documents": json.dumps([RECORDS[:2], RECORDS[2:]]),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(json_lines(RECORDS).encode()),
    "xz": lzma.compress(TSV.encode("utf-16")),
    "xlsx": workbook(Data=TABLE),
    "xlsx with a title": workbook(Data=[("Reviews",), (), *((None, *row) for row in TABLE)]),
    "xlsx behind file_findings": workbook(FileFindings=[("Collected in March",)], Data=TABLE),
    "gzipped xlsx": gzip.compress(workbook(Data=TABLE)),
    "parquet": parquet(RECORDS),
    "gzipped parquet": gzip.compress(parquet(RECORDS)),
}
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form):
    assert labelled(read(FORMS[form])) == ROWS * (2 if form == "unusual names" else 1)


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("form", ["crlf", "tsv", "json lines"])
def test_western_text_in_every_encoding(read, form, encoding):
    assert labelled(read(FORMS[form].encode(encoding))) == ROWS


@pytest.mark.parametrize("encoding", [*UNICODE, "gb18030"])
def test_chinese_in_every_encoding(read, encoding):
    assert labelled(read(delimited([("文本", "标签"), *CHINESE]).encode(encoding))) == CHINESE


@pytest.mark.parametrize("text", ["ação e emoção", "été"])
def test_windows_1252_that_is_also_valid_gb18030(read, text):
    assert read(f"text,label\n{text} x,a\n".encode("cp1252"))[0].text == f"{text} x"


def test_plain_ascii_is_read_as_utf_8(read):
    read(json_lines(RECORDS[2:]), findings=(findings := Findings()))
    assert findings.layouts[0].startswith("JSON Lines; ")


def test_the_only_accent_lies_far_into_the_file(read):
    rows = read(("text,label\n" + "plain words,a\n" * 20_000 + "café au lait,b\n").encode("cp1252"))
    assert rows[-1].text == "café au lait"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Это очень хороший ресторан и мы придём ещё"),
        ("big5", "這家餐廳的服務很好我們下次還會再來"),
        (
            "shift_jis",
            "このレストランはとても良かったのでまた来ます。料理が冷めていて店員の対応も遅かった",
        ),
        ("euc_kr", "이 식당은 정말 맛있고 직원들도 친절해서 다음에 가족과 함께 또 오고 싶습니다"),
    ],
)
def test_other_code_pages_are_detected(read, encoding, text):
    content = f"text,label\n{text},a\n".encode(encoding)
    assert read(content)[0].text == read(content, encoding=encoding)[0].text == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Zażółć gęślą jaźń"),
        ("cp1252", "“déjà vu” – 5 €"),
        ("gb18030", "The café"),
        ("shift_jis", "このレストランはとても良かったのでまた来ます"),
        *(("cp1252", f"{text} x") for text in ("Größe", "it’s", "¿Qué?", "½ cup at 20°")),
    ],
)
def test_too_little_to_tell_by_asks_for_the_encoding(read, encoding, text):
    content = f"text,label\n{text},a\n".encode(encoding)
    with pytest.raises(UsageError, match="Name it with --encoding"):
        read(content)
    assert read(content, encoding=encoding)[0].text == text


def test_a_guess_is_shown_with_a_line_to_check_it_by(read):
    line = "Le café était très bon,a"
    read(f"text,label\nplain,b\n{line}\n".encode("cp1252"), findings=(findings := Findings()))
    assert f"(line 3: {line!r}; if wrong, give --encoding)" in findings.layouts[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_wins_over_the_named_encoding(read, encoding):
    rows = read(CSV.encode(encoding), encoding="big5", findings=(findings := Findings()))
    assert labelled(rows) == ROWS
    assert "--encoding" not in findings.layouts[0]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("order", [1, -1])
def test_line_breaks_inside_cells(read, delimiter, order):
    rows = [("one\ntwo\n\nthree", "a"), ("left\u2028right\x0cand\x85on", "b"), ("last", "a")]
    found = read(delimited([row[::order] for row in [TABLE[0], *rows]], delimiter, "\r\n"))
    assert labelled(found) == rows
    assert [row.line for row in found] == [2, 6, 7]


def test_bare_quotes_that_pair_up_across_lines_swallow_no_row(read):
    rows = [('"It began well', "a"), ("in between", "b"), ('and ended badly"', "a"), ('"Hi"', "b")]
    assert (
        labelled(read("".join(f"{text}\t{label}\n" for text, label in [TABLE[0], *rows]))) == rows
    )


@pytest.mark.parametrize("text", ["[NAME] is here", "{curly} words", "[1] says so", '["a"] is it'])
def test_text_that_starts_like_json(read, text):
    assert labelled(read(f"{text}\ta\nsome more words\tb\n"))[0] == (text, "a")


def test_a_label_that_is_a_usual_column_name_is_no_header(read):
    rows = [
        ("why", "question"),
        ("this is all very well", "praise"),
        ("so what now then", "comment"),
    ]
    assert labelled(read(delimited([*rows, rows[0]], "\t"))) == [*rows, rows[0]]


def test_a_short_first_row_is_no_header_and_a_guess_is_said(read):
    rest = "a few more words\tjoy\nand yet more words\tlove\n" * 10
    assert len(read("Thanks so much!\tjoy,love\n" + rest, SET)) == 21
    assert len(read("Wortlaut\tArt\n" + rest, SET, findings=(findings := Findings()))) == 20
    assert "line 1 is taken for its header; see --no-header" in findings.layouts[0]


def test_unlabelled_texts_beside_ids(read):
    texts = ["the first text", "the second text", "the third text"]
    content = delimited([("key", "txt"), *((f"x{n}", text) for n, text in enumerate(texts))])
    assert [row.text for row in read(content, NONE)] == texts


def test_a_folder_or_a_pattern_may_mix_forms(tmp_path):
    save(tmp_path / "part-1.txt", CSV)
    save(tmp_path / "part-2.txt", FORMS["parquet"])
    save(tmp_path / "_SUCCESS", "")
    assert labelled(rows_of(tmp_path)) == labelled(rows_of(tmp_path / "part-*")) == ROWS * 2


def test_typed_cells_of_a_sheet(read):
    rows = read(workbook(Data=[("text", "label"), (2024, 1), ("words", 2.0), ("more", True)]))
    assert labelled(rows) == [("2024", "1"), ("words", "2"), ("more", "true")]


def test_two_sheets_of_rows_need_a_choice(read):
    content = workbook(Train=TABLE, Test=TABLE[:2])
    with pytest.raises(UsageError, match=r"--sheet; the sheets are Train, Test"):
        read(content)
    assert labelled(read(content, sheet="test")) == ROWS[:1]


def test_parquet_lists(read):
    records = [{"text": "a b", "labels": [0, 2]}, {"text": "c", "labels": []}]
    assert labelled(read(parquet(records), SET, known="xyz")) == [("a b", "x", "z"), ("c",)]


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(UsageError, match=r"needs openpyxl \(the `xlsx` extra"):
        read(FORMS["xlsx"])


@pytest.mark.parametrize(
    "lines",
    [
        ["Hello, world", "Well, that is that", "No, not again"],
        ["Title", "A first line; and more", '"Quoted," she said'],
        ["one line, alone"],
        ['"Hello", he said', '"Goodbye", she said'],
        [f"Well, it is number {n}" for n in range(30)],
        ["no comma here", "nor here", "content, happy"],
        ["他说,好的", "明天见,朋友们"],
    ],
)
def test_plain_text_keeps_its_commas_and_quotes(read, lines):
    assert [row.text for row in read("\n".join(lines), NONE)] == lines


@pytest.mark.parametrize("form", ["csv", "no header", "tsv without header", "xlsx", "documents"])
def test_the_texts_of_a_labelled_file(read, form):
    assert [row.text for row in read(FORMS[form], NONE)] == [text for text, _ in ROWS]
