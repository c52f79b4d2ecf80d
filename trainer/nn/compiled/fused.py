"""The encoder's blocks on the Triton kernels of `trainer/kernels/gpu`.

As in `nn/fused.py`, a block notes what its result is made of, and the next one takes those parts.
What nothing else reads is never computed. Any block that is not here is left to XLA.

The block sizes are the fastest of a search on an H100, at widths of 384 and 768.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from trainer.machine.quiet import tf
from trainer.nn import ops
from trainer.nn.attention import Attention
from trainer.nn.compiled.dropout import ProgramDropout, Site
from trainer.nn.compiled.encoder import ProgramEncoder
from trainer.nn.compiled.ragged import RaggedAttention
from trainer.nn.compiled.vectors import Vectors
from trainer.nn.dropout import MASKS
from trainer.nn.gradients import custom_gradient
from trainer.nn.launch import Block, Result, Rows, launch, power_of_two
from trainer.nn.outside import with_rows_of
from trainer.nn.parameters import Parameter
from trainer.nn.passes import IsTrained
from trainer.nn.weight import Affine


class _Added(NamedTuple):
    """The parts of `residual + dropout(x)`."""

    x: tf.Tensor
    mask: ops.Mask | None
    residual: tf.Tensor


class KernelEncoder(ProgramEncoder):
    """Where layers end with a norm, the stream between them is in the run's precision. Where they
    begin with one, the stream is a sum that grows large outliers, and stays in fp32.
    """

    @functools.cached_property
    def _vectors(self) -> Vectors:
        return Vectors(self.parameters)

    def vector_gradients(self, is_trained: IsTrained) -> dict[Parameter, tf.Tensor]:
        """The kernels' part of each pool's gradient, once the backward pass is built."""
        return self._vectors.gradients(is_trained)

    def dense(self, x: tf.Tensor, *layers: Affine, fp32: bool = False) -> tf.Tensor:
        if fp32 or not layers[0].weight.depth:  # A head, whose rows are not the tokens.
            return super().dense(x, *layers, fp32=fp32)
        product = super().dense(x, *(layer.with_bias(False) for layer in layers))
        return self._vectors.biased(product, [layer.bias for layer in layers if layer.bias])

    def add(self, residual: tf.Tensor, x: tf.Tensor, mask: ops.Mask | None = None) -> tf.Tensor:
        residual = _computed(residual)
        total = super().add(residual, x, mask)
        total.op.added = _Added(x, mask, residual)
        return total

    def norm(
        self,
        x: tf.Tensor,
        layer: Affine,
        epsilon: float,
        mask: ops.Mask | None = None,
        residual: tf.Tensor | None = None,
    ) -> tf.Tensor:
        added = getattr(x.op, "added", None) if residual is None else _Added(x, mask, residual)
        if added is None or not self._vectors.is_dense(added.x):
            return super().norm(x, layer, epsilon, mask, residual)
        y, *total = self._norm(added, layer, epsilon, with_sum=residual is None)
        if total:
            x.op.computed = total[0]
        return y

    def activation(self, x: tf.Tensor, name: str) -> tf.Tensor:
        return self._activation(x, name) if self._vectors.is_dense(x) else ops.activation(x, name)

    def gated(self, x: tf.Tensor, activation: str) -> tf.Tensor:
        if self._vectors.is_dense(x):
            return self._activation(x, activation, gated=True)
        return super().gated(x, activation)

    def first_tokens(self, x: tf.Tensor) -> tf.Tensor:
        return tf.cast(super().first_tokens(_computed(x)), tf.float32)

    def tokens(self) -> tf.Tensor:
        """After a loop in a head, the gradient's size is unknown, and the kernels need it."""
        sized = custom_gradient(lambda x: (x, lambda dy: with_rows_of(x, dy)))
        return sized(tf.cast(super().tokens(), tf.float32))

    def _attention(self) -> Attention:
        if not self.tuning.covers_attention(self.config):
            return super()._attention()
        return RaggedAttention(self.config, self.inputs, self.masks, self._vectors, self.tuning)

    def _norm(self, added: _Added, layer: Affine, epsilon: float, with_sum: bool) -> Any:
        vectors, width = self._vectors, added.x.shape[1]
        pool = self.parameters.holding(layer.weight)
        x, bias = vectors.unbiased(added.x, pool)
        own = [bias, [layer.weight], [layer.bias] if layer.bias else []]
        site = self._site(added.mask)
        shared = {"VECTORS": pool.value, "SITE": vectors.site(site.number if site else 0, *own)}
        shared |= {"PICKS": site.picks, "MASKS": _kept(site.table)} if site else {}
        lanes = power_of_two(width)
        constants = {"H": width, "BH": lanes, "RATE": site.rate if site else 0.0}

        def like(operand: str, dtype: tf.DType, optional: bool = True) -> Result:
            return Result(dtype, [Rows(operand), width], optional)

        @custom_gradient
        def block(x: tf.Tensor, residual: tf.Tensor, _: tf.Tensor) -> Any:
            y, total, normal, scale = launch(
                "norm.forward",
                [Rows("X")],
                {"X": x, "RESIDUAL": residual, **shared},
                {
                    "Y": like("X", x.dtype, optional=False),
                    "SUM": like("X", tf.float32),
                    "NORMAL": like("X", x.dtype),
                    "SCALE": Result(tf.float32, [Rows("X")], optional=True),
                },
                Block({"BM": 1}, warps=max(1, lanes // 256)),
                **constants,
                EPSILON=epsilon,
                BIAS=bool(bias),
                SHIFT=bool(layer.bias),
            )

            def backward(dy: tf.Tensor, d_total: tf.Tensor | None = None) -> Any:
                dy, dy_skip = _terms(dy)
                # Two rows at once would spill registers if the residual is in fp32.
                rows = 2 if residual.dtype == x.dtype else 1
                given = {"DY": dy, "DY_SKIP": dy_skip, "D_SUM": d_total}
                dx, d_residual, sums = launch(
                    "norm.backward",
                    [Rows("DY", 8)],
                    given | {"NORMAL": normal, "SCALE": scale, **shared},
                    {
                        "DX": like("DY", x.dtype),
                        "D_RESIDUAL": like("DY", residual.dtype),
                        "D_VECTORS": Result(tf.float32, [Rows("DY", 8), 3 * width], optional=True),
                    },
                    Block({"BM": rows, "ROWS": 8}, max(1, lanes // (256 * rows)), stages=1),
                    **constants,
                )
                vectors.note("norm", sums, own)
                return dx, d_residual, None

            return [y, total][: 1 + with_sum], backward

        return block(x, added.residual, pool.value)

    def _activation(self, biased: tf.Tensor, name: str, gated: bool = False) -> tf.Tensor:
        vectors, wide = self._vectors, biased.shape[1]
        x, bias = vectors.unbiased(biased)
        width, shared = wide // (1 + gated), {}
        if bias:
            pool = self.parameters.holding(bias[0])
            shared = {"VECTORS": pool.value, "SITE": vectors.site(0, bias)}
        constants = {"N": width, "KIND": name, "GATED": gated}

        @custom_gradient
        def block(x: tf.Tensor) -> Any:
            def backward(dy: tf.Tensor) -> tf.Tensor:
                columns = math.gcd(width, 64 if gated else 128)
                dx, sums = launch(
                    "activation.backward",
                    [width // columns, Rows("X", 32)],
                    {"DY": dy, "X": x, **shared},
                    {
                        "DX": Result(x.dtype, [Rows("X"), wide]),
                        "D_BIAS": Result(tf.float32, [Rows("X", 32), wide], optional=True),
                    },
                    Block({"BM": 16, "BN": columns, "ROWS": 32}, warps=2, stages=1),
                    **constants,
                )
                vectors.note("activation", sums, [bias])
                return dx

            columns = math.gcd(width, 1024)
            rows = min(32, 4096 // columns)
            (y,) = launch(
                "activation.forward",
                [width // columns, Rows("X", rows)],
                {"X": x, **shared},
                {"Y": Result(x.dtype, [Rows("X"), width])},
                Block({"BM": rows, "BN": columns}),
                **constants,
            )
            return y, backward

        return block(x)

    def _site(self, mask: ops.Mask | None) -> Site | None:
        return self.masks.site(mask) if mask and isinstance(self.masks, ProgramDropout) else None


def _computed(x: tf.Tensor) -> tf.Tensor:
    """A sum as the norm that read it has written it."""
    return getattr(x.op, "computed", x)


def _kept(table: tf.Tensor) -> tf.Tensor:
    """XLA computes this once, however many sites ask."""
    return tf.cast(table[:MASKS] > 0, tf.int8)


def _terms(gradient: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The two gradients that TensorFlow has added up for a tensor that is read twice."""
    op = gradient.op
    return tuple(op.inputs) if op.type == "AddN" and len(op.inputs) == 2 else (gradient, None)
