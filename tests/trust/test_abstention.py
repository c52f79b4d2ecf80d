"""The promise of --target-precision, on scores whose true precision is known."""

import numpy as np
import pytest
from scipy.stats import binomtest

from trainer.tasks.classify.abstention import NEVER, fewest_rows, promise

# By a row's score, which is uniform, the chance that it is right.
MODELS = {
    "calibrated": lambda scores: 0.7 + 0.3 * scores,
    "just short everywhere": lambda scores: np.full_like(scores, 0.899),
    "wrong where it is surest": lambda scores: np.where(scores > 0.95, 0.7, 0.8 + 0.2 * scores),
}
GRID = (np.arange(10_000) + 0.5) / 10_000


def promised(model, rows, random, target=0.9):
    scores = random.random(rows, np.float32)
    return promise(scores, random.random(rows) < model(scores), target)


@pytest.mark.parametrize("name", MODELS)
def test_the_promise_is_broken_no_more_than_once_in_twenty(name):
    random, model = np.random.default_rng(0), MODELS[name]
    answered = [GRID[promised(model, 2000, random)["threshold"] <= GRID] for _ in range(200)]
    broken = sum(len(rows) and model(rows).mean() < 0.9 for rows in answered)
    assert binomtest(broken, 200, 0.05, "greater").pvalue > 0.05
    if name == "calibrated":  # With the truth known, two thirds could be answered.
        assert np.mean(list(map(len, answered))) > 0.53 * len(GRID)


def test_wrong_labels_among_the_surest_rows_do_not_end_the_search():
    right = np.arange(1000) >= 5
    assert promise(np.linspace(1, 0.5, 1000), right, 0.97)["threshold"] == 0


def test_the_fewest_rows_are_just_enough_when_all_are_right():
    assert fewest_rows(0.97) == 99
    assert binomtest(99, 99, 0.97, "greater").pvalue < 0.05
    assert binomtest(98, 98, 0.97, "greater").pvalue > 0.05
    for rows, threshold in ((99, 0), (98, NEVER), (0, NEVER)):
        assert (
            promise(np.linspace(1, 0.5, rows), np.ones(rows, bool), 0.97)["threshold"] == threshold
        )


def test_equal_scores_are_answered_together():
    right = np.arange(1000) < 600
    found = promise(np.ones(1000, np.float32), right, 0.9)
    assert (found["threshold"], found["rows_needed"]) == (NEVER, None)
    assert promise(np.where(right, 0.75, 0.25), right, 0.9)["threshold"] == 0.5


def test_as_many_rows_as_it_asks_for_mostly_do():
    random, model = np.random.default_rng(0), MODELS["calibrated"]
    asked = [promised(model, 80, random).get("rows_needed") for _ in range(100)]
    again = [promised(model, rows, random)["threshold"] for rows in filter(None, asked)]
    assert len(again) > 30
    assert np.mean(np.array(again) < NEVER) > 0.6
