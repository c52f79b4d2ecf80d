"""`--gradient-rank`: PowerSGD (Vogels et al. 2019), which exchanges two thin factors of a gradient.

What the factors miss is carried into the next step. Each rank's part is linear in its gradient, so
up to rounding the result does not depend on the number of ranks, and only the errors' sum matters.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from trainer.machine.quiet import tf
from trainer.nn.parameters import Parameter, Parameters
from trainer.nn.weight import Group, Weight
from trainer.training.optimiser import Gradients

# A gradient may have fewer directions than are asked for, and rounding must not choose the others.
_NUDGE = 1e-3  # of the warm start towards a fixed random one, relative to its norm
_DAMPING = 1e-9  # of a direction with less than this share of the sum of squares

Summed = Callable[[Sequence[tf.Tensor], str], Sequence[tf.Tensor]]  # over the ranks, under a name


def is_factored(weight: Weight, rank: int) -> bool:
    """The encoder's matrices, where that halves them. A head is new, and needs all directions."""
    is_matrix = weight.group is Group.ENCODER and len(weight.shape) == 2
    return is_matrix and 2 * rank * sum(weight.shape) <= weight.size


class LowRank:
    """Approximates the sum over the ranks of `mine`, in two collectives. Both are at `loss_scale`.

    Matrices of one shape are stacked, so that a step has a few large ops and not hundreds.
    """

    def __init__(self, mine: Gradients, rank: int, loss_scale: tf.Tensor, summed: Summed) -> None:
        stacks: dict[tuple[int, ...], list[Parameter]] = defaultdict(list)
        whole = {}
        for parameter in mine:
            first, *others = parameter.weights
            if is_factored(first, rank) and all(each.shape == first.shape for each in others):
                stacks[first.shape].append(parameter)
            else:
                whole[parameter] = tf.ensure_shape(mine[parameter], parameter.value.shape)
        self.errors: list[Parameter] = []  # this rank's own
        self.starts: list[Parameter] = []  # the right factors of the step before
        matrices, lefts, state = [], [], Parameters()
        for shape, stack in stacks.items():
            weights = [weight for parameter in stack for weight in parameter.weights]
            thin = [Weight(f"{weight.name}.right", (shape[1], rank)) for weight in weights]
            self.errors.append(state.create(weights, [len(weights), *shape]))
            self.starts.append(state.create(thin, [len(weights), shape[1], rank]))
            parts = [tf.reshape(mine[p], [len(p.weights), *shape]) for p in stack]
            matrices.append(tf.concat(parts, 0) / loss_scale + self.errors[-1].value)
            lefts.append(matrices[-1] @ _nudged(self.starts[-1].value))

        sums = summed([*lefts, *whole.values()], "left_factors")
        found = dict(zip(whole, sums[len(lefts) :], strict=True))
        lefts = _orthonormal(sums[: len(lefts)])
        own = [
            tf.matmul(m, left, transpose_a=True) for m, left in zip(matrices, lefts, strict=True)
        ]
        rights = summed(own, "right_factors") if own else []

        self._next = dict(zip(self.starts, rights, strict=True))
        for number, stack in enumerate(stacks.values()):
            left, sent = lefts[number], tf.matmul(lefts[number], own[number], transpose_b=True)
            self._next[self.errors[number]] = matrices[number] - sent
            product = tf.matmul(left, rights[number] * loss_scale, transpose_b=True)
            parts = tf.split(product, [len(parameter.weights) for parameter in stack])
            found |= {p: tf.reshape(x, p.value.shape) for p, x in zip(stack, parts, strict=True)}
        self.gradients = {parameter: found[parameter] for parameter in mine}

    def values(self, norm: tf.Tensor) -> dict[tf.Variable, tf.Tensor]:
        """Of its variables after the step. One that is skipped changes nothing."""
        applied = tf.math.is_finite(norm)
        return {p.variable: tf.where(applied, x, p.value) for p, x in self._next.items()}


def _nudged(starts: tf.Tensor) -> tf.Tensor:
    """[matrices, columns, rank] of norm about 1. They are zero before the first step."""
    fixed = np.random.default_rng(0).standard_normal(starts.shape[1:], np.float32)
    unit = tf.math.l2_normalize(starts, [1, 2], epsilon=1e-30)
    return unit + _NUDGE * fixed / np.linalg.norm(fixed)


def _orthonormal(stacks: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Cholesky QR of each [matrices, rows, rank], in fp64 since it squares the condition number.

    The factorisation is unrolled: a library's would stop at a gradient that is not finite, and
    would split a GPU's command buffer.
    """
    if not stacks:
        return []
    stacks = [tf.cast(x, tf.float64) for x in stacks]
    grams = tf.concat([tf.matmul(x, x, transpose_a=True) for x in stacks], 0)
    count, rank, _ = grams.shape
    eye = np.tile(np.eye(rank), [count, 1, 1])
    floor = _DAMPING * tf.reduce_sum(grams * eye, [1, 2], keepdims=True) + 1e-60
    left, rows = tf.concat([grams + floor * eye, eye], 2), []
    for number in range(rank):  # Eliminating the first half turns the second into its inverse root.
        row = left[:, :1] * tf.math.rsqrt(left[:, :1, number : number + 1])
        left = left[:, 1:] - row[:, 0, number + 1 : rank, None] * row
        rows.append(row[:, :, rank:])
    inverses = tf.split(tf.concat(rows, 1), [x.shape[0] for x in stacks])
    pairs = zip(stacks, inverses, strict=True)
    return [tf.cast(tf.matmul(x, inverse, transpose_b=True), tf.float32) for x, inverse in pairs]
