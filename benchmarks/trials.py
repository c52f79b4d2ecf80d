"""What is timed. Within a round the two sides alternate, so a busy spell hits both."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from functools import partial

from benchmarks.sides import Bench
from benchmarks.table import HEADS
from benchmarks.workload import Workload
from trainer.machine import hardware

Trials = dict[str, Callable[[], dict[str, float]]]


def repeated(bench: Bench, base: Workload, tiny: Workload, steps: int, ranks: int) -> Trials:
    """The comparisons with the peer, which every round repeats."""
    sample = base.sample(steps + 1)
    infer = partial(bench.inference, data=sample, batch_size=base.batch_size)
    trials: Trials = {
        "matmul": bench.matmul,
        "base ours": partial(bench.ours, base, steps),
        "base peer": partial(bench.peer, base, steps),
        "infer ours": partial(infer, "probes", str(bench.scratch / "run")),  # just trained
        "infer peer": partial(infer, "peer", base.model),
    }
    for head in HEADS:
        trials[f"base ours, {head}"] = partial(bench.ours, base, steps, flags=[f"--head={head}"])
    for side, run in (("ours", bench.ours), ("peer", bench.peer)):
        if bench.device == "gpu" or hardware.has_native_bf16():
            trials[f"bf16 {side}"] = partial(run, base, steps, precision="bf16")
    for name, work, count, many in (
        ("base ranks", base, steps, ranks),
        ("tiny", tiny, 50 * steps, 1),
        ("tiny ranks", tiny, 50 * steps, ranks),
    ):
        if many > 1 or name == "tiny":
            trials[f"{name} ours"] = partial(bench.ours, work, count, many)
            trials[f"{name} peer"] = partial(bench.peer, work, count, many)
    for words in (["--help"], ["--wrong-flag"], ["submit", "--cpu-only", "--dry-run"]):
        trials[f"quick {words[0]}"] = partial(bench.quick, *words)
    return trials


def options(bench: Bench, base: Workload, tiny: Workload, steps: int, ranks: int) -> Trials:
    """Other ways to run either side, timed once each."""
    trials: Trials = {
        "base ours, padded to 128": lambda: bench.ours(base.filled(), max(1, steps // 2)),
        "base ours, --xla": partial(bench.ours, base, steps, flags=["--xla"]),
        "tiny ours, --xla": partial(bench.ours, tiny, 50 * steps, flags=["--xla"]),
        "base peer, huge pages": partial(bench.peer, base, steps, huge=True),
    }
    if ranks > 1 and shutil.which("mpirun"):  # Otherwise Gloo is what the rounds have timed.
        for name, work, count in (("base", base, steps), ("tiny", tiny, 50 * steps)):
            gloo = partial(bench.ours, work, count, ranks, launcher=["--gloo"])
            trials[f"{name} ranks ours, Gloo"] = gloo
    trials["base peer, torch.compile"] = partial(bench.peer, base, steps, compiled=True)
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
