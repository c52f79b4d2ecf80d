"""Sums over all paths: the forward-backward algorithm, as scaled matmuls."""

from __future__ import annotations

from trainer.machine.quiet import tf
from trainer.nn.crf.chains import Chains
from trainer.nn.crf.scan import scan
from trainer.nn.outside import outside, with_rows_of


class Sums:
    """`scores` is [words, heads, tags], and each word's greatest is 0. `transitions` is bounded."""

    def __init__(self, scores: tf.Tensor, transitions: tf.Tensor, chains: Chains) -> None:
        self._chains = chains
        self._weights, self._moves = tf.exp(scores), tf.exp(transitions)
        with outside():
            messages = [tf.ensure_shape(each, scores.shape) for each in self._messages()]
        before, self._after = (with_rows_of(scores, each) for each in messages)
        self._forward = before * self._weights
        self._scales = _total(self._forward)
        self._joint = self._forward * self._after
        self._joint_scales = _total(self._joint)

    def log_scales(self) -> tf.Tensor:
        """[words, heads] over a sentence, these add up to the log of the sum over its paths."""
        return tf.math.log(tf.squeeze(self._scales, 2))

    def marginals(self) -> tf.Tensor:
        """[words, heads, tags]"""
        return self._joint / self._joint_scales

    def expected_transitions(self, weights: tf.Tensor) -> tf.Tensor:
        """[heads, tags, tags] the chance of each move into each word, in a weighted sum."""
        previous = self._chains.previous
        factors = weights[:, :, None] / (tf.gather(self._scales, previous) * self._joint_scales)
        onward = self._weights * self._after * factors
        return self._moves * tf.einsum("whi,whj->hij", tf.gather(self._forward, previous), onward)

    def _messages(self) -> list[tf.Tensor]:
        """For each word and tag, up to a factor: the weight of the paths that lead to it, and of
        those that lead on. Neither needs the other, so both directions share one matmul a step.
        """
        chains, shape = self._chains, self._weights.shape[1:]
        moves = tf.stack([self._moves, tf.linalg.matrix_transpose(self._moves)])

        def step(messages: tf.Tensor, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            messages = messages[: tf.shape(words)[0]]
            reached = messages * tf.gather(self._weights, words)
            return tf.einsum("ndhi,dhij->ndhj", reached / _total(reached), moves), messages

        first = tf.ones([chains.sentence_count, 2, *shape])
        pairs = tf.ensure_shape(chains.scans, [None, 2])
        found = scan(step, first, pairs, chains.step_sizes, tf.TensorSpec([2, *shape]))
        rows = tf.reshape(found, [-1, *shape])
        return [tf.gather(rows, chains.from_scans[direction]) for direction in (0, 1)]


def _total(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, axis=x.shape.rank - 1, keepdims=True)
