"""Dropout as rows of a small table of masks, drawn statelessly from (seed, step).

Which row a token gets is decided in `layout.py`. So masks do not depend on the ranks, and a step
draws a thousand masks where ordinary dropout draws one for each token at each site.
"""

from __future__ import annotations

from functools import cached_property

from trainer.machine.quiet import tf
from trainer.models.config import BertConfig
from trainer.nn.blocks import Draw
from trainer.nn.inputs import Inputs
from trainer.nn.layout import MASKS, padded_width


class NoDropout:
    """For evaluation and prediction."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def tokens(self, site: int) -> Draw | None:
        """Site 0 is the embeddings, 2n+1 and 2n+2 are in layer n, and -1 is the head's."""
        return None

    def firsts(self, site: int) -> Draw | None:
        """The last layer's two sites, at [CLS] alone."""
        return None

    def rows(self) -> Draw | None:
        """The head's site, once for each row."""
        return None

    def attention(self, layer: int) -> list[tf.Tensor | None]:
        return [None for _ in self._inputs["key_masks"]]

    def first_attention(self) -> tf.Tensor | None:
        return None


class Dropout(NoDropout):
    def __init__(self, inputs: Inputs, config: BertConfig, seed: tf.Tensor, longest: int) -> None:
        super().__init__(inputs)
        self._hidden = _masks(seed, config.hidden_size, config.hidden_dropout_prob)
        rate = config.attention_probs_dropout_prob
        self._attention = _masks(-1 - seed, padded_width(longest), rate)

    def tokens(self, site: int) -> Draw | None:
        return None if self._hidden is None else (self._hidden, self._inputs["token_draws"][site])

    def firsts(self, site: int) -> Draw | None:
        return None if self._hidden is None else (self._hidden, self._inputs["first_draws"][site])

    def rows(self) -> Draw | None:
        return None if self._hidden is None else (self._hidden, self._inputs["row_draws"])

    def attention(self, layer: int) -> list[tf.Tensor | None]:
        if self._attention is None:
            return list(self._inputs["real_queries"])
        draws = self._inputs["attention_draws"][layer * len(self._bucket_masks) :]
        return [tf.gather(*pair) for pair in zip(self._bucket_masks, draws, strict=False)]

    def first_attention(self) -> tf.Tensor | None:
        if self._attention is None:
            return None
        masks = self._cut_to(self._inputs["grid"])
        return tf.gather(masks, self._inputs["first_attention_draws"])

    @cached_property
    def _bucket_masks(self) -> list[tf.Tensor]:
        return [self._cut_to(bucket) for bucket in self._inputs["key_masks"]]

    def _cut_to(self, padded: tf.Tensor) -> tf.Tensor:
        return tf.slice(self._attention, [0, 0], [-1, tf.shape(padded)[-1]])


def _masks(seed: tf.Tensor, width: int, rate: float) -> tf.Tensor | None:
    """[MASKS + 1, width], already scaled. The last row is zero."""
    if not rate:
        return None
    kept = tf.raw_ops.StatelessRandomUniform(shape=[MASKS, width], seed=seed) >= rate
    return tf.pad(tf.cast(kept, tf.float32) / (1 - rate), [[0, 1], [0, 0]])
