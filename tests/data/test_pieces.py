"""The pieces of a source, read alone and in any order, are the whole."""

import dataclasses
import gzip
import io
import json
import os
import pickle
import random

import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from tests.data.reading import NONE, NUMBER, ONE, SET, delimited, json_lines, save
from trainer import storage
from trainer.data import pieces, sources
from trainer.data.columns import OpenFile
from trainer.data.rows import Findings, read_rows
from trainer.data.settings import ReadSettings
from trainer.errors import TrainerError, UsageError

SKIP = ReadSettings(skip_bad_rows=True)
BITS = ["a cat", "dog", "é", "猫", " ", ",", "\t", '"', '""', "\n", "\n\n", '",', '\n"', "x,yes\n"]


def whole(path, read, schema, keep):
    findings = Findings()
    return list(read_rows(sources.find(path), read, schema, findings, keep, keep)), findings


def in_pieces(path, read, schema, keep, size, counted=False):
    """Each of three ranks reads some pieces, in any order, and sends its findings as JSON."""
    with pieces.Reading(read, schema) as reading:
        cut = pieces.cut(sources.find(path), size, reading if counted else None)
    order, done = random.Random(size).sample(range(len(cut)), len(cut)), {}
    for rank in range(3):
        with pieces.Reading(read, schema, keep, keep) as reading:
            for at in sorted(order[rank::3], reverse=rank == 2):
                piece, findings = pickle.loads(pickle.dumps(cut[at])), Findings()
                rows = list(reading.rows(piece, findings))
                done[at] = rows, Findings(**json.loads(json.dumps(dataclasses.asdict(findings))))
    parts, found = zip(*(done[at] for at in range(len(cut))), strict=True)
    joined = pieces.joined(cut, found, read)
    rows = [
        row._replace(
            line=row.line + before, labels=tuple(joined.spellings.get(x, x) for x in row.labels)
        )
        for part, before in zip(parts, joined.lines_before, strict=True)
        for row in part
    ]
    return rows, joined.findings, sum(map(bool, parts))


def check(path, read=SKIP, schema=ONE, keep=False, size=200, counted=False):
    """Returns how many pieces had rows."""
    rows, findings = whole(path, read, schema, keep)
    found, joined, filled = in_pieces(path, read, schema, keep, size, counted)
    assert found == rows
    for name in ("layouts", "units", "bad", "bad_count", "unlabelled", "warnings", "input", "kept"):
        assert getattr(joined, name) == getattr(findings, name), name
    return filled


def made_up(chance, count=60):
    texts = ("".join(chance.choices(BITS, k=chance.randint(0, 6))) for _ in range(count))
    return [(f"{text} row {n}", chance.choice(["yes", "no"])) for n, text in enumerate(texts)]


def damaged(chance, text):
    """With stray quotes, blank lines, empty rows and rows of other widths."""
    lines = text.split("\n")
    for _ in range(chance.randint(0, 6)):
        extra = chance.choice(["", ",", "\t", '"open,no', "one,two,three", '"', 'a",no', '"",""'])
        lines.insert(chance.randint(4, len(lines)), extra)
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(24))
def test_delimited_files_are_never_cut_inside_a_row(tmp_path, seed):
    chance = random.Random(seed)
    delimiter, end = chance.choice(",\t;"), chance.choice(["\n", "\r\n"])
    top = chance.choice(["", "\ufeff", f"sep={delimiter}\n", "An export\n\n"])
    text = top + damaged(chance, delimited([("text", "label"), *made_up(chance)], delimiter, end))
    encoding = "utf-8" if top == "\ufeff" else chance.choice(["utf-8", "gb18030"])
    path = save(tmp_path / "rows", text.removesuffix("\n" * (seed % 2)).encode(encoding))
    read = ReadSettings(skip_bad_rows=True, encoding=encoding, quotes=True)
    schema, keep = chance.choice([(ONE, False), (NONE, True)])
    assert check(path, read, schema, keep, chance.randint(30, 300)) > 3


def arrow_bytes(write, rows, **options):
    out = io.BytesIO()
    write(pa.Table.from_pylist(rows), out, **options)
    return out.getvalue()


ROWS = made_up(random.Random(0))
OBJECTS = [{"text": text, "label": label, "id": n} for n, (text, label) in enumerate(ROWS)]
LINES = [" ".join(text.split()) for text, _ in ROWS]
PRODIGY = {"_input_hash": 1, "answer": "accept"}
ENTERED = {
    "JSON Lines": (json_lines(OBJECTS[:30]) + "{broken\n\n" + json_lines(OBJECTS[30:]), ONE),
    "a document a line": (json_lines(OBJECTS[at : at + 3] for at in range(0, 60, 3)), ONE),
    "Prodigy": (json_lines(each | PRODIGY for each in OBJECTS), ONE),
    "plain text": ("\n".join([*LINES[:30], "", *LINES[30:]]), NONE),
    "one column": (delimited([["text"], *([text] for text, _ in ROWS)]), NONE),
    "no header": (delimited(ROWS), ONE),
    "no quotes": ("text,label\n" + "some words here,yes\nother words,no\n" * 40, ONE),
    "fastText": ("".join(f"__label__a {line}\n" for line in LINES), SET),
    "a total": (delimited([("text", "score"), *[("a b c", 1)] * 99, ("Total", 99)]), NUMBER),
    "Parquet": (arrow_bytes(parquet.write_table, OBJECTS, row_group_size=25), ONE),
    "Feather": (arrow_bytes(feather.write_feather, OBJECTS, chunksize=7), ONE),
}
FROM_THE_START = {
    "gzip": gzip.compress(json_lines(OBJECTS).encode()),
    "UTF-16": delimited([("text", "label"), *ROWS]).encode("utf-16"),
    "an array": json.dumps(OBJECTS, indent=1),
}


