"""What `trainer doctor` runs: every check on every rank, and then those of the whole job."""

from __future__ import annotations

import socket

from trainer import launcher
from trainer.distributed.ranks import Ranks
from trainer.distributed.rendezvous import join
from trainer.distributed.start import start
from trainer.doctor import allreduce, cards, child, horovod_setup, host, job, libraries, quick, step
from trainer.doctor.finding import failures, skipped
from trainer.doctor.machine import Machine
from trainer.doctor.report import RankReport, Report
from trainer.machine import hardware
from trainer.machine.device import Device
from trainer.machine.settings import MachineSettings

_OTHER_CHECKS_SECONDS = 600  # What a rank's checks may take beside its training step.


def examine(device: str, output: str | None, timeout: float) -> tuple[Ranks, Report]:
    """Check this rank's machine, then meet the other ranks and check the job as a whole."""
    own = examine_rank(Machine(), device, output, timeout)
    with allreduce.nccl_log() as log:
        is_healthy = own.device == "gpu" and not failures(own.findings)
        # Only child processes may touch a broken driver.
        with child.variables(**{} if is_healthy else {"CUDA_VISIBLE_DEVICES": "-1"}):
            ranks = join(timeout + _OTHER_CHECKS_SECONDS)
        ranks.together(lambda: None)  # Hear of any rank that has failed on its way here.
        everyone = ranks.gather(own)
        if ranks.size == 1:
            return ranks, Report(everyone, [])
        ranks.watchdog.seconds = timeout
        where = _common_device(everyone)
        seconds = ranks.gather(allreduce.measure(ranks, where))
        networks = ranks.gather(allreduce.nccl_network(log.read_text(errors="replace")))
    speed = allreduce.judge_speed(seconds, where.kind, "NCCL" if any(networks) else ranks.transport)
    shared = [*job.alike(everyone), *allreduce.judge_network(networks, everyone), speed]
    return ranks, Report(everyone, shared)


def _common_device(everyone: list[RankReport]) -> Device:
    """This rank's GPU, set up as for training, if every rank has a healthy one. Else the CPU."""
    if all(rank.device == "gpu" and not failures(rank.findings) for rank in everyone):
        return start(MachineSettings(device="gpu"))[1]
    return Device("cpu", hardware.processor_name(), threads=1)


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
