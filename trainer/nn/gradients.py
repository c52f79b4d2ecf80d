"""Hand-written gradients that belong to their graph.

`tf.custom_gradient` adds each use to a global registry, which keeps the graph alive for good.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trainer.machine.quiet import tf

_GRADIENT = "TrainerGradient"
KEPT = "kept_for_backward"  # a collection of the graph


def custom_gradient(function: Callable[..., Any]) -> Callable[..., tf.Tensor]:
    """Decorates a function of tensors that returns one result and its backward function."""

    def call(*arguments: tf.Tensor) -> tf.Tensor:
        result, backward = function(*arguments)
        with result.graph.gradient_override_map({"IdentityN": _GRADIENT}):
            marked = tf.identity_n([result, *arguments])[0]
        marked.op.backward = backward
        return marked

    return call


def keep(*tensors: tf.Tensor) -> None:
    """Tell a compiled backward pass to read these from memory, and not to recompute them."""
    for tensor in tensors:
        tensor.graph.add_to_collection(KEPT, tensor)


@tf.RegisterGradient(_GRADIENT)
def _gradient(op: tf.Operation, dy: tf.Tensor, *unused: tf.Tensor) -> list[tf.Tensor | None]:
    return [None, *tf.nest.flatten(op.backward(tf.convert_to_tensor(dy)))]
