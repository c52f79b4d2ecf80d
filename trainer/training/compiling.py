"""Compiles a run's programs before they are needed.

That runs no collective and changes no weight, so each rank may take the time that it needs.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trainer import console
from trainer.distributed.session import Session
from trainer.nn import kernel_check
from trainer.nn.batch import Shape
from trainer.nn.compiled.plan import Call
from trainer.training.batching import Batching
from trainer.training.graph import TrainingGraph
from trainer.training.job import Learning, evaluated
from trainer.training.update import CompiledUpdate


def compile_all(job: Learning, graph: TrainingGraph, batching: Batching, session: Session) -> None:
    calls = list(planned_calls(graph, batching))
    plan, shapes = calls[0][1].plan, {shape for shape, _ in calls}
    kernels = ", with Triton kernels" if plan.kernels else ""
    console.say(f"Compiling the step for {console.count(len(shapes), 'input shape')}{kernels}...")
    kernel_check.require(session, graph.config, job.tuning, plan, job.task.card.max_length)
    for shape, call in calls:
        compile_call(graph, session, call, 1, shape.tokens)
    graph.forward.compile(session, evaluated(job.task, job.corpus), job.task.scorer.tokens)


def planned_calls(graph: TrainingGraph, batching: Batching) -> Iterator[tuple[Shape, Call]]:
    """One for each plan and shape that the run is expected to meet, the largest first."""
    shapes, update, example = batching.shapes, graph.update, batching.shortest_row()
    assert shapes is not None
    assert isinstance(update, CompiledUpdate)
    planned = [(shape, update.whole) for shape in shapes.whole]
    if shapes.accumulates:
        planned += [(x, plan) for x in shapes.parts for plan in (update.earlier, update.last)]
    for shape, plan in sorted(planned, key=lambda each: each[0], reverse=True):
        batch = example.micro_batch(np.arange(1), shape)
        feed = graph.feed(batch, np.arange(1), step=0)
        yield shape, plan.pack(feed | {graph.loss_weight: 0.0, update.is_first: True})


def compile_call(
    graph: TrainingGraph, session: Session, call: Call, rows: int, tokens: int
) -> None:
    """Unless that is done, run it once with no effect. Never call this within a window."""
    plan, packed, layout, loose = call
    if plan.is_bound(layout):
        return
    update = graph.update
    assert isinstance(update, CompiledUpdate)
    filling, (span,) = update.queue.feeds([packed])
    sums = [] if plan is update.whole else [each.initializer for each in update.sums]
    with session.compiling():
        opening = [update.queue.fill, update.window.open, sums]
        session.run("XLA", opening, filling | update.window.feed([], 1.0))
        bound = plan.bound(layout, alone=True)
        feed = bound.feed(loose | (graph.cache.feed_nothing(rows) if graph.cache else {}))
        session.run("XLA", bound.calls[-1], feed | span, tokens)
