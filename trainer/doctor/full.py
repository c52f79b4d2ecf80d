"""Every check, on every rank."""

from __future__ import annotations

import os
import socket

from trainer import launcher
from trainer.distributed.ranks import Ranks, join
from trainer.doctor import cards, horovod_setup, host, job, libraries, quick, step
from trainer.doctor.finding import failures, skipped
from trainer.doctor.machine import Machine
from trainer.doctor.report import RankReport, Report
from trainer.machine import hardware


def meet() -> Ranks:
    """Join the job with the cards hidden, so that only child processes touch a broken driver."""
    visible = os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    try:
        return join()
    finally:
        del os.environ["CUDA_VISIBLE_DEVICES"]
        if visible is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible


def examine(ranks: Ranks, device: str, output: str | None, timeout: float) -> Report:
    own = ranks.together(lambda: examine_rank(Machine(), device, output, timeout))
    everyone = ranks.gather(own)
    return Report(everyone, [*job.alike(everyone), job.allreduce(ranks)] if ranks.size > 1 else [])


def examine_rank(machine: Machine, choice: str, output: str | None, timeout: float) -> RankReport:
    device = choice
    if choice == "auto":
        has_card = not hardware.gpus_hidden() and hardware.nvidia_cards(machine.root)
        device = "gpu" if has_card else "cpu"
    if device == "gpu":
        findings = [*quick.gpu_findings(machine), *cards.one_for_each_rank(machine)]
        findings += cards.free_memory(machine)
    else:
        findings = [*libraries.tensorflow(machine, device)]
        findings += host.unused_card(machine) if choice == "auto" else ()
    blocked = failures(findings)

    findings += horovod_setup.build(machine, device)
    findings += horovod_setup.horovodrun()
    findings += host.processor(machine)
    findings += host.shared_memory(machine, device == "gpu" and len(machine.devices) > 1)
    findings += host.disk(output)
    if launcher.rank() == 0:  # No other rank needs to see the run folder.
        findings += host.output_location(output)
    if blocked and not quick.overridden():
        findings.append(skipped(step.CHECK, f"not tried, since `{blocked[0].check}` failed"))
    else:
        findings.append(step.take(device, timeout))
    versions = job.versions(machine, device)
    return RankReport(launcher.rank(), socket.gethostname(), device, versions, findings)
