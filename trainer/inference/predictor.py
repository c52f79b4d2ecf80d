"""Runs a model for `predict`, `evaluate`, `embed`, `trainer.load` and the check of an export."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from trainer import console
from trainer.data.corpus import Split
from trainer.data.rows import Row
from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.inference import onnx, saved, scoring
from trainer.inference.forward import Forward, chunk_size, row_chunks
from trainer.inference.vectors import RECIPE, width
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.machine.settings import MachineSettings
from trainer.models import weights
from trainer.nn import tuning
from trainer.nn.compiled import choice as xla
from trainer.nn.encoder import Encoder
from trainer.nn.parameters import Parameters
from trainer.nn.pooling import POOLINGS
from trainer.slices import slices
from trainer.tasks import drift
from trainer.tasks.base import Student, Task, create
from trainer.tasks.row_blocks import packed
from trainer.text.tokenizer import Tokenizer
from trainer.text.tokens import Tokens

HEAD = "head"  # the output of the model's own task; the others are RECIPE and `POOLINGS`
LABELLED = "labelled"  # the same for rows with labels, with what their loss needs
LOGITS = "logits"  # a classifier's, as a teacher gives them


class Predictor:
    """A model in a session. Every rank makes the same calls; one rank's threads may share it.

    Its `outputs` are all built at the start, on one set of weights, so no call changes the graph.
    Rank 0 reads the weights, unless it is given a `snapshot`, and sends them to the others.
    A command gives the number of `rows` to come, which decides whether compiling will repay.
    """

    def __init__(
        self,
        model: saved.Saved,
        outputs: Sequence[str],
        ranks: Ranks,
        device: Device,
        machine: MachineSettings | None = None,
        batch_size: int | None = None,
        task_options: Any = None,
        snapshot: saved.Snapshot | None = None,
        rows: int | None = None,
    ) -> None:
        self.model, self.outputs, self._ranks = model, tuple(outputs), ranks
        read = ranks.on_first(lambda: snapshot or saved.read_snapshot(model))
        chosen = ranks.gather(read.tuned if read else {})[0]
        self._task = None
        if model.card and {HEAD, LABELLED, LOGITS} & set(outputs):
            card = dataclasses.replace(model.card, tuned=chosen)
            self._task = create(card, model.pretrained.vocabulary, task_options)
        heads = {name: self._head(name) for name in outputs}
        machine, config = machine or MachineSettings(), model.pretrained.config
        if machine.precision == "int8":
            ranks.together(lambda: onnx.require("--precision int8"))
            from trainer.inference import int8

            console.say("Forward pass: ONNX Runtime (--precision int8)")
            tuned = tuning.for_inference(machine, device, config, batch_size)
            self._session, self._forward = int8.start(
                model, heads, read, tuned, ranks, device, self._drift_measure()
            )
            return
        compiling = xla.for_inference(machine, device, config, (rows or 0) / ranks.size)
        if rows is not None:
            console.say(f"Forward pass: {compiling}")
        tuned = tuning.for_inference(
            machine, device, config, batch_size, compiling.on, constant_weights=True
        )
        self._session, self._forward = _start(model, heads, read, tuned, ranks, device)

    def compile_seconds(self) -> float:
        return self._session.compile_seconds

    @property
    def task(self) -> Task:
        """With the values that were tuned for these weights. `outputs` must need the head."""
        assert self._task is not None
        return self._task

    def predict(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """On rank 0, the record that `trainer predict` writes for each row. The others get []."""
        records: list[dict[str, Any]] = []
        tokenizer, size = self.model.tokenizer(), chunk_size(self._ranks)
        for some in slices(len(rows), size):
            chunk = tokenizer.as_read(rows[some])
            parts = list(self._run_rows(HEAD, tokenizer, chunk))
            if self._ranks.rank == 0:
                records += self.task.predictions(np.concatenate(parts), chunk)
        return records

    def embed(self, rows: Sequence[Row], pooling: str, tokenizer: Tokenizer) -> np.ndarray:
        """[rows, width] float32."""
        nothing = np.empty((0, width(self.model, pooling)), np.float32)
        return np.concatenate([nothing, *self._run_rows(pooling, tokenizer, rows)])

    def logits(self, rows: Sequence[Row], tokenizer: Tokenizer) -> np.ndarray:
        """[rows, labels] on every rank."""
        return np.concatenate(list(self._run_rows(LOGITS, tokenizer, rows)))

    def run_split(self, split: Split, advance: Callable[[int], None]) -> np.ndarray:
        """The head's outputs for labelled rows. `advance` hears how many rows are done."""
        return self._forward[LABELLED].run_split(self._session, split, self.task, advance)

    def run_local(self, output: str, tokens: Tokens) -> np.ndarray:
        """One of the `outputs` for rows that are tokenised already, by this rank alone."""
        return self._forward[output].run_local(self._session, tokens)

    def close(self) -> None:
        """Free the device's memory now, and not only when the predictor is dropped."""
        self._session.close()

    def _head(self, output: str) -> Callable[[Encoder], tf.Tensor]:
        if output == RECIPE and (recipe := self.model.recipe):
            return recipe.vectors
        if output == LOGITS and isinstance(self.task, Student):
            return self.task.label_logits
        if output == LABELLED:
            return self.task.scorer.infer
        return self.task.infer if output == HEAD else POOLINGS[output]

    def _drift_measure(self) -> drift.Measure:
        if (task := self._task) is None:
            return drift.of_vectors
        return lambda exact, found: task.exporter.signature.drift(packed(exact), packed(found))

    def _run_rows(
        self, output: str, tokenizer: Tokenizer, rows: Sequence[Row]
    ) -> Iterator[np.ndarray]:
        """The outputs, in chunks. Each rank tokenises and computes its own shard."""

        def take(shard: np.ndarray) -> Tokens:
            return tokenizer.encode_rows([rows[number] for number in shard])

        for numbers in row_chunks(len(rows), self._ranks):
            outputs = self._forward[output].run_sharded(self._session, numbers, take)
            yield self._ranks.together(partial(scoring.finite, outputs))


def _start(
    model: saved.Saved,
    heads: Mapping[str, Callable[[Encoder], tf.Tensor]],
    snapshot: saved.Snapshot | None,
    tuned: tuning.Tuning,
    ranks: Ranks,
    device: Device,
) -> tuple[Session, dict[str, Forward]]:
    """Build a forward pass for each head, open a session, and load rank 0's `snapshot` into it."""
    config, location = model.pretrained.config, model.pretrained.location
    with tf.Graph().as_default() as graph:
        parameters = Parameters()
        build = partial(Forward, config, parameters, tuning=tuned, checked=set())
        forward = {name: build(head) for name, head in heads.items()}

    def values() -> list[np.ndarray]:
        assert snapshot is not None
        weights.check(snapshot.weights, parameters.shapes(), f"--model {location.name}")
        model.say_unused(parameters.shapes())
        return [parameter.join(snapshot.weights) for parameter in parameters]

    session = Session(graph, device, ranks)
    session.load([parameter.variable for parameter in parameters], ranks.on_first(values))
    return session, forward
