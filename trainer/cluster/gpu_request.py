"""A job says once, and without ambiguity, whether it uses GPUs. Every refusal shows the command."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import NoReturn

from trainer.cluster import arguments
from trainer.errors import FlagError

_GPUS, _CPU = "--gpus-per-worker", "--cpu-only"
# What other tools call the request: -gpu, --gpus, --num-gpus, -cpu, --use_gpu and the like.
_FOREIGN = re.compile(r"--?(n|num|no|use)?[-_]?[gc]pus?([-_]?(count|only|per[-_]\w+))?", re.I)


def check(own: Sequence[str], passed_on: Sequence[str]) -> None:
    """Check the flags of `submit`, and those after `--`, before either is parsed."""
    asked = arguments.take(own, _FOREIGN.fullmatch)[0]
    misplaced = arguments.take(passed_on, _FOREIGN.fullmatch)[0]
    foreign = [flag for flag, _ in asked + misplaced if flag not in (_GPUS, _CPU)]
    counts = {value for flag, value in asked if flag == _GPUS}
    cpu_only = any(flag == _CPU for flag, _ in asked)
    if foreign:
        problem = f"there is no {' or '.join(dict.fromkeys(foreign))} flag."
    elif misplaced:
        problem = f"{misplaced[0][0]} goes before `--`."
    elif arguments.take(own, "--device".__eq__)[0]:
        problem = f"submit has no --device flag: the device follows from {_GPUS} or {_CPU}."
    elif counts and cpu_only:
        problem = f"{_GPUS} and {_CPU} contradict each other."
    elif not counts and not cpu_only:
        problem = "say whether the job uses GPUs: there is no default."
    elif len(counts) > 1:
        problem = f"{_GPUS} is given more than once, with different counts."
    elif counts and not _is_count(given := counts.pop()):
        problem = f"{_GPUS} takes a whole number of at least 1, not {given or ''!r}."
    else:
        other = "gpu" if cpu_only else "cpu"
        if ("--device", other) not in arguments.take(passed_on, "--device".__eq__)[0]:
            return
        problem = f"--device {other} contradicts {_CPU if cpu_only else _GPUS}."
    refuse(problem, own, passed_on)


def refuse(problem: str, own: Sequence[str], passed_on: Sequence[str]) -> NoReturn:
    asked, own = arguments.take(own, _is_about_the_device)
    passed_on = arguments.take(passed_on, _is_about_the_device)[1]
    counts = (value for flag, value in asked if "gpu" in flag.lower() and _is_count(value))
    tail = ["--", *passed_on] if passed_on else []
    on_gpus = [_GPUS, next(counts, None) or "1", *arguments.with_value(own, "--ranks-per-worker")]
    on_cpus = [_CPU, *arguments.with_value(own, "--gpu-type")]
    raise FlagError(
        f"{problem} Run one of:\n"
        f"  trainer submit {shlex.join([*on_gpus, *tail])}\n"
        f"  trainer submit {shlex.join([*on_cpus, *tail])}"
    )


def _is_about_the_device(flag: str) -> bool:
    return flag == "--device" or _FOREIGN.fullmatch(flag) is not None


def _is_count(value: str | None) -> bool:
    return re.fullmatch(r"0*[1-9][0-9]{0,3}", value or "") is not None
