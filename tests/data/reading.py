"""Small files, and what the readers make of them."""

import csv
import io
import json
import string

from trainer.data import corpus, sources
from trainer.data.rows import Findings, read_rows
from trainer.data.settings import DataSettings, ReadSettings
from trainer.tasks.schemas import LabelSet, Number, OneLabel, Texts
from trainer.text import wordpiece

SET, ONE, NUMBER, NONE = LabelSet(), OneLabel(), Number(), Texts()
_LETTERS = string.ascii_lowercase + string.digits
# Each letter or digit is one token, so lengths can be read off a text.
LETTERS = wordpiece.from_pieces(
    ("[PAD]", "[UNK]", "[CLS]", "[SEP]", *_LETTERS, *(f"##{letter}" for letter in _LETTERS)), True
)


def delimited(rows, delimiter=",", end="\n", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator=end, **options).writerows(rows)
    return out.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def save(path, content):
    """`content` is bytes, text, or records for JSON Lines."""
    content = content if isinstance(content, str | bytes) else json_lines(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def rows_of(path, schema=ONE, known=(), findings=None, **flags):
    schema = schema.with_label_list(tuple(known), "labels") if known else schema
    files = sources.find(str(path))
    return list(read_rows(files, ReadSettings(**flags), schema, findings or Findings()))


def labelled(rows):
    return [(row.text, *row.labels) for row in rows]


def load(train, schema=SET, vocabulary=LETTERS, seed=1, read=None, **data):
    data = {name: str(v) if name in ("dev", "test", "labels") else v for name, v in data.items()}
    settings = DataSettings(train=str(train), **data)
    return corpus.load(settings, read or ReadSettings(), schema, vocabulary, seed)
