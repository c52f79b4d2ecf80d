import gzip
import io
import json
import zipfile

import pytest

from tests.data.reading import SET, json_lines, labelled, rows_of, save
from trainer.data.readers.json_values import DEEPEST_NESTING
from trainer.data.rows import Findings
from trainer.data.table import LONGEST_RECORD
from trainer.errors import UsageError

GOOD = '{"text": "très bien à côté", "labels": ["a"]}\n'.encode()
BAD_JSON = {
    b'{"text": "cut sho': "not valid JSON: unterminated string at character 10",
    b"{'text': 'x'}": "not valid JSON: expecting property name",
    b"no json at all": "not valid JSON",
    b"17": "17 is not an object",
    b'{"labels": []}': "it has no 'text'",
    b'{"text": "x"}': "it has no 'labels'",
    b'{"text": null, "labels": []}': "its text is null",
    b'{"text": NaN, "labels": []}': "its text is null",
    b'{"text": ["x"], "labels": []}': "not a string",
    b'{"text": "x", "labels": [["a"]]}': "['a'] is not a label",
    b'{"text": "x \xff", "labels": []}': "not in the file's encoding",
    b'{"text": "x", "labels": [' + b"9" * 5000 + b"]}": "thousands of digits",
    b'{"text": ' + b"[" * 100_000: f"limit of {DEEPEST_NESTING} levels",
}


@pytest.mark.parametrize("line", BAD_JSON, ids=lambda line: ascii(line[:30]))
@pytest.mark.parametrize("before", [0, 2])
def test_a_bad_line_is_named_or_skipped(read, line, before):
    content = GOOD * before + line + b"\n" + GOOD * 2
    named = {} if line.isascii() else {"encoding": "utf-8"}  # Any byte fits some code page.
    with pytest.raises(UsageError) as error:
        read(content, SET, **named)
    message = str(error.value)
    assert f"rows, line {before + 1}: " in message
    assert BAD_JSON[line] in message
    assert "--skip-bad-rows" in message
    findings = Findings()
    assert len(read(content, SET, findings=findings, skip_bad_rows=True, **named)) == before + 2
    assert findings.bad_count == 1


def test_bad_rows_of_a_table_cost_no_good_ones(read):
    content = 'text,label\nfine,a\ntoo,many,b\nshort\n"open,a\nkept,b\ntext,label\n"also, kept",a\n'
    findings = Findings()
    rows = read(content, findings=findings, skip_bad_rows=True)
    assert labelled(rows) == [("fine", "a"), ("kept", "b"), ("also, kept", "a")]
    expected = ["3: it has 3 columns", "4: it has 1 column", "5: a cell opens", "7: it repeats"]
    for found, start in zip(findings.bad_rows(["f"]), expected, strict=True):
        assert found.startswith(f"f, line {start}")


def test_the_first_several_are_listed_and_the_rest_counted(read):
    with pytest.raises(UsageError, match=r"(?s)^25 bad rows:.*line 11: .*and 15 more") as error:
        read("text,label\n" + "no label,\n" * 25)
    assert "line 12" not in str(error.value)
    with pytest.raises(UsageError, match=r"^at least 1,000 bad rows"):
        read("text,label\n" + "no label,\n" * 5000)


def test_a_place_inside_a_document_or_an_array(read):
    good, bad = {"text": "x", "label": "a"}, {"text": "y"}
    for content, place in [
        (json_lines([[good], [good, bad]]), "line 2, item 2"),
        (json.dumps([good, good, bad]), "line 1, item 3"),
        (json.dumps([good, bad], indent=1), "line 6"),
    ]:
        with pytest.raises(UsageError, match=f"rows, {place}: it has no 'label'"):
            read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"text": "a", "label": "b"},\n{"text": oops}\n]', "line 3: not valid JSON"),
        ('[\n{"text": "a", "label": "b"}\n', "ends inside the array"),
        ('// ours\n[\n {\n  "text": "a",\n  "label": "b"\n }\n]', "line 1: not valid JSON"),
        (gzip.compress(GOOD * 100)[:-12], "damaged or cut short"),
        (b"PK\x03\x04 and no more", "cannot be read as xlsx"),
        (b"PAR1\x15 and no more", "cannot be read as Parquet"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old or password-protected Office file"),
        (bytes(range(256)) * 20, "is not text"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_refused(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_a_zip_archive_is_no_workbook(read):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("train.csv", "text,label\n")
    with pytest.raises(UsageError, match="zip archive but no xlsx workbook"):
        read(out.getvalue())


@pytest.mark.parametrize("start", ["text,label\n", '[\n{"text": "'])
def test_an_endless_record_is_refused_before_its_end(tmp_path, start):
    """The file is cut short far beyond the limit, which a reader that went on would report."""
    block = gzip.compress(b"a" * LONGEST_RECORD, 1)
    path = save(tmp_path / "rows", gzip.compress(start.encode()) + block * 5 + block[:100])
    with pytest.raises(UsageError, match=f"line 2: .* limit of {LONGEST_RECORD:,} characters"):
        rows_of(path, skip_bad_rows=True)


def test_nesting_is_refused_just_past_the_limit(read):
    def nested(depth):
        return '{"text": "x", "label": "a", "more": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert len(read(nested(DEEPEST_NESTING))) == 1
    with pytest.raises(UsageError, match="nested deeper"):
        read(nested(DEEPEST_NESTING + 1))


def test_half_an_emoji_is_no_bad_row(read):
    assert read('{"text": "cut \\ud83d", "label": "a"}')[0].text == "cut \ufffd"
