"""Marks the ops that XLA cannot take, which then run between the programs of a compiled step."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from trainer.machine.quiet import tf

_BLOCKS = "outside_programs"  # a collection of the graph
_LOOPS = ("While", "StatelessWhile")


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
    """In the order in which they run. Each op of the `loops` is a block of its own."""
    order = {op: number for number, op in enumerate(in_order(graph))}
    found = [*filter(None, graph.get_collection(_BLOCKS)), *([op] for op in loops(graph))]
    return sorted(found, key=lambda block: order[block[-1]])


def loops(graph: tf.Graph) -> set[tf.Operation]:
    """The loops that nobody marked, as in an installed task's head, and the ops on their lists.

    XLA refuses the gradients of most of them.
    """
    found = set()
    for op in graph.get_operations():
        lists = [x for x in op.outputs if x.dtype == tf.variant]
        if lists or op.type in _LOOPS:
            found |= {op, *(reader for x in lists for reader in x.consumers())}
    return found.difference(*graph.get_collection(_BLOCKS))


def in_order(graph: tf.Graph) -> list[tf.Operation]:
    """As they were made, but a loop follows the lists that its gradient has added to its inputs."""
    found: dict[tf.Operation, None] = {}

    def add(op: tf.Operation, with_inputs: bool) -> None:
        for x in op.inputs if with_inputs and op not in found else ():
            add(x.op, True)
        found[op] = None

    for op in graph.get_operations():
        add(op, op.type in _LOOPS)
    return list(found)


def with_rows_of(model: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`x`, from a block. It has as many rows as `model`, which a program cannot tell by itself."""
    return tf.ensure_shape(tf.reshape(x, [tf.shape(model)[0], *x.shape[1:]]), [None, *x.shape[1:]])
