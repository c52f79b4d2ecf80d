"""How far a model's outputs in int8 are from those in fp32."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

Drift = dict[str, float]  # by a name that reads as words
Measure = Callable[[np.ndarray, np.ndarray], Drift]  # of the outputs in fp32, and in int8


def of_scores(exact: np.ndarray, found: np.ndarray) -> Drift:
    """A row counts by the score that moves most, or many labels would dilute the mean."""
    moves = np.abs(found - exact).max(axis=tuple(range(1, exact.ndim)))
    mean, largest = moves.sum() / max(len(moves), 1), moves.max(initial=0)
    return {"mean_score_change": float(f"{mean:.2g}"), "largest": float(f"{largest:.2g}")}


def of_vectors(exact: np.ndarray, found: np.ndarray) -> Drift:
    norms = np.linalg.norm(exact, axis=1) * np.linalg.norm(found, axis=1)
    cosines = (exact * found).sum(axis=1) / np.maximum(norms, 1e-30)
    mean, least = (round(float(each), 4) for each in (cosines.mean(), cosines.min()))
    return {"mean_cosine": mean, "least": least}


def in_words(drift: Drift, sample: str) -> str:
    figures = ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in drift.items())
    return f"int8 against fp32, on {sample}: {figures}."
