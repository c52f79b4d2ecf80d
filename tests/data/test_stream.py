import json
import os
import threading
import tracemalloc

import pytest

from tests.data.reading import save
from trainer.data import stream
from trainer.data.settings import ReadSettings
from trainer.errors import UsageError

TEXTS = ["first, of all", "", "long " * 50_000 + "end", "", "last"]


def streamed(path, size=2, **flags):
    return list(stream.chunks(path, ReadSettings(**flags), size))


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(TEXTS) + "\n",
        "text\n" + "".join(f'"{text}"\n' for text in TEXTS),
        "id,text\n" + "".join(f'{n},"{text}"\n' for n, text in enumerate(TEXTS)),
        [{"text": text or None, "labels": {"not": "read"}} for text in TEXTS],
        json.dumps(TEXTS),
        json.dumps(TEXTS, indent=1),
    ],
    ids=["plain", "one column", "csv", "json lines", "strings", "indented strings"],
)
def test_every_row_comes_out_in_order(tmp_path, content):
    chunks = streamed(save(tmp_path / "rows", content))
    assert [len(chunk) for chunk in chunks] == [2, 2, 1]
    assert [row.text for chunk in chunks for row in chunk] == TEXTS


def test_ids_keep_their_type_and_may_be_absent(tmp_path):
    records = [{"text": "a"}] * 1500 + [{"text": "b", "id": 0}, {"text": "c", "id": "007"}]
    (rows,) = streamed(save(tmp_path / "rows", records), 2000)
    assert [(row.id, row.pair) for row in rows[-3:]] == [(None, None), (0, None), ("007", None)]


def test_no_rows_in_give_none_out(tmp_path):
    assert streamed(save(tmp_path / "empty", "")) == []
    assert streamed(save(tmp_path / "header", "id,text\n")) == []


def test_a_bad_row_stops_the_stream_or_is_reported(tmp_path, capsys):
    path = save(tmp_path / "rows", [{"text": "a"}, {"txt": "b"}, {"text": "c"}])
    with pytest.raises(UsageError, match="line 2: it has no 'text'"):
        streamed(path)
    assert [row.text for row in streamed(path, skip_bad_rows=True)[0]] == ["a", "c"]
    assert "skipped 1 bad row" in capsys.readouterr().err


def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["text,id\nhello,7\n"], daemon=True).start()
    assert streamed(str(pipe))[0][0][:3] == ("hello", None, "7")


@pytest.mark.parametrize(
    ("start", "row", "end"),
    [
        ("", '{"text": "%s"}\n', ""),
        ("[", '{"text": "%s"},', '{"text": ""}]'),
        ("text\tid\n", "%s\t1\n", ""),
    ],
)
def test_memory_does_not_grow_with_the_file(tmp_path, start, row, end):
    def peak(rows):
        path = save(tmp_path / "rows", start + row % ("word " * 400) * rows + end)
        tracemalloc.start()
        count = sum(map(len, stream.chunks(path, ReadSettings(), 100)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert count >= rows
        return most

    assert peak(12_000) < peak(3000) + 2_000_000  # The file grows by 18 MB.
