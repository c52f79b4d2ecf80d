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
from typing import Any

import numpy as np
import psutil

from benchmarks.workload import MAX_LENGTH, SEED, Workload
from trainer.errors import TrainerError
from trainer.machine import hardware, huge_pages
from trainer.training import meter

WARM_UP_STEPS = 4  # Memory pools grow over the first steps, and new pages are slow.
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
            "dev-fraction": 0,
            "model": work.model,
            "batch-size": work.batch_size,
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
        huge: bool = False,
    ) -> dict[str, float]:
        batches = work.grouped_batches(WARM_UP_STEPS, steps)
        order = self._order(work.model, work.path, precision, ranks, compiled)
        order["batches"] = [rows.tolist() for rows in batches]
        Path(order["log"]).unlink(missing_ok=True)
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        torchrun += ["--master-addr=127.0.0.1", "--master-port=29517"]
        command = self._command("peer", "train", order, torchrun if ranks > 1 else [])
        return self._clocked(
            command, Path(order["log"]), work, batches, HUGE_PAGES if huge else None
        )

    def inference(self, side: str, model: str, data: Path, batch_size: int) -> dict[str, float]:
        """Rows a second for `predict` and `embed`. `side` is "probes" (ours) or "peer"."""
        order = self._order(model, data, "fp32", 1, False) | {"batch_size": batch_size}
        rows = len(data.read_bytes().splitlines())
        return {name: rows / value for name, value in self._answer(side, "infer", order).items()}

    def quick(self, *arguments: str) -> dict[str, float]:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "trainer", *arguments], capture_output=True)
        return {"seconds": time.perf_counter() - began}

    def matmul(self) -> dict[str, float]:
        return self._answer("probes", "matmul", {"device": self.device})

    def _order(
        self, model: str, data: Path, precision: str, ranks: int, compiled: bool
    ) -> dict[str, Any]:
        return {
            "model": model,
            "data": str(data),
            "length": MAX_LENGTH,
            "device": self.device,
            "precision": precision,
            "threads": max(1, hardware.usable_cores() // ranks),
            "compile": compiled,
            "log": str(self.scratch / "child-output"),
        }

    def _command(
        self, module: str, action: str, order: dict[str, Any], launcher: Sequence[str] = ()
    ) -> list[str]:
        path = self.scratch / "order.json"
        path.write_text(json.dumps(order))
        python = self.peer_python if module == "peer" else sys.executable
        return [python, *launcher, "-m", f"benchmarks.{module}", action, str(path)]

    def _answer(self, module: str, action: str, order: dict[str, Any]) -> dict[str, float]:
        command = self._command(module, action, order)
        env = HUGE_PAGES if module == "probes" else None  # as the trainer's commands set it
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=env)
        _check(command, done.returncode, done.stderr)
        return json.loads(done.stdout)

    def _clocked(
        self,
        command: list[str],
        log: Path,
        work: Workload,
        batches: list[np.ndarray],
        env: dict[str, str] | None = None,
    ) -> dict[str, float]:
        """Note when the log gains the lines of certain steps."""
        began, marks, sent, peaks = time.perf_counter(), [], [], []
        errors = self.scratch / "errors.txt"
        with errors.open("w") as sink:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, env=env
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
