"""`trainer.load`, against the commands."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pandas
import pyarrow
import pytest

import trainer
from tests import support
from tests.serving.models import PAIRS, TEXTS, commanded, scores
from trainer.inference import forward

GUEST = """
import gc, json, logging, os, signal, sys, threading

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    level = logging.getLogger("tensorflow").level
    collector = gc.isenabled(), gc.get_freeze_count()
    return dict(os.environ), handlers, threading.enumerate(), level, os.fstat(2).st_ino, collector

before = state()
import trainer
assert [name for name in sys.modules if name.startswith(("trainer.", "numpy"))] == []
model = trainer.load(sys.argv[1])
records, vectors = model.predict(["one"]), model.embed(["one"])
assert state() == before, (before, state())
assert "horovod" not in sys.modules
import tensorflow as tf
assert tf.executing_eagerly() and (tf.constant(2) + 1).numpy() == 3
print(json.dumps(records))
"""


@pytest.fixture(scope="module")
def loaded(model):
    return trainer.load(model)


def test_predict_gives_the_commands_records(loaded, predicted, monkeypatch):
    monkeypatch.setattr(forward, "ROWS_AT_ONCE", 4)
    found, expected = loaded.predict(iter(TEXTS), PAIRS), predicted["multilabel-cls"]
    np.testing.assert_allclose(scores(found), scores(expected), rtol=0, atol=1e-5)
    assert [record["labels"] for record in found] == [record["labels"] for record in expected]
    assert loaded.labels == tuple(expected[0]["scores"]) == tuple(found[0]["scores"])


@pytest.mark.parametrize(("pooling", "length"), [("mean", None), ("cls", 100), ("max", 5)])
def test_embed_gives_the_commands_vectors(loaded, model, tmp_path, pooling, length):
    flags = ("--pooling", pooling, *(("--max-length", length) if length else ()))
    found = loaded.embed(TEXTS, PAIRS, pooling=pooling, max_length=length)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, commanded("embed", model, tmp_path, *flags), atol=1e-5)


def test_windows_are_read_as_by_the_command(windowed, predicted, tmp_path):
    found = scores(trainer.load(windowed).predict(TEXTS, PAIRS))
    np.testing.assert_allclose(found, scores(commanded("predict", windowed, tmp_path)), atol=1e-5)
    assert np.abs(found - scores(predicted["multilabel-cls"])).max() > 1e-3


def test_a_model_not_trained_here_only_embeds(small_inputs):
    model = trainer.load(small_inputs / "bert", device="cpu")
    assert (model.labels, model.embed(np.array(TEXTS)).shape) == ((), (len(TEXTS), 16))
    with pytest.raises(trainer.TrainerError, match="has no head that the trainer can run"):
        model.predict(TEXTS)


def test_threads_share_a_model(loaded):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: loaded.predict([text])[0], TEXTS * 3))
    np.testing.assert_allclose(scores(found), scores(loaded.predict(TEXTS * 3)), atol=1e-5)


def test_no_texts(loaded):
    assert (loaded.predict([]), loaded.embed([]).shape) == ([], (0, 16))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.predict("one text"), TypeError, r"write \[text\]"),
        (lambda m: m.predict(["a", float("nan")]), TypeError, r"texts\[1\] is of type float"),
        (lambda m: m.predict(["a"], ["b", "c"]), trainer.TrainerError, "pairs has 2"),
        (lambda m: m.embed(["a"], pooling="task"), trainer.TrainerError, "one of 'mean'"),
        (lambda m: m.embed(["a"], max_length=129), trainer.TrainerError, "from 3 to 128"),
        (lambda m: trainer.load("/no/model"), trainer.TrainerError, "/no/model"),
        (lambda m: trainer.load("/no/model", device="tpu"), trainer.TrainerError, "one of 'auto'"),
        (lambda m: trainer.load("/no/model", device="gpu"), trainer.TrainerError, "finds no GPU"),
    ],
)
def test_wrong_arguments(loaded, call, error, message):
    with pytest.raises(error, match=message):
        call(loaded)


def test_the_callers_process_is_left_as_it_was(loaded, model):
    """Even as one rank of the caller's own Horovod job."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "TF2_", "TPU_"))}
    env |= {"HOROVOD_SIZE": "2", "HOROVOD_RANK": "1"}
    command = [sys.executable, "-c", GUEST, model]
    done = subprocess.run(command, env=env, cwd=support.ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    found, expected = json.loads(done.stdout), loaded.predict(["one"])
    np.testing.assert_allclose(scores(found), scores(expected), atol=1e-5)


FRAME = {"note": ["a second column"] * len(TEXTS), "text": [None, *TEXTS[1:]]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: pandas.DataFrame(FRAME, index=range(len(TEXTS), 0, -1)),
        lambda: pandas.Series(TEXTS, index=["columns"] * len(TEXTS)),
        lambda: pyarrow.table(FRAME),
        lambda: datasets.Dataset.from_dict(FRAME),
        lambda: datasets.Dataset.from_dict(FRAME).to_iterable_dataset(),
        lambda: iter(pyarrow.table(FRAME).to_pylist()),
    ],
    ids=["DataFrame", "Series", "Arrow", "Dataset", "IterableDataset", "records"],
)
def test_a_table_gives_a_result_for_each_row(loaded, make):
    np.testing.assert_allclose(scores(loaded.predict(make())), scores(loaded.predict(TEXTS)))
    np.testing.assert_allclose(loaded.embed(make()), loaded.embed(TEXTS))
    assert loaded.predict(pandas.DataFrame({"text": []})) == []


class OtherFrame:
    columns = ("text",)

    def __iter__(self):
        return iter(self.columns)


@pytest.mark.parametrize(
    "arguments",
    [
        [FRAME],
        [set(TEXTS)],
        [OtherFrame()],
        [datasets.DatasetDict(train=datasets.Dataset.from_dict(FRAME))],
        [["a", "b"], pandas.DataFrame(FRAME)],
        [pandas.DataFrame(FRAME), PAIRS],
        [[{"text": "a"}], ["b"]],
    ],
)
def test_the_names_of_columns_are_never_taken_for_texts(loaded, arguments):
    for call in (loaded.predict, loaded.embed):
        with pytest.raises(TypeError):
            call(*arguments)


def test_a_cut_text_is_reported_once(model, capsys):
    fresh = trainer.load(model)
    fresh.predict(TEXTS)
    fresh.embed(TEXTS)
    assert capsys.readouterr().err.count("are too long") == 1
