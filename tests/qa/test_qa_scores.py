"""The best span, the threshold and the metrics, against brute force and SQuAD's rules."""

import itertools

import numpy as np
import pytest

from benchmarks.qa_peer import official_scores
from trainer.tasks.qa import decoding, metrics


@pytest.mark.parametrize("seed", range(20))
def test_the_best_span_is_that_of_brute_force(seed):
    random, windows, spans, nulls = np.random.default_rng(seed), [], [], []
    longest = int(random.integers(1, 12))
    for size in random.integers(1, 9, random.integers(1, 4)):
        context = [(2 * n, 2 * n + 1) for n in range(size)]
        offsets = np.array([(-1, -1), (0, 0), (0, 0), *context, (0, 0)])
        logits = random.normal(0, 3, offsets.shape)
        windows.append(np.hstack([logits, offsets]))
        total = np.exp(logits[[0, *range(3, 3 + size)]]).sum(axis=0).prod()
        nulls.append((logits[0].sum(), np.exp(logits[0].sum()) / total))
        for first, last in itertools.combinations_with_replacement(range(3, 3 + size), 2):
            logit = logits[first, 0] + logits[last, 1]
            if last - first < longest:
                spans.append((logit, offsets[first, 0], offsets[last, 1], np.exp(logit) / total))
    (logit, *span), (null, null_probability) = max(spans), min(nulls)
    found = decoding.best(np.vstack(windows), longest)
    assert found == pytest.approx((*span, null_probability, null - logit))


@pytest.mark.parametrize("seed", range(20))
def test_no_threshold_beats_the_tuned_one(seed):
    random = np.random.default_rng(seed)
    margins = np.append(random.integers(-4, 5, 12), np.inf).astype(np.float32)  # with ties
    gains = random.choice([-1, 0, 0.5, 1], len(margins))
    best = max(gains[margins <= cut].sum() for cut in np.arange(-5, 6))
    assert gains[margins <= decoding.tuned_threshold(margins, gains)].sum() == best


def test_english_scores_are_the_official_ones():
    texts = [
        "",
        "the",
        "The  Cat",
        "cat, a cat",
        "cat-like",
        "1914–18",
        "“cat”",
        "大元 cat",
        "an ant",
    ]
    for answer, *right in itertools.product(texts, repeat=3):
        expected = official_scores(answer, {"answers": [{"text": text} for text in right]})
        assert metrics.scores(answer, right) == pytest.approx(expected)
    assert metrics.scores("the Denver team", ["Denver Broncos", "Broncos"]) == (0.5, 0)
    assert (metrics.scores("", []), metrics.scores("cat", [])) == ((1, 1), (0, 0))


def test_chinese_is_scored_by_character():
    assert metrics.is_unspaced("《战国无双3》是由光荣和 Omega Force 开发的")
    assert not metrics.is_unspaced("The Da Yuan Tong Zhi (大元通制) is a code of law")
    assert metrics.scores("《战国无双3》。", ["战国无双 3"], unspaced=True) == (1, 1)
    assert metrics.scores("光荣", ["光荣和Omega Force"], unspaced=True) == (2 * 2 / (2 + 5), 0)
