"""Attention on the Triton kernels. Nothing is padded, so the token count is its only shape."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import rotary
from trainer.nn.arrays import Array
from trainer.nn.attention import Attention
from trainer.nn.batch import MicroBatch
from trainer.nn.compiled.dropout import ProgramDropout
from trainer.nn.compiled.vectors import Vectors
from trainer.nn.config import Config
from trainer.nn.dropout import MASKS, NoDropout
from trainer.nn.gradients import custom_gradient
from trainer.nn.inputs import Inputs
from trainer.nn.launch import Block, Result, Rows, launch, power_of_two
from trainer.nn.tuning import Tuning

_TOKENS = Rows("QKV")


class _Sequences(NamedTuple):
    """int32 [tokens] the first token of each one's sequence, and the one after its last."""

    first: Array
    end: Array


def _sequences(batch: MicroBatch) -> _Sequences:
    """Each token of filler is a sequence of its own."""
    assert batch.shape is not None
    first = np.arange(batch.shape.tokens, dtype=np.int32)
    end, real = first + 1, len(batch.tokens.ids)
    first[:real] = np.repeat(batch.starts, batch.lengths)
    end[:real] = np.repeat(batch.starts + batch.lengths, batch.lengths)
    return _Sequences(first, end)


class RaggedAttention(Attention):
    HAS_CLS_SHORT_CUT = False

    def __init__(
        self, config: Config, inputs: Inputs, masks: NoDropout, vectors: Vectors, tuning: Tuning
    ) -> None:
        super().__init__(config, 1, inputs, masks)
        self._vectors = vectors
        size = self._head_size
        self._sizes = {"HEADS": self._heads, "D": size, "BD": power_of_two(size)}
        self._queries = tuning.token_block
        sizes, warps = {"BM": self._queries, "BN": 32}, self._queries // 16
        self._forward, self._backward = Block(sizes, warps, stages=3), Block(sizes, warps)
        if (
            size > 64
        ):  # Twice the warps take twice as long, but only an H100 spills nothing without.
            if tuning.triton != 90 or warps < 4:
                self._forward = Block(sizes, 2 * warps, stages=3)
            self._backward = self._forward

    def __call__(self, qkv: tf.Tensor, layer: int) -> tf.Tensor:
        return self._attend_within(qkv, layer, None)

    def local(self, qkv: tf.Tensor, layer: int, reach: int) -> tf.Tensor:
        return self._attend_within(qkv, layer, reach)

    def rotate(self, qkv: tf.Tensor, theta: float) -> tf.Tensor:
        angles = rotary.angles(self._inputs(rotary.positions), theta, self._head_size)
        turn = {"COS": tf.cos(angles), "SIN": tf.sin(angles)}

        def turned(x: tf.Tensor, sign: int) -> tf.Tensor:
            results = {"OUT": Result(x.dtype, [_TOKENS, qkv.shape[1]])}
            grid, block = (self._heads, Rows("QKV", 32)), Block({"BM": 32})
            given, constants = {"QKV": x, **turn}, {**self._sizes, "SIGN": sign}
            return launch("attention.rotate", grid, given, results, block, **constants)[0]

        return custom_gradient(lambda x: (turned(x, 1), lambda dy: turned(dy, -1)))(qkv)

    def _attend_within(self, qkv: tf.Tensor, layer: int, reach: int | None) -> tf.Tensor:
        """The matmul has added the bias, and the kernel gives its gradient."""
        heads, hidden, dtype = self._heads, self._heads * self._head_size, qkv.dtype
        product, bias = self._vectors.unbiased(qkv)
        first, end = self._inputs(_sequences)
        given, constants = {"QKV": qkv, "FIRST": first, "END": end}, {"WIDTH": 0, "RATE": 0.0}
        masks = self._dropout
        if isinstance(masks, ProgramDropout) and (site := masks.attention_site(layer)):
            number, bits = self._vectors.site(site.number), _sliding_bits(site.table)
            given |= {"SITE": number, "PICKS": site.picks, "BITS": bits}
            constants = {"WIDTH": site.table.shape[1], "RATE": site.rate}
        options = {**self._sizes, **constants, "REACH": reach}
        grid = heads, Rows("QKV", self._queries)

        @custom_gradient
        def attend(_: tf.Tensor) -> Any:
            results = {
                "OUT": Result(dtype, [_TOKENS, hidden]),
                "LSE": Result(tf.float32, [heads, _TOKENS], optional=True),
            }
            block = self._forward
            context, lse = launch("attention.forward", grid, given, results, block, **options)

            def backward(dy: tf.Tensor) -> tf.Tensor:
                (delta,) = launch(
                    "attention.delta",
                    [heads, Rows("OUT", 32)],
                    {"OUT": context, "D_OUT": dy},
                    {"DELTA": Result(tf.float32, [heads, Rows("OUT")])},
                    Block({"BM": 32}),
                    **self._sizes,
                )
                d_qkv, sums = launch(
                    "attention.backward",
                    grid,
                    given | {"D_OUT": dy, "LSE": lse, "DELTA": delta},
                    {
                        "D_QKV": Result(dtype, [_TOKENS, 3 * hidden]),
                        "D_BIAS": Result(
                            tf.float32, [Rows("QKV", self._queries), 3 * hidden], optional=True
                        ),
                    },
                    self._backward,
                    **options,
                )
                self._vectors.note("attention", sums, [bias])
                return d_qkv

            return context, backward

        return attend(product)


def _sliding_bits(table: tf.Tensor) -> tf.Tensor:
    """The kernels' BITS, from a table of masks."""
    if not hasattr(table.op, "bits"):
        wide = tf.pad(tf.cast(table[:MASKS] > 0, tf.int32), [[0, 0], [64, 96]])
        words = table.shape[1] + 128
        shifted = (tf.bitwise.left_shift(wide[:, n : n + words], n) for n in range(32))
        table.op.bits = functools.reduce(tf.bitwise.bitwise_or, shifted)
    return table.op.bits
