"""One real training step, in a child process, so that a hang or a crash becomes a diagnosis."""

from __future__ import annotations

import math
import re
import sys

from trainer import console, launcher
from trainer.doctor import cards, child
from trainer.doctor.finding import Finding, failed, ok

TRIAL = (sys.executable, "-m", "trainer.training.trial")
CHECK = "training-step"
_SIGNS = {
    r"(?i)(find|found|launch|invoke).*(libdevice|ptxas)|libdevice.* not found": (
        "XLA cannot use its CUDA tools. Run `pip install --force-reinstall nvidia-cuda-nvcc-cu12`, "
        "and check that TMPDIR has room."
    ),
    r"(?i)out.of.memory|RESOURCE_EXHAUSTED|MemoryError|does not fit": (
        "The device is out of memory. Stop what else is using it."
    ),
    r"Illegal instruction": "TensorFlow needs a processor with AVX, which emulators often lack.",
    r"ModuleNotFoundError|ImportError": "Install the trainer again, in a fresh environment.",
}


def take(device: str, seconds: float) -> Finding:
    settings = {"TF_CPP_MIN_LOG_LEVEL": "0", "CUDA_VISIBLE_DEVICES": _own_card(device)}
    outcome = child.run([*TRIAL, device], seconds, settings)
    results = [document for document in outcome.documents() if "loss" in document]
    if outcome.status != 0 or not results:
        return _diagnose(outcome, device, seconds)
    result, where = results[-1], f"on the {device.upper()}"
    if device not in result["device"].lower():
        found = f"the step was meant to run {where}, and ran on {result['device']}"
        return failed(CHECK, found, _by_hand(device))
    if not math.isfinite(result["loss"]):
        fix = "The device or its driver computes wrongly. Use another machine."
        return failed(CHECK, f"a step {where} gave a loss of {result['loss']}", fix)
    return ok(CHECK, f"{result['seconds']:.1f} s {where} with XLA, loss {result['loss']:.3f}")


def _own_card(device: str) -> str:
    """The CUDA_VISIBLE_DEVICES that shows only the GPU that this rank would train on."""
    if device == "cpu":
        return "-1"
    entries, index = cards.visible_entries(), launcher.local_rank()
    return entries[index] if index < len(entries) else str(index)


def _diagnose(outcome: child.Outcome, device: str, seconds: float) -> Finding:
    found, fix = f"a step on the {device.upper()} {outcome.ending()}", _by_hand(device)
    log, _, stacks = outcome.errors.partition("Fatal Python error")
    if outcome.status is None:
        found = f"a step on the {device.upper()} did not end in {console.duration(seconds)}"
        fix = f"If this machine is only slow, raise --timeout. {fix}"
    elif outcome.status == -9:
        fix = "The system does that when memory runs out. Raise this process's memory limit."
    if frame := re.search(r'Current thread.*\n\s*File "(.+)", line (\d+) in (.+)', stacks):
        found += f", at {frame[3]} ({frame[1]}:{frame[2]})"
    said = log.strip().rpartition("\n")[2]
    for sign, advice in _SIGNS.items():
        if lines := [line for line in outcome.errors.splitlines() if re.search(sign, line)]:
            said, fix = lines[0], advice
            break
    return failed(CHECK, f"{found}; it said: {said[:300].strip(' .')}" if said else found, fix)


def _by_hand(device: str) -> str:
    return f"For the whole log, run: TF_CPP_MIN_LOG_LEVEL=0 python {' '.join(TRIAL[1:])} {device}"
