"""Seeded: whatever a standard writer writes comes back, and no bytes end in a traceback."""

import contextlib
import csv
import json
import re
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.data.reading import NONE, NUMBER, ONE, SET, delimited, json_lines, labelled
from tests.data.test_saved_forms import FORMS
from trainer.data.readers import text
from trainer.errors import UsageError

seeded = settings(
    max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
AWKWARD = [*" ,;|\t\n\"'\\[]{}#=\u2028\x85é中😀ab", '""', "NA", "text", "sep=;"]
TEXTS = st.lists(st.sampled_from(AWKWARD), max_size=12).map("".join)
ROWS = st.lists(st.tuples(TEXTS, st.sampled_from(["a", "b c", "1", "标"])), min_size=1, max_size=8)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])


def tidied(rows):
    return [(unicodedata.normalize("NFC", text.strip()), label) for text, label in rows]


@seeded
@given(
    ROWS,
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, -1]),
    ENCODINGS,
)
def test_tables_round_trip(read, rows, delimiter, end, quoting, order, encoding):
    # Lines of a cell that each look like a whole TSV row are read as rows, unless told otherwise.
    doubtful = delimiter == "\t" and any("\t" in text and "\n" in text for text, _ in rows)
    cells = [row[::order] for row in [("text", "label"), *rows]]
    content = delimited(cells, delimiter, end, quoting=quoting)
    assert labelled(read(content.encode(encoding), quotes=doubtful or None)) == tidied(rows)


@seeded
@given(ROWS)
def test_tsv_with_bare_quotes_keeps_every_row(read, rows):
    rows = [(re.sub(r'[\t\n]|(?<=")"', " ", text), label) for text, label in rows]
    rows.append(('"An open quote', "a"))
    found = read("".join(f"{text}\t{label}\n" for text, label in [("text", "label"), *rows]))
    assert labelled(found) == tidied(rows)


@seeded
@given(ROWS, st.sampled_from(["lines", "documents", None, 0, 2]), st.integers(30, 200), ENCODINGS)
def test_json_round_trips_wherever_its_blocks_end(read, rows, layout, block, encoding):
    records = [{"text": text, "label": label, "n": -1.5e-7, "ok": None} for text, label in rows]
    with pytest.MonkeyPatch.context() as patch:
        if isinstance(layout, str):
            content = json_lines(records if layout == "lines" else [records[:1], records[1:]])
        else:
            content = json.dumps(records, indent=layout)
            patch.setattr(text, "HEAD", block)
        assert labelled(read(content.encode(encoding))) == tidied(rows)


@settings(seeded, max_examples=400)
@given(
    st.sampled_from(sorted(FORMS)),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=4)), max_size=4),
    st.sampled_from([SET, ONE, NUMBER, NONE]),
)
def test_a_damaged_file_is_read_or_refused(read, form, edits, kind):
    content = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    for where, cut, put in edits:
        at = int(where * len(content))
        content = content[:at] + put + content[at + cut :]
    with contextlib.suppress(UsageError):
        for row in read(content, kind, skip_bad_rows=True):
            assert row.text.encode().decode() == row.text.strip()
            assert kind is not ONE or len(row.labels) == 1
