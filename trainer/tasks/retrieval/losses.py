"""The losses of a global batch of unit vectors, each with its gradient.

Both compare every row with every other. They do so a block of rows at a time, so the whole matrix
is never in memory, and so their gradients are written by hand.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from trainer.machine.quiet import tf

CELLS_AT_ONCE = 1 << 22
_NEVER = -1e9  # a logit whose probability is zero
Targets = Mapping[str, tf.Tensor]
Loss = Callable[[tf.Tensor, Targets, float], tuple[tf.Tensor, tf.Tensor]]


def in_batch_negatives(
    vectors: tf.Tensor, targets: Targets, scale: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each query's cross-entropy over all passages (Henderson et al. 2017), summed.

    `vectors` are the queries and then the passages. `answers` has each query's passage. The two
    `excluded_…` list the pairs of a query and a passage that must not count as wrong.
    """
    answers = targets["answers"]
    of_query, of_passage = targets["excluded_queries"], targets["excluded_passages"]
    rows = tf.size(answers)
    queries, passages = vectors[:rows], vectors[rows:]
    columns = tf.shape(passages)[0]

    def block(first: tf.Tensor, end: tf.Tensor) -> list[tf.Tensor]:
        scaled = scale * queries[first:end]
        logits = tf.matmul(scaled, passages, transpose_b=True)
        low, high, width = (tf.cast(number, tf.int64) for number in (first, end, columns))
        inside = (low <= of_query) & (of_query < high)
        cells = tf.where(inside, (of_query - low) * width + of_passage, -1)  # The sum drops -1.
        never = tf.math.unsorted_segment_sum(
            tf.fill(tf.shape(cells), _NEVER), cells, tf.size(logits)
        )
        logs = tf.nn.log_softmax(logits + tf.reshape(never, tf.shape(logits)))
        truth = tf.one_hot(answers[first:end], columns)
        errors = tf.exp(logs) - truth
        for_queries = tf.pad(scale * tf.matmul(errors, passages), [[first, rows - end], [0, 0]])
        for_passages = tf.matmul(errors, scaled, transpose_a=True)
        return [-tf.reduce_sum(truth * logs), tf.concat([for_queries, for_passages], 0)]

    return _summed_over_blocks(block, rows, columns, tf.zeros_like(vectors))


def cosent(vectors: tf.Tensor, targets: Targets, scale: float) -> tuple[tf.Tensor, tf.Tensor]:
    """log(1 + Σ exp(scale * (cos i - cos j))), over all pairs i with a lower grade than j.

    This is CoSENT (Su 2022). `vectors` are the first texts and then the second ones.
    """
    grades, (firsts, seconds) = targets["grades"], tf.split(vectors, 2)
    rows = tf.size(grades)
    powers = tf.exp(scale * tf.cast(tf.reduce_sum(firsts * seconds, 1), tf.float64))

    def block(first: tf.Tensor, end: tf.Tensor) -> list[tf.Tensor]:
        lower = tf.cast(grades[first:end, None] < grades, tf.float64)
        terms = lower * powers[first:end, None] / powers
        as_lower = tf.pad(tf.reduce_sum(terms, 1), [[first, rows - end]])
        return [tf.reduce_sum(terms), as_lower - tf.reduce_sum(terms, 0)]

    total, slopes = _summed_over_blocks(block, rows, rows, tf.zeros_like(powers))
    slopes = tf.cast(scale * slopes / (1 + total), tf.float32)[:, None]
    gradient = tf.concat([slopes * seconds, slopes * firsts], 0)
    return tf.cast(tf.math.log1p(total), tf.float32), gradient


def matryoshka(
    loss: Loss, vectors: tf.Tensor, targets: Targets, scale: float, widths: Sequence[int]
) -> tuple[tf.Tensor, tf.Tensor]:
    """`loss` summed over the vectors cut to each of the `widths` (Kusupati et al. 2022)."""
    cut = [tf.math.l2_normalize(vectors[:, :width], axis=1) for width in widths]
    losses, gradients = zip(*(loss(each, targets, scale) for each in cut), strict=True)
    return tf.add_n(losses), tf.gradients(cut, vectors, list(gradients))[0]


def _summed_over_blocks(
    block: Callable[[tf.Tensor, tf.Tensor], list[tf.Tensor]],
    rows: tf.Tensor,
    columns: tf.Tensor,
    zeros: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The sums of what `block(first, end)` gives: a number, and an array like `zeros`."""
    size = tf.maximum(CELLS_AT_ONCE // columns, 1)

    def add(first: tf.Tensor, total: tf.Tensor, sums: tf.Tensor) -> list[tf.Tensor]:
        number, array = block(first, tf.minimum(first + size, rows))
        return [first + size, total + number, tf.ensure_shape(sums + array, zeros.shape)]

    start = [tf.constant(0), tf.zeros([], zeros.dtype), zeros]
    _, total, sums = tf.while_loop(
        lambda first, *_: first < rows, add, start, parallel_iterations=1
    )
    return total, sums
