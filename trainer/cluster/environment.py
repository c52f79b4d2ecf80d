"""The variables of `--env`."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.errors import UsageError

HIDDEN_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void", "CUDA_VISIBLE_DEVICES": ""}


def parse(entries: Sequence[str]) -> dict[str, str]:
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (equals and name.isascii() and name.isidentifier()):
            raise UsageError("--env takes NAME=VALUE, with a NAME of letters, digits and _")
        if name in HIDDEN_GPUS:
            raise UsageError(
                f"--env cannot set {name}: which GPUs a rank sees follows from --gpus-per-worker "
                "or --cpu-only. Remove it."
            )
        variables[name] = value
    return variables
