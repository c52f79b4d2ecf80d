"""A bidirectional LSTM over unpadded tokens, on TensorFlow's fused kernel."""

from __future__ import annotations

import numpy as np

from trainer.machine.quiet import tf
from trainer.model import blocks
from trainer.model.encoder import Encoder


def neighbours(encoder: Encoder, name: str, x: tf.Tensor, units: int) -> list[tf.Tensor]:
    """For each token, the forward state of the one before it and the backward state of the one
    after it; zeros at the ends. Each direction meets its padding last, so that changes nothing.
    """
    inputs, states = encoder.inputs, []
    directions = zip(("forward", "backward"), inputs["scans"], inputs["from_scans"], strict=True)
    for direction, scan, cells in directions:
        weight = encoder.parameters.add(f"{name}.{direction}.weight", x.shape[1] + units, 4 * units)
        bias = encoder.parameters.add(f"{name}.{direction}.bias", 4 * units)
        after = _scan(blocks.rearrange(x, scan, cells), weight, bias, inputs["scan_steps"], units)
        before = tf.pad(after, [[1, 0], [0, 0], [0, 0]])
        states.append(blocks.lookup(tf.reshape(before, [-1, units]), cells))
    return states


def _scan(
    x: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor, steps: tf.Tensor, units: int
) -> tf.Tensor:
    """[steps, sequences, units]. The gates are input, cell, forget and output, in that order."""
    start, no_peephole = tf.zeros([tf.shape(x)[1], units]), tf.zeros([units])
    # Not BlockLSTMV2, whose gradient is wrong in TensorFlow 2.22.
    return tf.raw_ops.BlockLSTM(
        seq_len_max=steps,
        x=x,
        cs_prev=start,
        h_prev=start,
        w=weight,
        wci=no_peephole,
        wcf=no_peephole,
        wco=no_peephole,
        b=bias + np.repeat(np.array([0, 0, 1, 0], "f4"), units),  # At first it forgets little.
        forget_bias=0.0,
        cell_clip=-1.0,
    ).h
