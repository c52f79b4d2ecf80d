"""`make gpu-check`: compiles the trainer's own programs for real cards, and holds them to budgets.

`python -m benchmarks.gpu.check CUDA [PART...]`, where the folder CUDA has `ptxas` and `libdevice`.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.gpu import comparisons
from benchmarks.gpu import step as steps
from benchmarks.gpu.cards import CARDS
from benchmarks.gpu.cross_compile import Compiler, processor_seconds
from benchmarks.gpu.step import Step
from trainer import console
from trainer.kernels.gpu import ptx
from trainer.nn import kernel_check
from trainer.report.table import table
from trainer.training.batching import Batching
from trainer.training.compiling import planned_calls

BUDGETS = {
    "shapes": 8,
    "filler": 0.15,
    "calls on one GPU": 1,
    "calls on several": 5,
    "ops": 250,
    "kernels at 32 rows": 450,
    "kernels at 256 rows": 550,
    "kernels without Triton": 1000,
    "seconds": 120,
    "bytes spilled": 0,
    "share of shared memory": 1.0,
}
_LAUNCHES = {"Slice", "DeepCopy"}  # of the ops that the host runs before a step's program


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


def check_shapes(compiler: Compiler) -> Iterator[Figure]:
    """Cuts every step of each run as the trainer does, and counts the shapes that it meets."""
    runs = {f"CAIL divorce, {n} rows": _base(batch_size=n) for n in (4, 32, 256)}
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
        job = steps.job_for_gpu("H100", 1, **flags | {"epochs": 3})
        planned, shapes, real, padded = Batching(job).shapes, set(), 0, 0
        assert planned is not None
        for number in range(1, job.steps + 1):
            tokens = job.corpus.train.take(job.plan.rows(number))
            cut = [shape for _, shape in planned.cut(tokens)]
            shapes |= set(cut)
            real, padded = real + len(tokens.ids), padded + sum(shape.tokens for shape in cut)
        count = len(shapes | set(planned.whole)) + 1  # Evaluation has one.
        lines.append([name, f"{job.steps:,}", count, f"{padded / real - 1:.1%}"])
        yield Figure("shapes", count, name)
        yield Figure("filler", padded / real - 1, name)
    _show(["Run of 3 epochs", "steps", "shapes, evaluation included", "filler"], lines)


def check_run(compiler: Compiler) -> Iterator[Figure]:
    """All that a run does to compile, from building its graph on, with nothing in a cache."""
    job, began = steps.job_for_gpu(**_base()), processor_seconds()
    step, length = Step.of(job), job.task.card.max_length
    calls = [call for _, call in planned_calls(step.graph, step.batching)]
    batch = step.evaluation()
    calls.append(step.graph.forward.call(batch.tokens, batch.shape))
    needs = kernel_check.Needs.of(step.graph.graph, calls[0].plan)
    calls += [
        kernel_check.Comparison(job.config, job.tuning, needs, x).call() for x in (length, None)
    ]
    for op in steps.programs(calls):
        compiler.compile(op.program, CARDS["H100"])
    seconds = processor_seconds() - began
    console.say(
        f"BERT-base, 32 rows, bf16: a whole run compiles {len(calls)} programs, the two checks of "
        f"the kernels included. For an H100 that takes one core {seconds:.0f} s.\n"
    )
    yield Figure("seconds", seconds, "a whole run")


def check_steps(compiler: Compiler) -> Iterator[Figure]:
    """One step of BERT-base, in its commonest shape."""
    cases = [("H100", 1, 32, "bf16"), ("H100", 1, 256, "bf16"), ("H100", 8, 32, "bf16")]
    cases += [("A100", 1, 32, "bf16"), ("L4", 1, 32, "fp16")]
    cases += [("A100", 1, 32, "fp32"), ("T4", 1, 32, "fp16")]
    lines = []
    for card, gpus, rows, precision, rank in [*((*x, None) for x in cases), (*cases[2], 16)]:
        flags = _base(batch_size=rows * gpus, precision=precision, gradient_rank=rank)
        calls = Step.of(steps.job_for_gpu(card, gpus, **flags)).usual()
        programs = steps.programs(calls)
        found = [compiler.compile(op.program, CARDS[card]) for op in programs]
        ops = [op for op in steps.needed_for(programs) if op.type != "Placeholder"]
        kernels = sum(each.kernels for each in found) + sum(op.type in _LAUNCHES for op in ops)
        name, has_triton = f"{gpus} {card}, {rows} rows, {precision}", bool(calls[0].plan.kernels)
        name += f", --gradient-rank {rank}" if rank else ""
        memory = f"{found[0].bytes / 1e9:.2f}" if len(found) == 1 else ""
        lines.append([name, ["no", "yes"][has_triton], len(programs), len(ops), kernels, memory])
        yield Figure("calls on one GPU" if gpus == 1 else "calls on several", len(programs), name)
        yield Figure("ops", len(ops), name)
        if gpus == 1:
            budget = f"kernels at {rows} rows" if has_triton else "kernels without Triton"
            yield Figure(budget, kernels, name)
    _show(["Step", "Triton", "calls", "host ops", "kernels", "GB"], lines)


def check_kernels(compiler: Compiler) -> Iterator[Figure]:
    """Each kernel that the models of `comparisons.py` use, in training and in prediction."""
    lines = []
    for name in ("A100", "L4", "H100"):
        card, found = CARDS[name], []
        plans = (x.call().plan for x in comparisons.every((True, False), card.version).values())
        kernels = (kernel for plan in plans for kernel in plan.kernels.values())
        for kernel, compiled in ptx.compiled(kernels, card.version).items():
            found.append((*compiler.assemble(compiled), compiled.shared_bytes))
            of = f"{name}, {kernel.name} with {dict(kernel.constants)}"
            yield Figure("bytes spilled", found[-1][1], of)
            yield Figure("share of shared memory", compiled.shared_bytes / card.shared_bytes, of)
        lines.append([name, len(found), *map(max, zip(*found, strict=True))])
    _show(["Card", "kernels", "most registers", "most bytes spilled", "most bytes shared"], lines)


def _base(**flags: Any) -> dict[str, Any]:
    return steps.cail_or_demo() | {"model": steps.BASE} | flags


def _show(heading: list[str], lines: Sequence[Sequence[object]]) -> None:
    console.say(table([heading, *(list(map(str, line)) for line in lines)]) + "\n")


PARTS = {"run": check_run, "steps": check_steps, "kernels": check_kernels, "shapes": check_shapes}


def main(cuda: str, *parts: str) -> None:
    compiler = Compiler(Path(cuda).absolute())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRAINER_CACHE"] = folder
        figures = [figure for part in parts or PARTS for figure in PARTS[part](compiler)]
    if problems := over_budget(figures):
        sys.exit("\n  ".join(["Over budget:", *problems]))
    console.say(f"All {len(figures)} figures are within their budgets.")


if __name__ == "__main__":
    main(*sys.argv[1:])
