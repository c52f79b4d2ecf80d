"""Correlations and the squared error, of one number for each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainer.data.split import Split
from trainer.tasks.scorer import Baseline, Mistake, Scorer


class NumberScorer(Scorer):
    IS_SHARE = False

    def metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, Any]:
        ours, truth = outputs[:, 0].astype(float), split.targets(rows)[:, 0].astype(float)
        return {
            "examples": len(rows),
            "pearson": float(self.headline(_moments(ours, truth).sum(axis=0))),
            "spearman": float(self.headline(_moments(_ranks(ours), _ranks(truth)).sum(axis=0))),
            "rmse": float(np.sqrt(_squared_error(ours, split, rows))),
        }

    def raw_metrics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> dict[str, float]:
        return {"loss": _squared_error(outputs[:, 0], split, rows)}

    def majority(self, train: Split) -> np.ndarray | None:
        return train.targets(np.arange(len(train))).mean(axis=0, dtype=float)

    def baseline(self, majority: np.ndarray, split: Split) -> Baseline:
        def metrics(rows: np.ndarray) -> dict[str, Any]:  # A constant has no correlation.
            error = _squared_error(majority, split, rows)
            return {"rmse": error**0.5, "loss": error}

        return Baseline(f"the training mean, {majority[0]:.4g}", metrics)

    def statistics(self, outputs: np.ndarray, split: Split, rows: np.ndarray) -> np.ndarray:
        return _moments(outputs[:, 0].astype(float), split.targets(rows)[:, 0].astype(float))

    def headline(self, totals: np.ndarray) -> np.ndarray:
        """The correlation; 0 where either side is constant."""
        _, x, y, xx, yy, xy = np.moveaxis(totals / totals[..., :1], -1, 0)
        varies = (xx - x * x > 1e-12 * xx) & (yy - y * y > 1e-12 * yy)
        spread = np.sqrt(np.where(varies, (xx - x * x) * (yy - y * y), 1))
        return np.where(varies, np.clip((xy - x * y) / spread, -1, 1), 0.0)

    def mistakes(self, outputs: np.ndarray, split: Split, most: int) -> list[Mistake]:
        ours, truth = outputs[:, 0], split.targets(np.arange(len(split)))[:, 0]
        worst = np.argsort(-np.abs(ours - truth), kind="stable")[:most].tolist()
        return [Mistake(row, (f"{truth[row]:.4g}",), (f"{ours[row]:.4g}",)) for row in worst]


def _squared_error(ours: np.ndarray, split: Split, rows: np.ndarray) -> float:
    return float(np.mean((ours.astype(float) - split.targets(rows)[:, 0]) ** 2))


def _moments(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1)


def _ranks(values: np.ndarray) -> np.ndarray:
    """The rank of each value. Equal values share the mean of their ranks."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[groups]
