"""The variables of `--env`, which anyone who can read the job can see."""

from __future__ import annotations

import re
from collections.abc import Sequence

from trainer.errors import UsageError

_SECRET_NAME = re.compile(
    r"(^|_)(SECRET|PASSWORD|PASSWD|TOKEN|API_?KEY|(ACCESS|SECRET|PRIVATE)_KEY(_ID)?)$", re.I
)
_PASSWORD_IN_URL = re.compile(r"(^|://)[^/\s@]*:[^/\s@]+@")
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
        if _SECRET_NAME.search(name) or _PASSWORD_IN_URL.search(value):
            raise UsageError(
                f"--env {name} would show a credential to all who can read the job. Put it in a "
                f"Secret, and pass --env-from-secret credentials:\n"
                f'  kubectl create secret generic credentials --from-literal={name}="${name}"'
            )
        variables[name] = value
    return variables
