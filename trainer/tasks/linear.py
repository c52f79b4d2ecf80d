"""The linear baseline: TF-IDF of words and characters, and a linear SVM for each label.

Its cost is bounded by the amount of text that it learns from, and not by a clock, so that every
machine gets the same scores.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np

from trainer.data.split import Split

MOST_LABELS = 1000
_MOST_CHARACTERS = 4_000_000  # of training text
_MOST_WORK = 300_000_000  # those characters times the labels
_MOST_WEIGHTS = 10_000_000  # features times labels, for words and for characters
_LONGEST = 2000  # characters of each text
_MOST_PASSES = 100
_ROWS_AT_ONCE = 2000
_FOLDS = 5


class Linear:
    def __init__(self, train: Split, balanced: bool) -> None:
        """With `balanced`, a label's positives weigh as much as its negatives."""
        from sklearn.exceptions import ConvergenceWarning  # scikit-learn is slow to import.
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_union
        from sklearn.svm import LinearSVC

        self.rows, labels = _sample(train), len(train.labels)
        common = {"sublinear_tf": True, "max_features": _MOST_WEIGHTS // labels}
        self._features = make_union(
            TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), **common),
            TfidfVectorizer(
                analyzer="char", ngram_range=(1, 3), **common
            ),  # for text without spaces
        )
        known = self._features.fit_transform(list(_texts(train, self.rows)))
        truth = train.targets(self.rows)
        self._weights = np.zeros((known.shape[1], labels), np.float32)
        self._biases = np.where(truth.all(axis=0), 1.0, -1.0)
        svm = LinearSVC(dual=True, tol=0.01, max_iter=_MOST_PASSES, random_state=0)
        svm.set_params(class_weight="balanced" if balanced else None)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for label in np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0)):
                svm.fit(known, truth[:, label])
                self._weights[:, label], self._biases[label] = svm.coef_[0], svm.intercept_[0]

    def margins(self, split: Split) -> np.ndarray:
        """[rows, labels] positive where a label's SVM gives a row that label."""
        blocks = np.split(np.arange(len(split)), range(_ROWS_AT_ONCE, len(split), _ROWS_AT_ONCE))
        features = (self._features.transform(list(_texts(split, rows))) for rows in blocks)
        return (
            np.vstack([each.astype(np.float32) @ self._weights for each in features]) + self._biases
        )


def out_of_fold(split: Split, balanced: bool) -> np.ndarray | None:
    """Each row's margins, from a model that saw neither it nor a copy of it. None if none can."""
    folds = np.unique(split.folded_hashes, return_inverse=True)[1] % _FOLDS
    if len(split.labels) > MOST_LABELS or folds.max() < _FOLDS - 1:
        return None
    margins = np.zeros((len(split), len(split.labels)), np.float32)
    for fold in range(_FOLDS):
        own, others = (split.subset(np.flatnonzero(at)) for at in (folds == fold, folds != fold))
        margins[folds == fold] = Linear(others, balanced).margins(own)
    return margins


def _sample(train: Split) -> np.ndarray:
    """As many rows as the limits allow, in the order of their hashes, which is a random one."""
    left = min(_MOST_CHARACTERS, _MOST_WORK // len(train.labels))
    order = train.text_hashes.argsort(kind="stable")
    for taken, text in enumerate(_texts(train, order), 1):
        if (left := left - len(text)) < 0:
            return order[:taken]
    return order


def _texts(split: Split, rows: np.ndarray) -> Iterator[str]:
    return (f"{text[:_LONGEST]} | {(pair or '')[:_LONGEST]}" for text, pair in split.texts(rows))
