"""Which evaluation counts as the best."""

import math

import pytest

from tests import runs
from trainer.tasks.multilabel.scorer import LabelSetScorer
from trainer.training.state import State

NAN = math.nan


@pytest.mark.parametrize(
    ("values", "lower_is_better", "expected"),
    [
        ([0.5, NAN, 0.4, 0.6], False, [True, False, False, True]),
        ([NAN, 0.5, 0.5, math.inf], False, [False, True, False, False]),
        ([0.5, NAN, 0.6, 0.4], True, [True, False, False, True]),
    ],
)
def test_only_a_better_number_is_the_new_best(values, lower_is_better, expected):
    state = State()
    assert [state.evaluated({"m": v}, {}, "m", lower_is_better) for v in values] == expected


def test_any_number_beats_a_stored_nan():
    assert State(best_step=1, best_dev={"m": NAN}).evaluated({"m": -1.0}, {}, "m", False)


def test_a_run_whose_metric_is_never_a_number_keeps_its_last_model(
    small_flags, tmp_path, monkeypatch
):
    metrics = LabelSetScorer.metrics
    monkeypatch.setattr(LabelSetScorer, "metrics", lambda *given: metrics(*given) | {"score": NAN})
    said = runs.here(*small_flags, "--max-steps", 2, "--eval-every", 1, "--output", tmp_path)
    assert "(best)" not in said
    assert "dev score was never a number, so the last model is kept" in said
    assert runs.summary(tmp_path)["best_step"] == 2
    assert runs.weights(tmp_path)
