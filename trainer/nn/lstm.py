"""LSTMs over unpadded tokens or words, on TensorFlow's fused kernel."""

from __future__ import annotations

from typing import Any

import numpy as np

from trainer.machine.quiet import tf
from trainer.models.encoder import Encoder
from trainer.nn import blocks


def neighbours(encoder: Encoder, name: str, x: tf.Tensor, units: int) -> list[tf.Tensor]:
    """For each token, the forward state of the one before it and the backward state of the one
    after it; zeros at the ends. Each direction meets its padding last, so that changes nothing.
    """
    inputs, states = encoder.inputs, []
    directions = zip(("forward", "backward"), inputs["scans"], inputs["from_scans"], strict=True)
    for direction, scan, cells in directions:
        weight = encoder.parameters.add(f"{name}.{direction}.weight", x.shape[1] + units, 4 * units)
        bias = encoder.parameters.add(f"{name}.{direction}.bias", 4 * units)
        after = _scan(x, weight, bias, scan, cells, inputs["scan_steps"])
        states.append(blocks.lookup(tf.reshape(_delayed(after), [-1, units]), cells))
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
        after = _scan(read, weight, bias, scan, cells, inputs["word_steps"])
        own = tf.ensure_shape(blocks.lookup(tf.reshape(after, [-1, units]), cells), [None, units])
        states[way] = states[way] + own if way in states else own
    return [state[:-1] for state in states.values()]


def _scan(
    x: tf.Tensor,
    weight: tf.Tensor,
    bias: tf.Tensor,
    scan: tf.Tensor,
    cells: tf.Tensor,
    steps: tf.Tensor,
) -> tf.Tensor:
    """[steps, sequences, units]. The gates are input, cell, forget and output, in that order.

    `scan` has the row of `x` for each cell of that grid, and `cells` each row's own cell.
    """
    width, units = x.shape[1], bias.shape[0] // 4

    @tf.custom_gradient
    def states(x: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor) -> Any:
        start = tf.zeros([tf.shape(scan)[1], units])
        fixed = dict.fromkeys(("wci", "wcf", "wco"), tf.zeros([units])) | {"b": bias}
        done = tf.raw_ops.BlockLSTM(
            seq_len_max=steps,
            x=tf.gather(x, scan),
            cs_prev=start,
            h_prev=start,
            w=weight,
            forget_bias=0.0,
            cell_clip=-1.0,
            **fixed,
        )

        def backward(dy: tf.Tensor) -> Any:
            """The kernel's own gradient multiplies out all the weights at each step, padding
            included. Here only the state goes step by step, which is several times faster.
            """
            d_gates = _gate_gradients(done, dy, weight[width:], fixed)
            d_gates = tf.gather(tf.reshape(d_gates, [-1, 4 * units]), cells)
            before = tf.gather(tf.reshape(_delayed(done.h), [-1, units]), cells)
            return (
                tf.matmul(d_gates, weight[:width], transpose_b=True),
                tf.matmul(tf.concat([x, before], 1), d_gates, transpose_a=True),
                blocks.column_sums(d_gates),
            )

        return done.h, backward

    at_first_forget_little = np.repeat(np.array([0, 0, 1, 0], "f4"), units)
    return states(x, weight, bias + at_first_forget_little)


def _gate_gradients(
    done: Any, dy: tf.Tensor, recurrent: tf.Tensor, fixed: dict[str, tf.Tensor]
) -> tf.Tensor:
    """[steps, sequences, 4 * units], from the last step back, by the fused cell's gradient."""
    units, count = recurrent.shape[0], tf.shape(dy)[0]
    saved = {name: getattr(done, name) for name in ("i", "f", "o", "ci", "co")}
    saved, shape = saved | {"cs_prev": _delayed(done.cs), "h_grad": dy}, [-1, 4 * units]
    zeros, no_input = (tf.zeros([tf.shape(dy)[1], width]) for width in (units, 0))
    unread = {"x": no_input, "h_prev": zeros, "cs": zeros, "w": recurrent, "use_peephole": False}
    back = tf.transpose(recurrent)

    def step(at: tf.Tensor, d_cell: tf.Tensor, d_state: tf.Tensor, made: tf.Tensor) -> Any:
        bounds = tf.stack([at]), tf.stack([at + 1]), tf.constant([1])  # `x[at]` makes its own.
        now = {k: tf.strided_slice(v, *bounds, shrink_axis_mask=1) for k, v in saved.items()}
        now["h_grad"] += d_state
        d_cell, d_gates, *_ = tf.raw_ops.LSTMBlockCellGrad(cs_grad=d_cell, **now, **fixed, **unread)
        made = tf.raw_ops.TensorListSetItem(input_handle=made, index=at, item=d_gates)
        return at - 1, d_cell, tf.matmul(d_gates, back), made

    empty = tf.raw_ops.TensorListReserve(
        element_shape=shape, num_elements=count, element_dtype=tf.float32
    )
    state = tf.TensorShape([None, None])
    *_, made = tf.while_loop(
        lambda at, *_: at >= 0,
        step,
        (count - 1, zeros, zeros, empty),
        (tf.TensorShape([]), state, state, empty.shape),
    )
    return tf.raw_ops.TensorListStack(
        input_handle=made, element_shape=shape, element_dtype=tf.float32
    )


def _delayed(states: tf.Tensor) -> tf.Tensor:
    """What each step started from."""
    return tf.pad(states, [[1, 0], [0, 0], [0, 0]])
