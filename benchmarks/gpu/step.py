"""The trainer's own graph for a GPU, built on a machine without one."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.gpu.cards import CARDS
from trainer import console, demo, settings
from trainer.distributed.ranks import Ranks
from trainer.distributed.rendezvous import join
from trainer.distributed.watchdog import Watchdog
from trainer.kernels import choice as kernels
from trainer.machine.device import Device
from trainer.machine.gpus import Gpu
from trainer.machine.quiet import muted, tf
from trainer.nn.batch import MicroBatch
from trainer.nn.compiled.plan import Call
from trainer.training import feeds
from trainer.training.batching import Batching
from trainer.training.graph import TrainingGraph
from trainer.training.job import Job, evaluated
from trainer.training.preparation import prepare
from trainer.training.settings import TrainSettings

# As the peers train.
RECIPE = {"task": "multilabel", "head": "cls", "max_length": 128, "epochs": 3}
BASE, TINY = "google-bert/bert-base-chinese", "google/bert_uncased_L-2_H-128_A-2"
DATA = Path(os.environ.get("TRAINER_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")


def cail_or_demo() -> dict[str, Any]:
    """The flags for CAIL 2019 divorce; where it is absent, for the demo's sample."""
    folder = DATA / "cail2019" / "divorce"
    if folder.exists():
        return RECIPE | {name: str(folder / f"{name}.json") for name in ("train", "dev")}
    console.warn(f"{folder} is missing (set TRAINER_TEST_DATA), so the demo's rows stand in")
    return RECIPE | demo.FILES


def job_for_gpu(card: str = "H100", gpus: int = 1, **flags: Any) -> Job:
    """Rank 0's. `flags` are those of `trainer train`, with underscores."""
    chosen = settings.build(TrainSettings, {"xla": True} | flags)
    device = Device("gpu", card, 1, native=Gpu(card, CARDS[card].capability).native)
    device = replace(device, capability=CARDS[card].version, usual_precision="auto")
    device = replace(device, fused=kernels.is_fused(chosen.machine, device))
    with console.redirected(lambda line: None):
        job = prepare(chosen, join(), device)
    return replace(job, ranks=_First(job.ranks.watchdog, gpus)) if gpus > 1 else job


class _First(Ranks):
    """The first of several ranks, for building graphs. Its collectives are Horovod's own ops."""

    def __init__(self, watchdog: Watchdog, size: int) -> None:
        super().__init__(watchdog)
        self.size = self.local_size = size

    def summed(self, tensor: Any, name: str) -> Any:
        return _horovod().MPI_LIB.horovod_allreduce(tensor, 1, 1.0, 1.0, name=name)

    def allreduce(self, tensors: Sequence[Any], name: str, compress: bool) -> Sequence[Any]:
        return [self.summed(tensor, name) for tensor in tensors]


def _horovod() -> Any:
    with muted():
        return importlib.import_module("horovod.tensorflow.mpi_ops")


@dataclass
class Step:
    job: Job
    graph: TrainingGraph
    batching: Batching

    @classmethod
    def of(cls, job: Job) -> Step:
        return cls(job, TrainingGraph(job), Batching(job))

    def calls(self, step: int) -> list[Call]:
        """One for each micro-batch."""
        micro_steps = feeds.batch(self.batching, self.graph, step).micro_steps
        return [micro.call for micro in micro_steps if micro.call]

    def usual(self) -> list[Call]:
        """Those of the commonest kind of step."""
        steps = [self.calls(number) for number in range(1, 1 + min(self.job.steps, 50))]
        kinds = [tuple(call.layout for call in calls) for calls in steps]
        return steps[kinds.index(max(kinds, key=kinds.count))]

    def evaluation(self) -> MicroBatch:
        job = self.job
        splits = evaluated(job.task, job.corpus)
        batch = self.graph.forward.usual_batch(job.ranks, splits, job.task.scorer.tokens)
        assert batch is not None
        return batch


def programs(calls: Iterable[Call]) -> list[tf.Operation]:
    """The ops that call their programs, in order."""
    return [op for call in calls for op in call.plan.bound(call.layout).calls]


def needed_for(fetches: Iterable[Any]) -> set[tf.Operation]:
    found, waiting = set(), [getattr(each, "op", each) for each in fetches]
    while waiting:
        if (op := waiting.pop()) not in found:
            found.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return found
