"""`make gpu-check`: compiles the trainer's own programs for real cards, and holds them to budgets.

`python -m benchmarks.gpu.check PYTHON`, where PYTHON is the environment of `requirements.txt`.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu import step as steps
from benchmarks.gpu.cards import CARDS, Card
from benchmarks.gpu.kernels import Kernel
from benchmarks.gpu.lowering import Lowering
from benchmarks.gpu.step import Step
from trainer import console
from trainer.machine.device import PRECISIONS
from trainer.nn.batch import MicroBatch
from trainer.nn.compiled.shapes import InferenceShape
from trainer.report.table import table
from trainer.serving import forward
from trainer.training.batching import Batching
from trainer.training.job import Job

BUDGETS = {"ops": 250, "kernels": 1000, "shapes": 8, "filler": 0.15, "programs": 80, "seconds": 90}
_NO_KERNEL = {"Const", "VarHandleOp", "Switch", "Merge", "NoOp", "Stage", "Unstage", "Timestamp"}
_BY_DTYPE = {"f32": "fp32", "bf16": "bf16", "f16": "fp16"}
Schedule = list[dict[str, Any]]


class Figure(NamedTuple):
    budget: str
    value: float
    of: str


def over_budget(figures: Iterable[Figure]) -> list[str]:
    return [
        f"{figure.of}: {figure.budget} is {round(figure.value, 3)}, over {BUDGETS[figure.budget]}"
        for figure in figures
        if figure.value > BUDGETS[figure.budget]
    ]


def check_shapes(data: Mapping[str, str]) -> Iterator[Figure]:
    """Cuts every step of each run as the trainer does, and counts the shapes that it meets."""
    runs = {
        f"CAIL divorce, {n} rows": {**data, "model": steps.BASE, "batch_size": n}
        for n in (4, 32, 256)
    }
    others = {
        "GoEmotions, 32 rows": (("goemotions/train.tsv", "goemotions/dev.tsv"), "multilabel"),
        "WNUT-17, 32 rows": (("wnut17/wnut17train.conll", "wnut17/emerging.dev.conll"), "tag"),
    }
    for name, (files, task) in others.items():
        train, dev = (steps.DATA / file for file in files)
        if train.exists() and dev.exists():
            runs[name] = {"train": str(train), "dev": str(dev), "task": task, "model": steps.TINY}
        else:
            console.warn(f"{name} is skipped: its files are not in {steps.DATA}")
    lines = []
    for name, flags in runs.items():
        job = steps.job_for_gpu(**flags)
        batching, shapes, real, padded = Batching(job), set(), 0, 0
        assert batching.shapes is not None
        for number in range(1, job.steps + 1):
            tokens = job.corpus.train.take(job.plan.rows(number))
            cut = [shape for _, shape in batching.shapes.cut(tokens)]
            shapes |= set(cut)
            real, padded = real + len(tokens.ids), padded + sum(shape.tokens for shape in cut)
        count = len(shapes | set(batching.shapes.shapes) | {_evaluation(job).shape})
        lines.append([name, f"{job.steps:,}", str(count), f"{padded / real - 1:.1%}"])
        yield Figure("shapes", count, name)
        yield Figure("filler", padded / real - 1, name)
    _show(["Run of 3 epochs", "steps", "shapes, evaluation included", "filler"], lines)


def check_programs(data: Mapping[str, str], python: str, folder: Path) -> Iterator[Figure]:
    lowered: dict[str, tuple[Step, Lowering, Schedule]] = {}
    for precision in PRECISIONS:
        step = Step.of(steps.job_for_gpu(**data, model=steps.BASE, precision=precision))
        lowering = Lowering(step)
        lowered[precision] = step, lowering, lowering.passes(_usual(step)) + lowering.update()
        ops = len(step.dispatched())
        yield Figure("ops", ops, precision)
    console.say(
        f"BERT-base, 32 rows: the host dispatches {ops} ops in a step, Horovod's included.\n"
    )

    lines = []
    for name, card in CARDS.items():
        compiler = _Compiler(python, name, folder)
        if name == "H100":
            yield from _check_whole_run(*lowered["bf16"][:2], compiler)
        compiler.compile(x.texts[c["program"]] for _, x, calls in lowered.values() for c in calls)
        for precision, (step, lowering, calls) in lowered.items():
            found = [compiler.found[lowering.texts[call["program"]]] for call in calls]
            kernels = [Kernel(*kernel) for each in found for kernel in each["kernels"]]
            count, seconds = len(kernels) + _other_kernels(step), _roofline(kernels, card)
            memory = _peak_memory(step, calls, [each["temporary"] for each in found])
            moved = sum(kernel.bytes for kernel in kernels)
            cells = (count, f"{moved / 1e9:.1f}", f"{memory / 1e9:.2f}", f"{seconds * 1e3:.1f}")
            lines.append([name, precision, *map(str, cells)])
            yield Figure("kernels", count, f"{name}, {precision}")
    _show(["Card", "precision", "kernels", "GB moved", "peak GB", "projected ms"], lines)
    console.say("The times are a roofline projection from these figures, not a measurement.")


def _check_whole_run(step: Step, lowering: Lowering, compiler: _Compiler) -> Iterator[Figure]:
    assert step.batching.shapes is not None
    example = step.batching.shortest_row().micro_batch(np.arange(1))
    for shape in step.batching.shapes.shapes:
        lowering.passes(replace(example, shape=shape))
    lowering.prediction(_evaluation(step.job))
    compiler.compile(lowering.texts.values())
    seconds = lowering.seconds + sum(compiler.found[x]["seconds"] for x in lowering.texts.values())
    console.say(
        f"A whole run in bf16 compiles {len(lowering.texts)} programs, which takes one core "
        f"{seconds:.0f} s for an H100.\n"
    )
    yield Figure("programs", len(lowering.texts), "a whole run")
    yield Figure("seconds", seconds, "a whole run")


class _Compiler:
    """Compiles each text once for one card."""

    def __init__(self, python: str, card: str, folder: Path) -> None:
        self._command = [python, "-m", "benchmarks.gpu.cross_compile", card]
        self._folder = folder
        self.found: dict[str, dict[str, Any]] = {}

    def compile(self, texts: Iterable[str]) -> None:
        new = [text for text in dict.fromkeys(texts) if text not in self.found]
        paths = [self._folder / f"{number}.mlir" for number in range(len(new))]
        for path, text in zip(paths, new, strict=True):
            path.write_text(text)
        done = subprocess.run([*self._command, *paths], capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"XLA could not compile for {self._command[-1]}:\n{done.stderr[-3000:]}")
        self.found |= zip(new, json.loads(done.stdout).values(), strict=True)


def _usual(step: Step) -> MicroBatch:
    """A micro-batch of the shape that the most steps have."""
    batches = [
        batch
        for number in range(1, 1 + min(step.job.steps, 100))
        for batch in step.micro_batches(number)
    ]
    ((shape, _),) = Counter(batch.shape for batch in batches).most_common(1)
    return next(batch for batch in batches if batch.shape == shape)


def _evaluation(job: Job) -> MicroBatch:
    splits = [split for name, split in job.corpus.splits.items() if name != "train"]
    batch = forward.plan(
        InferenceShape(job.tuning.token_cap, None), job.ranks, splits, job.task.tokens
    )
    assert batch is not None
    return batch


def _other_kernels(step: Step) -> int:
    """Of the ops between the programs. A segment sum clears its output first, so it takes two."""
    others = [op for op in step.dispatched() if not op.type.endswith("PartitionedCall")]
    # TensorFlow computes int32 results, such as sizes and seeds, on the host.
    kinds = (op.type for op in others if any(x.dtype != "int32" for x in op.outputs))
    return sum(1 + (kind == "UnsortedSegmentSum") for kind in kinds if kind not in _NO_KERNEL)


def _roofline(kernels: Iterable[Kernel], card: Card) -> float:
    """Each kernel at the card's peak arithmetic or its peak bandwidth, whichever is slower."""
    return sum(
        max(k.bytes / card.bandwidth, k.flops and k.flops / card.flops[_BY_DTYPE[k.dtype]])
        for k in kernels
    )


