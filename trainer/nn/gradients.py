"""Hand-written gradients that belong to their graph.

`tf.custom_gradient` adds each use to a global registry, which keeps the graph alive for good.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trainer.machine.quiet import tf

_GRADIENT = "TrainerGradient"


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function of tensors that returns a result, or a list, and a backward function."""

    def call(*arguments: tf.Tensor) -> Any:
        result, backward = function(*arguments)
        results = tf.nest.flatten(result)
        with results[0].graph.gradient_override_map({"IdentityN": _GRADIENT}):
            marked = tf.identity_n([*results, *arguments])[: len(results)]
        marked[0].op.backward = backward, len(results)
        return tf.nest.pack_sequence_as(result, marked)

    return call


@tf.RegisterGradient(_GRADIENT)
def _gradient(op: tf.Operation, *given: tf.Tensor) -> list[tf.Tensor | None]:
    backward, count = op.backward
    return [None] * count + tf.nest.flatten(backward(*map(tf.convert_to_tensor, given[:count])))
