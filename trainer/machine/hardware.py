"""The cores and NVIDIA cards of this machine, found without TensorFlow."""

from __future__ import annotations

import functools
import math
import os
import platform
import shutil
import subprocess
from pathlib import Path


def nvidia_cards(root: Path = Path("/")) -> list[str]:
    """The names of the NVIDIA cards that this process could be given."""
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        try:
            listing = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
            return listing.stdout.strip().splitlines()
        except (OSError, subprocess.SubprocessError):
            pass  # A broken driver fails here, yet its cards still have device files.
    return ["NVIDIA card" for _ in root.glob("dev/nvidia[0-9]*")]


def gpus_hidden() -> bool:
    """Whether the user has hidden every card on purpose."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1")


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, capped by its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.floor(min(cores or 1, _cpu_quota(root))))


def processor_name() -> str:
    names = (line for line in _read(Path("/proc/cpuinfo")).splitlines() if "model name" in line)
    return next(names, "").partition(":")[2].strip() or platform.machine()


@functools.cache
def processor_features() -> frozenset[str]:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    listed = (line.partition(":")[2] for line in lines if line.startswith(("flags", "Features")))
    return frozenset(next(listed, "").split())


def has_native_bf16() -> bool:
    return bool({"avx512_bf16", "amx_bf16", "bf16"} & processor_features())


def _cpu_quota(root: Path) -> float:
    """The tightest quota, in cores, of this process's control group and its ancestors."""
    mount = root / "sys/fs/cgroup"
    quotas = [math.inf]
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if controllers:  # cgroup v1
                names = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
                words = [_read(mount / "cpu" / folder / name).strip() for name in names]
            else:
                words = _read(mount / folder / "cpu.max").split()
            if len(words) == 2 and all(word.isdigit() for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
