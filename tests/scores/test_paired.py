"""The paired comparison of two settings, against SciPy and simulation."""

import numpy as np
import pytest
from scipy import stats

from trainer.report import paired


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 9, 30, 999])
def test_the_critical_value_is_scipys(freedom):
    assert paired.t_critical(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-5)


@pytest.mark.parametrize("pairs", [2, 3, 10])
def test_the_interval_is_that_of_scipys_paired_test(pairs):
    one, other = np.random.default_rng(pairs).random((2, pairs))
    found = paired.gap((one - other).tolist(), overlap=0, resolution=0.01)
    expected = stats.ttest_rel(one, other).confidence_interval(0.95)
    assert (found.low, found.high) == pytest.approx(expected, rel=1e-4)


def test_folds_widen_the_interval():
    differences = [0.01, 0.02, 0.03, 0.02, 0.04]
    plain, folds = (paired.gap(differences, overlap, 0.01) for overlap in (0, 1 / 4))
    assert (folds.high - folds.low) / (plain.high - plain.low) == pytest.approx(1.5)


def test_one_more_right_row_in_both_runs_is_no_proof():
    assert paired.gap([0.81 - 0.80, 0.71 - 0.70], 0, resolution=0.01).low < 0
    assert paired.gap([0.2, 0.2, 0.2], 0, resolution=0.01).low > 0
    assert paired.gap([0.0, 0.0], 0, resolution=0.01) == (0, 0, 0, 2)
