"""LSTMs over unpadded tokens or words, on cuDNN or on TensorFlow's fused kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn import ops
from trainer.nn.arrays import Array, Backend
from trainer.nn.batch import MicroBatch
from trainer.nn.encoder import Encoder
from trainer.nn.gradients import custom_gradient
from trainer.nn.outside import outside, with_rows_of
from trainer.nn.weight import Weight, bias


class Scan(NamedTuple):
    """Sequences by time step, in one direction. Padding comes last, so it changes nothing."""

    rows: Array  # [steps, sequences] the row of the input for each cell
    cells: Array  # [rows] each row's own cell
    steps: Array


def _scans(lengths: Array, xp: Backend) -> tuple[Scan, Scan]:
    """Forwards, and from each sequence's end."""
    count, owners = xp.largest(lengths, 1), xp.owners(lengths)
    firsts, last = xp.starts(lengths), xp.maximum(lengths - 1, 0)
    steps = xp.minimum(xp.arange(count)[:, None], last)
    before = xp.offsets(lengths, owners)
    after = xp.take(last, owners) - before
    return (
        Scan(firsts + steps, before * xp.size(lengths) + owners, count),
        Scan(firsts + last - steps, after * xp.size(lengths) + owners, count),
    )


def _token_scans(batch: MicroBatch) -> tuple[Scan, Scan]:
    return _scans(batch.lengths, batch.xp)


def _word_scans(batch: MicroBatch) -> tuple[Scan, Scan]:
    """With a filler sentence of one word at the end, so that a scan is never empty."""
    counts = batch.xp.cast(batch.words.counts, np.int64)
    return _scans(batch.xp.concat([counts, np.ones(1, np.int64)]), batch.xp)


def neighbours(encoder: Encoder, name: str, x: tf.Tensor, units: int) -> list[tf.Tensor]:
    """For each token, the forward state of the one before it and the backward state of the one
    after it; zeros at the ends.
    """
    scans = encoder.inputs(_token_scans)

    def states(x: tf.Tensor, cells: Sequence[_Cell]) -> list[tf.Tensor]:
        pairs = zip(cells, scans, strict=True)
        return [_at_cells(_delayed(_lstm(encoder, x, *pair)), pair[1]) for pair in pairs]

    cells = [_cell(encoder, f"{name}.{way}", x.shape[1], units) for way in ("forward", "backward")]
    return _on_real_rows(encoder, states, x, cells, scans[0])


def stack(encoder: Encoder, name: str, x: tf.Tensor, units: int, depth: int) -> list[tf.Tensor]:
    """Each word's forward and backward state, after `depth` LSTMs of alternating directions.

    As in Zhou and Xu 2015, each reads `x` and the state that the one below it left. It adds to
    the earlier states of its own direction, so that a deep stack trains like a shallow one.
    """
    if not depth:
        return []
    scans = encoder.inputs(_word_scans)

    def states(x: tf.Tensor, cells: Sequence[_Cell]) -> list[tf.Tensor]:
        found: dict[int, tf.Tensor] = {}
        for layer, cell in enumerate(cells):
            way = layer % 2
            read = tf.concat([x, found[1 - way]], 1) if layer else x
            own = _at_cells(_lstm(encoder, read, cell, scans[way]), scans[way])
            found[way] = found[way] + own if way in found else own
        return list(found.values())

    widths = [x.shape[1], *[x.shape[1] + units] * (depth - 1)]
    cells = [_cell(encoder, f"{name}.{n}", width, units) for n, width in enumerate(widths)]
    x = tf.pad(x, [[0, 1], [0, 0]])  # for the filler word
    return [state[:-1] for state in _on_real_rows(encoder, states, x, cells, scans[0])]


class _Cell(NamedTuple):
    """The gates are input, cell, forget and output, in that order."""

    weight: tf.Tensor  # [width + units, 4 * units]
    bias: tf.Tensor


def _cell(encoder: Encoder, name: str, width: int, units: int) -> _Cell:
    weight = encoder.weight(Weight(f"{name}.weight", (width + units, 4 * units)))
    at_first_forget_little = np.repeat(np.array([0, 0, 1, 0], "f4"), units)
    return _Cell(weight, encoder.weight(bias(f"{name}.bias", 4 * units)) + at_first_forget_little)


