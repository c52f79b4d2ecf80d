"""A Triton kernel of `trainer/kernels/gpu` as an op of the graph.

The op only stands in for the launch. Once a program has its shapes, the op becomes XLA's call of
the kernel's PTX.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainer.kernels.gpu.ptx import Kernel, Ptx
from trainer.machine.quiet import tf

TARGET = "__gpu$xla.gpu.ptx"


class Rows(NamedTuple):
    """A size that follows the shape: the rows of an operand, in blocks of `per`."""

    operand: str
    per: int = 1


Sizes = Sequence[int | Rows]


class Result(NamedTuple):
    dtype: tf.DType
    shape: Sizes
    optional: bool = False  # The kernel can leave it out, and does if nothing reads it.


class Block(NamedTuple):
    """How a kernel is cut up: its block sizes, and Triton's two options."""

    sizes: Mapping[str, int]
    warps: int = 4
    stages: int = 2


@dataclass(frozen=True)
class Launch:
    name: str
    grid: Sizes
    operands: Mapping[str, tf.DType]
    results: Mapping[str, Result]
    constants: Mapping[str, Any]
    block: Block

    def kernel(self, read: Collection[int]) -> Kernel:
        """If the results with these numbers are the ones that are read."""
        results = enumerate(self.results.items())
        written = {
            name: each.dtype for n, (name, each) in results if n in read or not each.optional
        }
        pointers = tuple((name, x.name) for name, x in {**self.operands, **written}.items())
        constants = tuple({**self.constants, **self.block.sizes}.items())
        return Kernel(self.name, pointers, constants, self.block.warps, self.block.stages)

    def emit(self, kernel: Kernel, ptx: Ptx, given: Sequence[tf.Tensor]) -> list[tf.Tensor | None]:
        """The results for operands whose shapes are known."""
        operands, written = dict(zip(self.operands, given, strict=True)), dict(kernel.pointers)

        def known(size: int | Rows) -> int:
            if isinstance(size, int):
                return size
            blocks, left = divmod(operands[size.operand].shape[0], size.per)
            assert not left, f"{self.name} takes {size.operand} in whole blocks of {size.per}"
            return blocks

        specs = {
            name: tf.TensorSpec(list(map(known, each.shape)), each.dtype)
            for name, each in self.results.items()
            if name in written
        }
        found = call(kernel, ptx, list(map(known, self.grid)), given, list(specs.values()))
        return list(map(dict(zip(specs, found, strict=True)).get, self.results))


def launch(
    name: str,
    grid: Sizes,
    operands: Mapping[str, tf.Tensor | None],
    results: Mapping[str, Result],
    block: Block,
    **constants: Any,
) -> list[tf.Tensor]:
    """Operands and results are in the order of the kernel's arguments."""
    given = {key: x for key, x in operands.items() if x is not None}
    dtypes = [result.dtype for result in results.values()]
    outputs = tf.raw_ops.PyFuncStateless(input=list(given.values()), token=name, Tout=dtypes)
    for output, result in zip(outputs, results.values(), strict=True):
        output.set_shape([size if isinstance(size, int) else None for size in result.shape])
    described = {key: x.dtype for key, x in given.items()}
    outputs[0].op.launch = Launch(name, grid, described, results, constants, block)
    return outputs


def launch_of(op: tf.Operation) -> Launch | None:
    return getattr(op, "launch", None)


def call(
    kernel: Kernel,
    ptx: Ptx,
    grid: Sequence[int],
    operands: Sequence[tf.Tensor],
    results: Sequence[tf.TensorSpec],
) -> Sequence[tf.Tensor]:
    from tensorflow.compiler.tf2xla.python import xla

    text = ptx.text.replace("\n", "\\n").replace('"', '\\"')
    x, y, z = (*grid, 1, 1)[:3]
    config = (
        f'{{name = "{ptx.entry}", kernel_type = "ptx", kernel_data = "{text}", '
        f"grid_x = {x}, grid_y = {y}, grid_z = {z}, block_x = {32 * kernel.warps}, "
        f"block_y = 1, block_z = 1, shared_mem_bytes = {ptx.shared_bytes}}}"
    )
    return xla.custom_call_v2(TARGET, operands, results, backend_config=config)


def power_of_two(size: int) -> int:
    """The least that holds `size`. A block's sides are such."""
    return 1 << (size - 1).bit_length()