@pytest.mark.parametrize("form", ENTERED)
def test_other_forms_are_shared_out(tmp_path, form):
    content, schema = ENTERED[form]
    # Without any quote, a cut is 64 KB further on.
    assert check(save(tmp_path / "rows", content), SKIP, schema) > 3 * (
        form not in ("no quotes", "a total")
    )


@pytest.mark.parametrize("form", FROM_THE_START)
def test_a_file_that_cannot_be_entered_is_whole_or_shared_by_its_records(tmp_path, form):
    path = save(tmp_path / "rows", FROM_THE_START[form])
    assert check(path) == 1
    assert check(path, counted=True) > 3


def test_a_folder_keeps_its_order_its_partitions_and_its_first_spellings(tmp_path):
    for name, label in (("a", "Yes"), ("b", "YES")):
        (tmp_path / f"id={name}").mkdir()
        rows = [{"text": line, "label": label if n < 30 else "yes"} for n, line in enumerate(LINES)]
        save(tmp_path / f"id={name}" / "part", rows)
    save(tmp_path / "_SUCCESS", "")
    assert check(str(tmp_path), ReadSettings(label_case="merge"), size=500) > 6


def test_errors_name_the_true_line(tmp_path):
    path = save(tmp_path / "rows", json_lines(OBJECTS) + "{broken\n")
    with pytest.raises(UsageError, match=r"1 bad row:\n.*rows, line 61: not valid JSON"):
        in_pieces(path, ReadSettings(), ONE, False, 200)
    save(
        tmp_path / "rows",
        [*OBJECTS, *[{"text": "long " * 99, "label": "other"}] * 2, {"text": "a", "label": "YES"}],
    )
    with pytest.raises(UsageError, match="line 63: the labels 'yes' and 'YES' differ only in case"):
        in_pieces(path, ReadSettings(), ONE, False, 200)


def test_a_cut_that_cannot_be_proved_is_checked(tmp_path):
    plain = f"{'word ' * 200},yes\n" * 1100
    path = save(tmp_path / "rows", f'text,label\n{plain}"{plain}",no\n')
    with pytest.raises(UsageError, match="cannot be shared out"):
        in_pieces(path, SKIP, ONE, False, 800_000)
    assert check(save(tmp_path / "rows", f"text,label\n{plain}"), size=400_000) == 3


def test_what_takes_the_whole_file_to_tell_is_told_once(tmp_path, monkeypatch):
    rows = [{"text": line, "label": "-1" if n % 2 else "yes"} for n, line in enumerate(LINES)]
    path, again, times = save(tmp_path / "rows", rows), OpenFile.again, []
    monkeypatch.setattr(OpenFile, "again", lambda file: times.append(1) or again(file))
    assert check(path) > 9
    assert len(times) == 4  # for the whole, and on each rank


def test_a_changed_file_is_noticed(tmp_path):
    path = save(tmp_path / "rows", OBJECTS)
    cut = pieces.cut(sources.find(path), 500)
    before = pieces.fingerprint(cut)
    assert before == pieces.fingerprint(pieces.cut(sources.find(path), 500))
    assert before != pieces.fingerprint(pieces.cut(sources.find(path), 900))
    with pieces.Reading(SKIP, ONE) as reading:
        list(reading.rows(cut[0], Findings()))
        os.utime(path, (1, 1))
        with pytest.raises(TrainerError, match="changed while it was being read"):
            list(reading.rows(cut[1], Findings()))
    assert before != pieces.fingerprint(pieces.cut(sources.find(path), 500))


@pytest.mark.long
def test_pieces_in_s3_are_read_without_a_copy(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path))
    zstd = pa.compress(json_lines(OBJECTS).encode(), "zstd", asbytes=True)
    contents = [delimited([("text", "label"), *ROWS]).encode(), ENTERED["Parquet"][0], zstd]
    for number, content in enumerate(contents):
        storage.write_bytes(f"{bucket}/rows/{number}", content)
    rows, _, filled = in_pieces(f"{bucket}/rows", SKIP, ONE, False, 500)
    assert filled > 6
    assert not list(tmp_path.glob("s3/*"))
    assert rows == whole(f"{bucket}/rows", SKIP, ONE, False)[0]
    cut = pieces.cut(sources.find(f"{bucket}/rows/0"), 500)
    storage.write_bytes(f"{bucket}/rows/0", contents[0] + b"more,no\n")
    with pieces.Reading(SKIP, ONE) as reading, pytest.raises(TrainerError, match="was replaced"):
        list(reading.rows(cut[1], Findings()))
