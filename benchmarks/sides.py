"""Start either side in a child process, and time its steps from outside with one clock."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from benchmarks.workload import SEED, Workload
from trainer.errors import TrainerError
from trainer.machine import hardware, huge_pages
from trainer.training import meter

WARM_UP_STEPS = 3  # Memory pools grow over the first steps, and new pages are slow.
HUGE_PAGES = {"GLIBC_TUNABLES": f"{huge_pages.TUNABLE}=1"} | os.environ


@dataclass(frozen=True)
class Bench:
    scratch: Path
    device: str
    peer_python: str = sys.executable

    def ours(
        self,
        work: Workload,
        steps: int,
        ranks: int = 1,
        precision: str = "fp32",
        flags: Sequence[str] = (),
        launcher: Sequence[str] = (),
    ) -> dict[str, float]:
        """The real command, on the whole file."""
        run = self.scratch / "run"
        (run / "metrics.jsonl").unlink(missing_ok=True)
        settings = {
            "train": work.path,
            "task": "multilabel",
            "head": "cls",
            "dev-fraction": 0,
            "model": work.model,
            "batch-size": work.batch_size,
            "max-length": work.max_length,
            "max-unknown": 1,  # BERT-Tiny knows little Chinese, which does not change its speed.
            "max-steps": WARM_UP_STEPS + steps,
            "log-every": 1,
            "seed": SEED,
            "device": self.device,
            "precision": precision,
            "output": run,
        }
        command = [sys.executable, "-m", "trainer", "--overwrite", *flags]
        command += [f"--{name}={value}" for name, value in settings.items()]
        if ranks > 1:
            horovodrun = str(Path(sys.executable).with_name("horovodrun"))
            command = [horovodrun, "-np", str(ranks), *launcher, *command]
        batches = work.our_batches(WARM_UP_STEPS + steps)
        timed = self._clocked(command, run / "metrics.jsonl", work, batches)
        summary = json.loads((run / "summary.json").read_text())
        timed["own_over_clock"] = summary["examples_per_second"] / timed["examples"]
        return timed | {"save_pause": summary["seconds"]["saving"]}

    def peer(
        self,
        work: Workload,
        steps: int,
        ranks: int = 1,
        precision: str = "fp32",
        compiled: bool = False,
    ) -> dict[str, float]:
        batches = work.grouped_batches(WARM_UP_STEPS, steps)
        (log := self.scratch / "peer-steps").unlink(missing_ok=True)
        order = {
            "model": work.model,
            "data": str(work.path),
            "length": work.max_length,
            "batches": [rows.tolist() for rows in batches],
            "device": self.device,
            "precision": precision,
            "threads": max(1, hardware.usable_cores() // ranks),
            "compile": compiled,
            "log": str(log),
        }
        (path := self.scratch / "order.json").write_text(json.dumps(order))
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        torchrun += ["--master-addr=127.0.0.1", "--master-port=29517"]
        command = [self.peer_python, *torchrun * (ranks > 1), "-m", "benchmarks.peer", str(path)]
        return self._clocked(command, log, work, batches)

    def quick(self, *arguments: str) -> dict[str, float]:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "trainer", *arguments], capture_output=True)
        return {"seconds": time.perf_counter() - began}

    def matmul(self, *peer_dtype: str) -> dict[str, float]:
        python = self.peer_python if peer_dtype else sys.executable
        command = [python, "-m", "benchmarks.matmul", self.device, *peer_dtype]
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=HUGE_PAGES)
        _check(command, done.returncode, done.stderr)
        return {"rate": float(done.stdout)}

    def _clocked(
        self, command: list[str], log: Path, work: Workload, batches: list[np.ndarray]
    ) -> dict[str, float]:
        """Note when the log gains the lines of certain steps."""
        began, marks, sent, peaks = time.perf_counter(), [], [], []
        errors = self.scratch / "errors.txt"
        with errors.open("w") as sink:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, env=HUGE_PAGES
            )
        for lines in (1, meter.WARM_UP_STEPS, WARM_UP_STEPS, len(batches) - 1, len(batches)):
            while _lines(log) < lines and not _has_ended(child.pid):
                time.sleep(0.02)
            marks.append(time.perf_counter())
            sent.append(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)
            peaks.append(_peak_bytes(child.pid))
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        _check(command, child.returncode, errors.read_text())
        rows, seconds = np.concatenate(batches[WARM_UP_STEPS:]), marks[4] - marks[2]
        return {
            # Few steps are a small sample, so the rate is that at the whole file's mean length.
            "rate": work.lengths[rows].sum() / work.mean_length / seconds,
            "examples": sum(map(len, batches[meter.WARM_UP_STEPS :])) / (marks[4] - marks[1]),
            "step_seconds": seconds / (len(batches) - WARM_UP_STEPS),
            "loopback_mb": (sent[4] - sent[2]) / 1e6 / (len(batches) - WARM_UP_STEPS),
            "first_step": marks[0] - began,
            "warm_up": marks[2] - began,
            "training_gb": peaks[3] / 1e9,  # before the last step, at which the trainer saves
            "peak_gb": usage.ru_maxrss * 1024 / 1e9,
        }


def _lines(path: Path) -> int:
    try:
        return path.read_bytes().count(b"\n")
    except FileNotFoundError:
        return 0


def _peak_bytes(pid: int) -> int:
    """The most memory that the process, or any one below it, has held so far."""
    peaks = [0]
    with suppress(OSError, psutil.Error):
        for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks += [1024 * int(size) for size in re.findall(r"VmHWM:\s*(\d+)", status)]
    return max(peaks)


def _has_ended(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _check(command: list[str], status: int, output: str) -> None:
    if status:
        raise TrainerError(f"{' '.join(command)} failed:\n{output[-3000:]}")
