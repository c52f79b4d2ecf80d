"""The CRF that heads use: its loss, its best path and its marginals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.crf import fused
from trainer.nn.crf.chains import Allowed, Chains
from trainer.nn.crf.sums import Sums
from trainer.nn.crf.viterbi import best_path
from trainer.nn.gradients import custom_gradient

# A scaled matmul loses what is under e^-87 of its greatest term. The moves before and after a
# word can make up e^(4 * LIMIT) of that, so no path with a share of over e^-23 is ever lost.
LIMIT = 16.0


class Crf:
    """`emissions` is [words, heads, tags], `transitions` [heads, from, to], and `starts` and
    `ends` [heads, tags]. Finite values past a head's own count of tags change nothing.

    Transitions are clipped to `LIMIT` either way. Every op, the gradient's too, goes to `device`.
    Given the sentences to scan `within`, the scans are Triton kernels.
    """

    def __init__(
        self,
        emissions: tf.Tensor,
        transitions: tf.Tensor,
        starts: tf.Tensor,
        ends: tf.Tensor,
        tag_counts: Sequence[int],
        chains: Chains,
        device: str | None = None,
        within: fused.Sentences | None = None,
    ) -> None:
        self._given = (emissions, transitions, starts, ends)
        self._chains, self._device, self._within = chains, device, within
        self._heads, self._tags = emissions.shape[1:]
        self._unused = self._barred([np.ones(count, bool) for count in tag_counts])

    def loss(self, tags: tf.Tensor) -> tf.Tensor:
        """[sentences, heads] minus the log-likelihood of [words, heads] tags, among all paths."""
        chains = self._chains

        @custom_gradient
        def by_sentence(terms: tf.Tensor) -> Any:
            def backward(dy: tf.Tensor) -> tf.Tensor:
                with self._scope():
                    return tf.gather(dy, chains.sentences)

            return _add_up(terms, chains.sentences, chains.sentence_count), backward

        terms = self.terms(tags)
        with self._scope():
            return by_sentence(terms)

    def terms(self, tags: tf.Tensor) -> tf.Tensor:
        """[words, heads] they add up to `loss`. For a gradient, weigh a sentence's alike."""
        chains, heads, size = self._chains, self._heads, self._tags

        @custom_gradient
        def terms(emissions: tf.Tensor, transitions: tf.Tensor, *edges: tf.Tensor) -> Any:
            scores, bounded = self._scores(emissions, *edges), _bounded(transitions)
            sums = self._sums(scores, bounded)
            gold, moves = self._path(scores, bounded, tags)

            def backward(weights: tf.Tensor) -> Any:
                with self._scope():
                    d_scores = (sums.marginals() - tf.one_hot(tags, size)) * weights[:, :, None]
                    _, first, last, both = tf.unstack(_add_up(d_scores, chains.edges, 4))
                    weights *= chains.follows
                    seen = tf.reshape(_add_up(weights, moves, heads * size**2), bounded.shape)
                    d_moves = sums.expected_transitions(weights) - seen
                    d_moves *= tf.cast(tf.abs(transitions) <= LIMIT, tf.float32)
                    return tf.cast(d_scores, emissions.dtype), d_moves, first + both, last + both

            return tf.ensure_shape(sums.log_scales() - gold, [None, heads]), backward

        with self._scope():
            return terms(*self._given)

    def word_losses(self, tags: tf.Tensor) -> tf.Tensor:
        """[words, heads] terms that add up to each sentence's `loss`. They are not for training."""
        scores, bounded, sums = self._inference
        with self._scope():
            return sums.log_scales() - self._path(scores, bounded, tags)[0]

    def decode(self, allowed: Sequence[Allowed]) -> tf.Tensor:
        """[words, heads] the best tags among the paths that each head's scheme allows."""
        emissions, transitions, starts, ends = self._given
        no_start, no_move, no_end = map(self._barred, zip(*allowed, strict=True))
        with self._scope():
            scores = self._scores(emissions, starts + no_start, ends + no_end)
            moves = _bounded(transitions) + no_move
            if self._within:
                return fused.best_path(scores, moves, self._within)
            return best_path(scores, moves, self._chains)

    def marginals(self) -> tf.Tensor:
        """[words, heads, tags] the chance of each tag, among all paths. It has no gradient."""
        *_, sums = self._inference
        with self._scope():
            return tf.stop_gradient(sums.marginals())

    @cached_property
    def _inference(self) -> tuple[tf.Tensor, tf.Tensor, Sums | fused.KernelSums]:
        """The scores, the transitions and one scan, which `marginals` and `word_losses` share."""
        emissions, transitions, starts, ends = self._given
        with self._scope():
            scores, bounded = self._scores(emissions, starts, ends), _bounded(transitions)
            return scores, bounded, self._sums(scores, bounded)

    def _sums(self, scores: tf.Tensor, bounded: tf.Tensor) -> Sums | fused.KernelSums:
        if self._within:
            return fused.KernelSums(scores, bounded, self._within)
        return Sums(scores, bounded, self._chains)

    def _path(
        self, scores: tf.Tensor, bounded: tf.Tensor, tags: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """[words, heads] each word's part of the path's score, and the move that leads to it."""
        chains, size = self._chains, self._tags
        moves = (tf.gather(tags, chains.previous) + size * np.arange(self._heads)) * size + tags
        moved = tf.gather(tf.reshape(bounded, [-1]), moves) * chains.follows
        return tf.gather(scores, tags, batch_dims=2) + moved, moves

    def _scores(self, emissions: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        """Emissions with starts and ends added in, less each word's best: all paths move alike."""
        by_edge = tf.stack([tf.zeros_like(starts), starts, ends, starts + ends]) + self._unused
        scores = tf.cast(emissions, tf.float32) + tf.gather(by_edge, self._chains.edges)
        scores.set_shape(emissions.shape)
        return scores - tf.reduce_max(scores, axis=2, keepdims=True)

    def _barred(self, allowed: Sequence[np.ndarray]) -> np.ndarray:
        """Each head's mask, widened to all tags, as 0 where true and minus infinity elsewhere."""
        wide = [np.pad(mask, (0, self._tags - len(mask))) for mask in allowed]
        return np.where(wide, np.float32(0), np.float32(-np.inf))

    @contextmanager
    def _scope(self) -> Iterator[None]:
        with tf.name_scope("crf"), tf.device(self._device or ""):
            yield


def _bounded(transitions: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(transitions, -LIMIT, LIMIT)


def _add_up(values: tf.Tensor, groups: tf.Tensor, count: Any) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(values, groups, count)
