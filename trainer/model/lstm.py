"""LSTMs over unpadded tokens or words, on TensorFlow's fused kernel."""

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


def stack(encoder: Encoder, name: str, x: tf.Tensor, units: int, depth: int) -> list[tf.Tensor]:
    """Each word's forward and backward state, after `depth` LSTMs of alternating directions.

    As in Zhou and Xu 2015, each reads `x` and the state that the one below it left. It adds to
    the earlier states of its own direction, so that a deep stack trains like a shallow one.
    """
    if not depth:
        return []
    inputs, add = encoder.inputs, encoder.parameters.add
    x, states = tf.pad(x, [[0, 1], [0, 0]]), dict[int, tf.Tensor]()  # for the filler word
    for layer in range(depth):
        way = layer % 2
        read = tf.concat([x, states[1 - way]], 1) if layer else x
        weight = add(f"{name}.{layer}.weight", read.shape[1] + units, 4 * units)
        bias = add(f"{name}.{layer}.bias", 4 * units)
        scan, cells = inputs["word_scans"][way], inputs["from_word_scans"][way]
        after = _scan(
            blocks.rearrange(read, scan, cells), weight, bias, inputs["word_steps"], units
        )
        own = tf.ensure_shape(blocks.lookup(tf.reshape(after, [-1, units]), cells), [None, units])
        states[way] = states[way] + own if way in states else own
    return [state[:-1] for state in states.values()]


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
