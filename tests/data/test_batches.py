"""Reading a batch by its columns gives what reading its records one by one does."""

import random

import pytest

from tests.data.reading import NONE, ONE, SET, delimited, save
from trainer.data import sources
from trainer.data.reader import Reader
from trainer.data.rows import Findings, read_rows
from trainer.data.settings import ReadSettings

TEXTS = [" e\u0301 spaced ", "猫", "", "two\nlines", 'a "quote"', "some plain words"]
ODD = [{"text": None}, {"text": 7}, {"label": "-1"}, {"label": ""}, {"label": "rare"}, {"id": None}]


@pytest.mark.parametrize("seed", range(6))
def test_batches_give_the_rows_of_their_records(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    records = [
        {"text": chance.choice(TEXTS), "text_pair": f"n {n}", "label": chance.choice("ab")}
        | {"id": chance.choice([n, f" r{n}"]), "group": chance.choice([None, n // 3])}
        | (chance.choice(ODD) if chance.random() < 0.002 else {})
        for n in range(3000)
    ]
    content = records if seed % 2 else delimited([records[0], *(r.values() for r in records)])
    files, schema = sources.find(save(tmp_path / "rows", content)), (ONE, SET, NONE)[seed % 3]
    batch_rows, by_column = Reader.batch_rows, []

    def read(method):
        monkeypatch.setattr(Reader, "batch_rows", method)
        findings, keep = Findings(), schema is NONE
        rows = read_rows(files, ReadSettings(skip_bad_rows=True), schema, findings, keep, keep)
        return list(rows), findings

    def watched(reader, batch):
        by_column.append(batch_rows(reader, batch))
        return by_column[-1]

    assert read(watched) == read(lambda reader, batch: None)
    assert any(by_column)
