"""Runs the Triton kernels in Triton's interpreter, wired into programs as they are on a GPU.

Only two things differ: a program runs op by op, and a launch calls Python and not PTX. Results
start as NaN, so whatever a kernel leaves unwritten shows. The interpreter has no bf16.
"""

import collections
import threading

import numpy as np
import torch

from trainer.kernels.gpu import ptx
from trainer.machine.quiet import tf
from trainer.nn import launch, tuning
from trainer.nn.compiled.program import Program

_ONE_AT_A_TIME = threading.Lock()  # The interpreter keeps the grid in a global.


def use(monkeypatch):
    """Returns a count of the launches by kernel."""
    monkeypatch.setattr(ptx, "compiled", lambda kernels, _: dict.fromkeys(kernels))
    monkeypatch.setattr(Program, "MARKS", ())
    monkeypatch.setattr(tuning, "KERNEL_PRECISIONS", (*tuning.KERNEL_PRECISIONS, "fp32"))
    launches = collections.Counter()

    def call(kernel, _, grid, operands, results):
        function = kernel.function()

        def run(*given):
            launches[kernel.name] += 1
            made = [_unwritten(spec) for spec in results]
            arrays = map(torch.from_numpy, [*map(np.array, given), *made])
            pointers = dict(zip(dict(kernel.pointers), arrays, strict=True))
            named = dict.fromkeys(function.arg_names) | pointers | dict(kernel.constants)
            with _ONE_AT_A_TIME, np.errstate(all="ignore"):
                function[tuple(grid)](**named)
            return made

        found = tf.nest.flatten(tf.numpy_function(run, operands, [spec.dtype for spec in results]))
        return [tf.ensure_shape(x, spec.shape) for x, spec in zip(found, results, strict=True)]

    monkeypatch.setattr(launch, "call", call)
    return launches


def _unwritten(spec):
    return np.full(spec.shape, np.nan if spec.dtype.is_floating else -9, spec.dtype.as_numpy_dtype)
