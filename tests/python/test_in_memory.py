"""Data given from Python, as the readers then see it."""

import datetime

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import trainer
from tests.data.reading import ONE, SET, labelled, load, rows_of
from trainer.data import in_memory
from trainer.tasks.tag.arrays import tags
from trainer.tasks.tag.schema import Sentences

RECORDS = [{"text": "婚后 one", "labels": ["a", "b"]}, {"text": "NA", "labels": []}]


@pytest.fixture
def written(tmp_path):
    def write(data, name="train"):
        in_memory.write(name, data, tmp_path / name)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "kind",
    [
        list,
        iter,
        pd.DataFrame,
        pa.Table.from_pylist,
        datasets.Dataset.from_list,
        lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
        lambda rows: datasets.Dataset.from_list(rows).with_format("numpy"),
        lambda rows: pa.Table.from_pylist(rows).to_pandas(),  # Its lists are arrays.
        lambda rows: [row | {"labels": set(row["labels"])} for row in rows],
    ],
)
def test_each_kind_gives_the_same_rows(written, kind):
    assert labelled(rows_of(written(kind(RECORDS)), SET)) == [("婚后 one", "a", "b"), ("NA",)]


def test_a_data_frames_own_types(written):
    frame = pd.DataFrame(
        {
            "text": pd.array(["one", "two", "three"], "string"),
            "label": [1, 0, np.nan],
            "id": pd.array([2**60 + 1, None, 3], "Int64"),
            "when": [datetime.datetime(2020, 1, 1), pd.NaT, pd.NaT],
            "kind": pd.Categorical(["x", None, "x"]),
        }
    )
    rows = rows_of(written(frame[:2]), ONE)
    assert [(row.text, row.labels, row.id) for row in rows] == [
        ("one", ("1",), 2**60 + 1),
        ("two", ("0",), None),
    ]
    assert '"label": null, "id": 3, "when": null' in written(frame).read_text()


def test_class_labels_keep_their_names_through_a_selection(written):
    label = datasets.ClassLabel(names=["good", "bad"])
    features = datasets.Features({"text": datasets.Value("string"), "label": label})
    cells = {"text": ["a", "b", "c", "d"], "label": [0, 1, -1, 1]}
    dataset = datasets.Dataset.from_dict(cells, features).select([3, 2, 0])
    assert labelled(rows_of(written(dataset), ONE)) == [("d", "bad"), ("a", "good")]
    assert written(dataset).read_bytes() == written(dataset.flatten_indices()).read_bytes()


def test_tags_keep_their_names(written):
    named = datasets.Sequence(datasets.ClassLabel(names=["O", "B-PER", "I-PER"]))
    words = datasets.Sequence(datasets.Value("string"))
    cells = {"tokens": [["ann", "lee", "ran"]], "ner_tags": [[1, 2, 0]]}
    dataset = datasets.Dataset.from_dict(cells, datasets.Features(tokens=words, ner_tags=named))
    found = load(written(dataset), Sentences(), dev_fraction=0)
    assert [list(column) for column in tags(found.train, 0)] == [["B-PER", "I-PER", "O"]]


def test_a_list_of_names_gives_numbers_their_labels(written):
    rows = written([{"text": "a", "label": 1}, {"text": "b", "label": np.int64(0)}])
    found = load(rows, ONE, labels=written(np.array(["yes", "no"]), "labels"), dev_fraction=0)
    assert (found.labels, found.train.positives()[1].tolist()) == (("yes", "no"), [1, 0])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"train": {"text": ["a"]}}, TypeError, "train takes a path, a list of records"),
        ({"train": datasets.DatasetDict(a=None)}, TypeError, r"Pass dataset\['a'\]"),
        ({"dev": [("a", "b")]}, TypeError, r"dev\[0\] is a tuple, not a record"),
        ({"train": [{"text": object()}]}, TypeError, r"train\[0\]\['text'\] is a"),
        ({"train": pd.DataFrame([[1, 2]], columns=["a", "a"])}, trainer.TrainerError, "named 'a'"),
        ({"labels": ["a\nb"]}, trainer.TrainerError, "one line of text"),
        ({"learning_rat": 1}, trainer.TrainerError, "Did you mean --learning-rate"),
        ({"batch_size": 0}, trainer.TrainerError, "--batch-size takes a whole number of at least"),
        ({"ranks": 0}, trainer.TrainerError, "ranks takes a whole number"),
    ],
)
def test_wrong_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        trainer.train(**arguments)
