"""Rotary positions (Su et al. 2021): each query and key is turned by an angle for its position."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.arrays import Array
from trainer.nn.batch import MicroBatch
from trainer.nn.gradients import custom_gradient


class Rotation(NamedTuple):
    """[tokens, 3 * hidden] each. They leave the values as they are.

    At the full width they need no broadcast, which is slow on a CPU, and many layers share them.
    """

    cos: tf.Tensor
    sin: tf.Tensor  # negative in the first half of each head


def positions(batch: MicroBatch) -> Array:
    """[tokens, 1] float32"""
    return batch.per_token(batch.xp.cast(batch.positions, np.float32))[:, None]


def angles(positions: tf.Tensor, theta: float, head_size: int) -> tf.Tensor:
    """[tokens, head_size / 2]. They and the frequencies are rounded to fp32, as in transformers."""
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / head_size
    return positions * (1 / (theta ** exponents.astype(float)).astype(np.float32))


def rotation(positions: tf.Tensor, theta: float, heads: int, head_size: int) -> Rotation:
    turn = angles(positions, theta, head_size)
    cos, sin = tf.cos(turn), tf.sin(turn)

    def for_qkv(halves: list[tf.Tensor], for_values: float) -> tf.Tensor:
        turned = tf.tile(tf.concat(halves, 1), [1, 2 * heads])
        return tf.concat([turned, tf.tile(0 * cos + for_values, [1, 2 * heads])], 1)

    return Rotation(for_qkv([cos, cos], 1.0), for_qkv([-sin, sin], 0.0))


def rotate(qkv: tf.Tensor, by: Rotation, head_size: int) -> tf.Tensor:
    """Computed in fp32. A number in the first half of a head pairs with one in the second."""

    def turned(x: tf.Tensor, combine: Any) -> tf.Tensor:
        wide = tf.cast(x, tf.float32)
        partners = tf.reverse(tf.reshape(wide, [-1, 2, head_size // 2]), [1])
        partners = tf.reshape(partners, [-1, qkv.shape[1]])
        return tf.cast(combine(wide * by.cos, partners * by.sin), x.dtype)

    @custom_gradient
    def block(qkv: tf.Tensor) -> Any:
        return turned(qkv, tf.add), lambda dy: turned(dy, tf.subtract)

    return block(qkv)
