"""Marks the ops that XLA cannot take, which then run between the programs of a compiled step."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from trainer.machine.quiet import tf

_BLOCKS = "outside_programs"  # a collection of the graph


@contextmanager
def outside() -> Iterator[None]:
    """For collectives, cuDNN, and work whose shapes change from step to step.

    Each such block ends one program and begins the next. It changes nothing in a plain graph.
    """
    graph = tf.compat.v1.get_default_graph()
    before = len(graph.get_operations())
    yield
    graph.add_to_collection(_BLOCKS, graph.get_operations()[before:])


def blocks(graph: tf.Graph) -> list[list[tf.Operation]]:
    return graph.get_collection(_BLOCKS)


def with_rows_of(model: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`x`, from a block. It has as many rows as `model`, which a program cannot tell by itself."""
    return tf.ensure_shape(tf.reshape(x, [tf.shape(model)[0], *x.shape[1:]]), [None, *x.shape[1:]])
