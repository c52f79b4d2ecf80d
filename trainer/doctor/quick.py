"""The checks that come before every use of a GPU. They do not import TensorFlow."""

from __future__ import annotations

import os

from trainer import console, launcher
from trainer.doctor import cards, host, libraries, xla
from trainer.doctor.finding import Finding, failures
from trainer.doctor.machine import Machine
from trainer.errors import TrainerError


def before_gpu_use() -> str | None:
    """Raise if TensorFlow could not work on a GPU, and point XLA at `ptxas` and `libdevice`.

    Returns what is wrong with those two, if the run may go on all the same.
    """
    machine = Machine()
    findings = gpu_findings(machine)
    if launcher.local_size() > 1:
        findings += host.shared_memory(machine, for_nccl=True)
    if (launcher.launched_size() or 1) == 1:
        findings = [finding for finding in findings if finding.check != "nccl"]
    if (problems := failures(findings)) and not overridden():
        lines = [f"  - {problem}" for problem in problems]
        raise TrainerError("\n".join(["the GPU cannot be used:", *lines]))
    for finding in findings:
        if finding.fix:
            console.warn(str(finding), any_rank=launcher.local_rank() == 0)
    doubts = [finding for finding in findings if finding.check == "ptxas" and finding.fix]
    doubts += [problem for problem in problems if problem.check == "libdevice"]
    return doubts[0].found if doubts else None


def overridden() -> bool:
    """Whether the user has said to go on, for a machine that a check misjudges."""
    return os.environ.get("TRAINER_IGNORE_GPU_CHECKS") == "1"


def gpu_findings(machine: Machine) -> list[Finding]:
    findings = [*libraries.tensorflow(machine), *cards.driver(machine)]
    if any(problem.check == "driver" for problem in failures(findings)) and not machine.devices:
        return findings  # Advice on libraries would only distract from the missing card.
    checks = [libraries.stubs, cards.visible_devices, cards.start, cards.cards]
    if machine.build and machine.build.for_cuda:
        checks += [cards.capability, libraries.cuda, libraries.cudnn, libraries.nccl, xla.prepare]
    return findings + [finding for check in checks for finding in check(machine)]
