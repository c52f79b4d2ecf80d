"""The order of an epoch's rows, and packed rows."""

import numpy as np
import pytest

from tests.data.reading import LETTERS, load, save
from trainer.data import order
from trainer.data.batches import BatchPlan
from trainer.tasks.mlm.schema import Documents


def epoch(plan, number):
    steps = range(number * plan.steps_per_epoch + 1, (number + 1) * plan.steps_per_epoch + 1)
    return np.concatenate([plan.rows(step) for step in steps])


@pytest.mark.parametrize("rows", [1, 7, 255, 257, 5000])
def test_one_window_is_the_permutation_of_released_runs(rows):
    expected = np.random.RandomState([3, 1]).permutation(rows)
    np.testing.assert_array_equal(epoch(BatchPlan(rows, 32, 3), 1), expected)
    assert order.windows_for(rows, rows * 512) == 1


@pytest.mark.parametrize("batch_size", [97, 9000])
def test_windows_give_each_row_once_and_by_the_step_alone(batch_size):
    repeats = np.arange(10_001) % 3 + 1
    plan = BatchPlan(len(repeats), batch_size, 3, repeats, windows=5)
    first, second = epoch(plan, 0), epoch(plan, 1)
    np.testing.assert_array_equal(np.bincount(first), repeats)
    np.testing.assert_array_equal(np.bincount(second), repeats)
    assert (first != second).mean() > 0.99
    alone = BatchPlan(len(repeats), batch_size, 3, repeats, windows=5).rows(2)
    np.testing.assert_array_equal(alone, first[batch_size : 2 * batch_size])


def test_a_window_is_an_even_sample_that_was_asked_for_in_advance():
    rows, asked = 256 * 8 * 10, []
    plan = BatchPlan(rows, 64, 0, windows=8, prefetch=asked.append)
    windows = np.append(epoch(plan, 0), epoch(plan, 1)).reshape(16, -1)
    assert len(asked) == 16
    for number, window in enumerate(windows):
        assert set(np.bincount(window * 64 // rows)) == {40}  # of 64 labels in a sorted file
        for runs in (asked[number][:256], *(each[256:] for each in asked[:number][-1:])):
            assert {row for run in runs for row in range(*run)} == set(window)


@pytest.mark.parametrize("max_length", [5, 16])
def test_documents_are_packed_into_full_sequences(tmp_path, max_length):
    chance = np.random.default_rng(0)
    texts = [" ".join(chance.choice([*"abcdefg"], size)) for size in chance.integers(1, 40, 30)]
    path = save(tmp_path / "train", [{"text": text} for text in texts])
    corpus = load(path, Documents(packs=True), max_length=max_length, dev_fraction=0.2)
    held_out = {corpus.dev.where(row) for row in range(len(corpus.dev))}
    kept = [text for line, text in enumerate(texts, 1) if f"{path}, line {line}" not in held_out]
    stream, room = " [SEP] ".join(kept).split(), max_length - 2
    expected = [["[CLS]", *stream[at : at + room], "[SEP]"] for at in range(0, len(stream), room)]
    rows = chance.permutation(len(corpus.trained))
    tokens = corpus.trained.take(rows)
    found = np.split(np.array(LETTERS.pieces)[tokens.ids], tokens.lengths.cumsum()[:-1])
    assert 0 < len(kept) < len(texts)
    assert [each.tolist() for each in found] == [expected[row] for row in rows]
    assert corpus.trained.row_lengths.tolist() == list(map(len, expected))
    assert len(load(path, Documents(), max_length=max_length).trained) > len(expected)
