"""Compiles every program of a run before its first step."""

from __future__ import annotations

import numpy as np

from trainer import console
from trainer.distributed.session import Session
from trainer.machine.quiet import tf
from trainer.training import feeds
from trainer.training.batching import Batching
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job, evaluated


def compile_all(job: Job, graph: TrainingGraph, batching: Batching, session: Session) -> None:
    """Runs no collective and changes no weight, so each rank may take the time that it needs."""
    assert batching.shapes is not None
    shapes, example = batching.shapes.shapes, batching.shortest_row()
    console.say(f"Compiling the step for {console.count(len(shapes), 'input shape')}...")
    with graph.graph.as_default():
        passes = tf.group(list(graph.gradients.values()))
    word_rows = batching.word_rows(example)
    with session.compiling():
        for shape in reversed(shapes):  # The largest first, as it may not fit in memory.
            batch = example.micro_batch(np.arange(1), shape)
            feed = feeds.send(graph, session, batch, word_rows, step=0)
            feed |= graph.cache.feed_nothing(1) if graph.cache else {}
            session.run("XLA", passes, feed | {graph.loss_weight: 0.0}, shape.tokens)
        _compile_update(graph, session, word_rows)
    graph.forward.compile(session, evaluated(job.task, job.corpus), job.task.tokens)


def _compile_update(graph: TrainingGraph, session: Session, word_rows: np.ndarray) -> None:
    fetches, feed = graph.optimiser.rehearsal()
    feed |= {
        gradient: np.zeros([size or len(word_rows) for size in gradient.shape], np.float32)
        for gradient in graph.reduced.values()
    }
    session.run("XLA", fetches, feed | {graph.used_words.rows: word_rows})
