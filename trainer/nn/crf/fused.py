"""The CRF's scans as Triton kernels: one launch for all sentences and heads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.arrays import Array
from trainer.nn.batch import MicroBatch
from trainer.nn.launch import Block, Result, Rows, launch, power_of_two

MOST_TAGS = 128  # A kernel holds the transitions in its registers.
_WORDS, _SENTENCES = Rows("SCORES"), Rows("BOUNDS")


class Sentences(NamedTuple):
    bounds: Array  # int32 [sentences, 2] the first word, and the one after the last
    real: Array  # bool [words, 1] The kernels write nothing for filler.


def sentences(batch: MicroBatch) -> Sentences:
    counts = batch.words.counts
    bounds = np.stack([counts.cumsum() - counts, counts.cumsum()], 1).astype(np.int32)
    return Sentences(batch.per_row(bounds), batch.per_selected(np.ones((counts.sum(), 1), bool)))


class KernelSums:
    """As `sums.Sums`."""

    def __init__(self, scores: tf.Tensor, transitions: tf.Tensor, within: Sentences) -> None:
        _, heads, tags = scores.shape
        results = {
            "LOG_SCALES": Result(tf.float32, [_WORDS, heads], optional=True),
            "MARGINALS": Result(tf.float32, [_WORDS, heads, tags]),
            "FACTORS": Result(tf.float32, [_WORDS, heads, 2, tags], optional=True),
        }
        self._within, self._transitions = within, transitions
        found = _scan("sums", scores, transitions, within, results)
        self._logs, self._marginals, self._factors = found

    def log_scales(self) -> tf.Tensor:
        return tf.where(self._within.real, self._logs, 0.0)

    def marginals(self) -> tf.Tensor:
        return tf.where(self._within.real[:, :, None], self._marginals, 0.0)

    def expected_transitions(self, weights: tf.Tensor) -> tf.Tensor:
        counts = self._within.real & tf.not_equal(weights, 0)  # A first word's weight is zero.
        before, ahead = tf.unstack(tf.where(counts[:, :, None, None], self._factors, 0.0), axis=2)
        pairs = tf.einsum("whi,whj->hij", before * weights[:, :, None], ahead)
        return tf.exp(self._transitions) * pairs


def best_path(scores: tf.Tensor, transitions: tf.Tensor, within: Sentences) -> tf.Tensor:
    """As `viterbi.best_path`."""
    _, heads, tags = scores.shape
    results = {
        "PATH": Result(tf.int32, [_WORDS, heads]),
        "BEST": Result(tf.float32, [_WORDS, heads, tags]),
    }
    path, _ = _scan("best_path", scores, transitions, within, results)
    return tf.cast(tf.where(within.real, path, 0), tf.int64)


def _scan(
    name: str,
    scores: tf.Tensor,
    transitions: tf.Tensor,
    within: Sentences,
    results: Mapping[str, Result],
) -> list[tf.Tensor]:
    _, heads, tags = scores.shape
    given = {"SCORES": scores, "TRANSITIONS": transitions, "BOUNDS": within.bounds}
    block = Block({"BK": max(2, power_of_two(tags))}, warps=8 if tags > 32 else 1)
    return launch(f"crf.{name}", [_SENTENCES, heads], given, results, block, HEADS=heads, K=tags)
