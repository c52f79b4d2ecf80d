"""The fits and the calibration error, against scikit-learn and against known truth."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import _sigmoid_calibration, calibration_curve

from tests.scores import made_up as scored
from tests.trust.made_up import drawn, softmax
from trainer.inference import scoring
from trainer.inference.seen_texts import SeenTexts
from trainer.tasks import calibration


@pytest.mark.parametrize("scale", [0.3, 2.5])
def test_the_true_temperature_is_found_and_no_label_changes(scale):
    random = np.random.default_rng(0)
    logits = 3 * random.standard_normal((5000, 7))
    given = softmax(logits / scale)
    fit = calibration.of_softmax(given, drawn(random, softmax(logits)))
    assert fit.helps
    assert fit.calibration.scale == pytest.approx(scale, rel=0.04)
    found = fit.calibration.softmax(given)
    np.testing.assert_allclose(found, softmax(logits / scale * fit.calibration.scale), atol=1e-6)
    np.testing.assert_array_equal(found.argmax(axis=1), given.argmax(axis=1))


def test_several_labels_get_platts_scale_and_shift():
    random = np.random.default_rng(0)
    logits = random.standard_normal((400, 5))
    truth = random.random(logits.shape) < expit(2 * logits - 3)
    fit = calibration.of_sigmoid(np.float32(expit(logits)), truth)
    theirs = _sigmoid_calibration(logits.ravel(), truth.ravel())
    assert fit.calibration == pytest.approx(-np.array(theirs), abs=1e-3)


def test_a_flawless_dev_leaves_some_doubt():
    truth = np.eye(4, dtype=bool)[np.arange(98) % 4]
    given = softmax(1.0 * truth)
    top = calibration.of_softmax(given, truth).calibration.softmax(given).max(axis=1)
    assert top == pytest.approx(0.99, abs=1e-4)


def test_few_rows_or_a_small_gain_do_not_count():
    random = np.random.default_rng(0)
    logits = 3 * random.standard_normal((500, 4))
    truth, flat = drawn(random, softmax(logits)), softmax(logits / 5)
    assert calibration.of_softmax(flat[:50], truth[:50]).helps
    assert not calibration.of_softmax(flat[:49], truth[:49]).helps
    once = calibration.of_softmax(flat, truth).calibration.softmax(flat)
    assert not calibration.of_softmax(once, truth).helps


@pytest.mark.parametrize("fit", [calibration.of_softmax, calibration.of_sigmoid])
@pytest.mark.parametrize("labels", [1, 3])
@pytest.mark.parametrize("rows", [0, 60])
@pytest.mark.parametrize("shift", [0, 1, None])
def test_certain_scores_and_missing_labels_give_finite_values(fit, labels, rows, shift):
    certain = np.eye(labels, dtype=np.float32)[np.arange(rows) % labels]
    truth = certain > 1 if shift is None else np.roll(certain, shift, axis=1) > 0
    found = fit(certain, truth).calibration
    assert found.scale > 0
    assert np.isfinite([found.softmax(certain), found.sigmoid(certain)]).all()


def test_the_curve_is_scikit_learns():
    random = np.random.default_rng(0)
    scores = random.random(3000, np.float32)
    right = random.random(3000) < scores**2
    found = calibration.reliability([(scores[:100], right[:100]), (scores[100:], right[100:])])
    shares, means = calibration_curve(right, scores, n_bins=15)
    assert [each["right"] for each in found["curve"]] == pytest.approx(shares, abs=1e-4)
    assert [each["score"] for each in found["curve"]] == pytest.approx(means, abs=1e-4)
    counts = np.histogram(scores, 15, (0, 1))[0]
    assert found["error"] == pytest.approx(
        np.average(abs(shares - means), weights=counts), abs=1e-4
    )


def test_dev_is_not_judged_by_its_own_fit_nor_calibrated_on_training_rows(tmp_path):
    """Every fourth row is wrong, so one half is flawless and the other a toss of a coin."""
    rows = [(f"row {n}", "ab"[n % 4 == 0]) for n in range(200)]
    task, corpus = scored.load(tmp_path, "classify", train=[("x", "a"), ("y", "b")], dev=rows)
    raw, seen = scored.outputs(task, ["a"] * 200), SeenTexts.of(corpus, ["calibration"], None)
    task = task.with_tuned(scoring.calibrate(task, raw, corpus.dev, seen))
    outputs = task.scorer.compacted(raw, corpus.dev, np.arange(200))
    assert scoring.score(task, outputs, corpus.dev, None)["calibration"]["error"] < 0.01
    crossed = scoring.score(task, outputs, corpus.dev, seen)["calibration"]
    assert crossed["cross_fitted"]
    assert crossed["error"] > 0.4
    trained = SeenTexts(np.unique(corpus.dev.folded_hashes), {}, {})
    assert scoring.calibrate(task, raw, corpus.dev, trained) == {}