def _peak_memory(step: Step, calls: Schedule, temporaries: list[int]) -> int:
    """Weights and moments, plus live results and temporaries at the worst call."""
    graph = step.graph
    held = [*graph.parameters, *graph.optimiser.trained, *graph.optimiser.trained]
    last_use = {name: at for at, call in enumerate(calls) for name in call["arguments"]}
    alive: dict[str, int] = {}
    peak = 0
    for at, (call, temporary) in enumerate(zip(calls, temporaries, strict=True)):
        results = zip(call["results"], call["bytes"], strict=True)
        alive |= {name: size for name, size in results if name not in call["arguments"]}
        peak = max(peak, sum(alive.values()) + temporary)
        # What no later call names is a gradient, which waits for the update.
        alive = {name: size for name, size in alive.items() if last_use.get(name) != at}
    return peak + 4 * sum(parameter.value.shape.num_elements() for parameter in held)


def _show(heading: list[str], lines: list[list[str]]) -> None:
    console.say(table([heading, *lines]) + "\n")


def main(python: str) -> None:
    steps.with_horovod()
    data = steps.cail_or_demo()
    with tempfile.TemporaryDirectory() as folder:
        figures = [*check_shapes(data), *check_programs(data, python, Path(folder))]
    if problems := over_budget(figures):
        sys.exit("\n  ".join(["Over budget:", *problems]))
    console.say(f"All {len(figures)} figures are within their budgets.")


if __name__ == "__main__":
    main(sys.argv[1])
