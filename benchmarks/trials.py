"""What is timed. Within a round the two sides alternate, so a busy spell hits both."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from benchmarks.sides import Bench
from benchmarks.table import HEADS
from benchmarks.workload import Workload
from trainer.machine import hardware

Trials = dict[str, Callable[[], dict[str, float]]]
_LONG, _ROWS_OF_LONG = 512, 4


def repeated(bench: Bench, base: Workload, tiny: Workload, steps: int, ranks: int) -> Trials:
    """The comparisons with the peer, and with our own plain graph, which every round repeats."""
    trials: Trials = {"matmul": bench.matmul, "matmul peer": partial(bench.matmul, "float32")}
    trials |= _sides(bench, "base", base, steps, plain=True)
    if _has_bf16(bench):
        trials["matmul peer, bf16"] = partial(bench.matmul, "bfloat16")
        trials |= _sides(bench, "bf16", base, steps, plain=True, precision="bf16")
    trials |= _sides(bench, "long", base.filled(_LONG, _ROWS_OF_LONG), steps)
    trials |= _sides(bench, "tiny", tiny, 50 * steps, plain=True)
    if ranks > 1:
        trials |= _sides(bench, "base ranks", base, steps, ranks=ranks)
        trials |= _sides(bench, "tiny ranks", tiny, 50 * steps, ranks=ranks)
    return trials


def architectures(bench: Bench, others: Mapping[str, Workload], steps: int) -> Trials:
    """Their rows are short, so they take more steps."""
    trials: Trials = {}
    for name, work in others.items():
        trials |= _sides(bench, name, work, 2 * steps)
    return trials


def _has_bf16(bench: Bench) -> bool:
    return bench.device == "gpu" or hardware.has_native_bf16()


def _sides(
    bench: Bench, name: str, work: Workload, steps: int, plain: bool = False, **how: Any
) -> Trials:
    trials: Trials = {f"{name} ours": partial(bench.ours, work, steps, **how)}
    if plain and bench.device == "cpu":
        trials[f"{name} plain"] = partial(bench.ours, work, steps, flags=["--kernels=plain"], **how)
    return trials | {f"{name} peer": partial(bench.peer, work, steps, **how)}


def options(bench: Bench, base: Workload, tiny: Workload, steps: int, ranks: int) -> Trials:
    """Other ways to run either side, timed once each."""
    trials: Trials = {
        "base ours, padded to 128": lambda: bench.ours(
            base.filled(base.max_length, base.batch_size), max(1, steps // 2)
        ),
        "base ours, --xla": partial(bench.ours, base, steps, flags=["--xla"]),
        "tiny ours, --xla": partial(bench.ours, tiny, 50 * steps, flags=["--xla"]),
    }
    for head in HEADS:
        trials[f"base ours, {head}"] = partial(bench.ours, base, steps, flags=[f"--head={head}"])
    for words in (["--help"], ["--wrong-flag"], ["submit", "--cpu-only", "--dry-run"]):
        trials[f"quick {words[0]}"] = partial(bench.quick, *words)
    if ranks > 1 and shutil.which("mpirun"):  # Otherwise Gloo is what the rounds have timed.
        for name, work, count in (("base", base, steps), ("tiny", tiny, 50 * steps)):
            gloo = partial(bench.ours, work, count, ranks, launcher=["--gloo"])
            trials[f"{name} ranks ours, Gloo"] = gloo
    trials["base peer, torch.compile"] = partial(bench.peer, base, steps, compiled=True)
    if _has_bf16(bench):
        in_bf16 = partial(bench.peer, base, steps, precision="bf16", compiled=True)
        trials["bf16 peer, torch.compile"] = in_bf16
    trials["tiny peer, torch.compile"] = partial(bench.peer, tiny, 50 * steps, compiled=True)
    return trials


def scaling(bench: Bench, base: Workload, tiny: Workload, steps: int, ranks: int) -> Trials:
    """Bytes and step time over Gloo, whose traffic the loopback interface counts.

    The model is cut to two layers, so that eight ranks fit in one machine's memory.
    """
    run = partial(bench.ours, base, steps, launcher=["--gloo"])
    counts = [n for n in (2, 4, 8) if bench.device == "cpu" or n <= ranks]
    trials: Trials = {f"{n} ranks": partial(run, n, flags=["--layers=2"]) for n in counts}
    if counts:
        halved = ["--layers=2", "--compress-gradients"]
        trials["2 ranks, --compress-gradients"] = partial(run, 2, flags=halved)
    return trials