def _at_cells(states: tf.Tensor, scan: Scan) -> tf.Tensor:
    units = states.shape[2]
    return tf.ensure_shape(ops.lookup(tf.reshape(states, [-1, units]), scan.cells), [None, units])


def _on_real_rows(
    encoder: Encoder,
    states: Callable[[tf.Tensor, Sequence[_Cell]], list[tf.Tensor]],
    x: tf.Tensor,
    cells: Sequence[_Cell],
    scan: Scan,
) -> list[tf.Tensor]:
    """XLA has no LSTM, so in a compiled step they run between two programs, without the filler."""
    if not encoder.tuning.xla:
        return states(x, cells)

    @custom_gradient
    def block(*given: tf.Tensor) -> Any:
        with outside():
            padded, *weights = own = list(map(tf.identity, given))
            real = tf.size(scan.cells)
            found = states(padded[:real], tf.nest.pack_sequence_as(cells, weights))
            found = [tf.pad(y, [[0, tf.shape(padded)[0] - real], [0, 0]]) for y in found]

        def backward(*dys: tf.Tensor) -> list[tf.Tensor]:
            with outside():
                dx, *d_weights = tf.gradients(found, own, list(dys))
                dx.set_shape(x.shape)
            pairs = zip(d_weights, weights, strict=True)
            return [with_rows_of(x, dx), *(tf.reshape(d, weight.shape) for d, weight in pairs)]

        for y in found:
            y.set_shape([None, cells[0].bias.shape[0] // 4])
        return [with_rows_of(x, y) for y in found], backward

    return block(x, *tf.nest.flatten(cells))


def _lstm(encoder: Encoder, x: tf.Tensor, cell: _Cell, scan: Scan) -> tf.Tensor:
    """[steps, sequences, units]"""
    if encoder.tuning.cudnn:
        states = _by_cudnn(x, cell, scan)
    else:
        states = _by_blocks(x, cell, scan, encoder.tuning.cpu_kernels)
    states.set_shape([None, None, cell.bias.shape[0] // 4])
    return states


def _by_cudnn(x: tf.Tensor, cell: _Cell, scan: Scan) -> tf.Tensor:
    """cuDNN takes one vector: each gate's matrix for the input, then each one's for the state, and
    then two biases for each. Its gates are input, forget, cell and output.
    """

    def gates(x: tf.Tensor) -> list[tf.Tensor]:
        entry, content, forget, output = tf.split(tf.transpose(x), 4)
        return [tf.reshape(gate, [-1]) for gate in (entry, forget, content, output)]

    width, units = x.shape[1], cell.bias.shape[0] // 4
    for_input, for_state = tf.split(cell.weight, [width, units])
    parts = [*gates(for_input), *gates(for_state), *gates(cell.bias), tf.zeros([4 * units])]
    steps, sequences = tf.unstack(tf.shape(scan.rows))
    start = tf.zeros([1, sequences, units])
    return tf.raw_ops.CudnnRNNV3(
        input=ops.lookup(x, scan.rows),
        input_h=start,
        input_c=start,
        params=tf.concat(parts, 0),
        sequence_lengths=tf.fill([sequences], steps),
        rnn_mode="lstm",
    ).output


def _by_blocks(x: tf.Tensor, cell: _Cell, scan: Scan, on_cpu: bool) -> tf.Tensor:
    width, units = x.shape[1], cell.bias.shape[0] // 4

    @custom_gradient
    def states(x: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor) -> Any:
        start = tf.zeros([tf.shape(scan.rows)[1], units])
        fixed = dict.fromkeys(("wci", "wcf", "wco"), tf.zeros([units])) | {"b": bias}
        done = tf.raw_ops.BlockLSTM(
            seq_len_max=scan.steps,
            x=tf.gather(x, scan.rows),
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
            d_gates = tf.gather(tf.reshape(d_gates, [-1, 4 * units]), scan.cells)
            before = tf.gather(tf.reshape(_delayed(done.h), [-1, units]), scan.cells)
            return (
                tf.matmul(d_gates, weight[:width], transpose_b=True),
                tf.matmul(tf.concat([x, before], 1), d_gates, transpose_a=True),
                ops.column_sums(d_gates, on_cpu),
            )

        return done.h, backward

    return states(x, *cell)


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
