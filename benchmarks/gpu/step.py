"""The trainer's own graph for a GPU, built on a machine without one."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainer import console, demo, settings
from trainer.distributed.rendezvous import join
from trainer.machine.device import PRECISIONS, Device
from trainer.machine.quiet import tf
from trainer.nn.batch import MicroBatch
from trainer.training.batching import Batching
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job, prepare
from trainer.training.settings import TrainSettings

BASE, TINY = "google-bert/bert-base-chinese", "google/bert_uncased_L-2_H-128_A-2"
DATA = Path(os.environ.get("TRAINER_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")


def cail_or_demo() -> dict[str, str]:
    """The data flags for CAIL 2019 divorce; where it is absent, for the demo's sample."""
    folder = DATA / "cail2019" / "divorce"
    if folder.exists():
        return {name: str(folder / f"{name}.json") for name in ("train", "dev")}
    console.warn(f"{folder} is missing (set TRAINER_TEST_DATA), so the demo's rows stand in")
    return dict(demo.FILES)


def with_horovod() -> None:
    """Make this process a Horovod job of one rank, so that graphs have their real collectives."""
    os.environ.update(HOROVOD_SIZE="1", HOROVOD_CONTROLLER="gloo", HOROVOD_CPU_OPERATIONS="gloo")


def job_for_gpu(**flags: Any) -> Job:
    """`flags` are those of `trainer train`, with underscores."""
    chosen = settings.build(TrainSettings, {"xla": True} | flags)
    with console.redirected(lambda line: None):
        return prepare(chosen, join(), Device("gpu", "none", 1, native=PRECISIONS))


@dataclass
class Step:
    job: Job
    graph: TrainingGraph
    batching: Batching

    @classmethod
    def of(cls, job: Job) -> Step:
        return cls(job, TrainingGraph(job), Batching(job))

    def micro_batches(self, step: int) -> list[MicroBatch]:
        """With ids as the graph numbers them."""
        examples = self.batching.examples(step)
        ids = self.job.words.renumber[examples.tokens.ids]
        examples = replace(examples, tokens=replace(examples.tokens, ids=ids))
        return self.batching.micro_batches(examples, self.batching.shard(examples))

    def dispatched(self) -> list[tf.Operation]:
        """Every op that the host runs in a step of one micro-batch, constants included."""
        graph = self.graph
        fetches = [graph.optimiser.update, graph.summed_status, *graph.times]
        ops = needed_for([*fetches, graph.stage] if self.job.tuning.xla else fetches)
        skipped: set[tf.Operation] = set()  # the branch that adds earlier micro-batches
        for op in (op for op in graph.graph.get_operations() if op in ops and op.type != "Merge"):
            switched = any(x.op.type == "Switch" and x.value_index == 1 for x in op.inputs)
            if switched or skipped & {*op.control_inputs, *(x.op for x in op.inputs)}:
                skipped.add(op)
        return [op for op in ops - skipped if op.type != "Placeholder"]


def needed_for(fetches: Iterable[Any]) -> set[tf.Operation]:
    found, waiting = set(), [getattr(each, "op", each) for each in fetches]
    while waiting:
        if (op := waiting.pop()) not in found:
            found.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return found
