"""Keeps credentials out of a manifest, which anyone who can list the jobs can read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from trainer.cluster.mpijob import Object
from trainer.errors import UsageError

_WORDS = (
    r"(secret|passw(or)?d|passphrase|token|api[-_]?key|authorization|_pass|_pwd"
    r"|(access|secret|private|account|storage)[-_]?key([-_]id)?)"
)
_NAME = re.compile(rf"{_WORDS}$", re.I)
_VALUE = re.compile(
    r"https?://[^/\s]+@"  # A token often stands where the user's name would.
    r"|(^|://)[^/\s@:]*:(?!//|\d+/)\S+@(?!sha256:)"
    r"|[?&;](sig|key|[-\w]*(signature|credential))=[^&\s]"
    rf"|(^|[?&;,\s\"'])(?!-)[-\w]*{_WORDS}[\"']?(=|:\s)\s*[^&;\s]"
    r"|\b(hf_[a-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}\b)|PRIVATE KEY-----",
    re.I,
)
_SHORTEST = 12  # characters. A shorter secret of this machine may be in a manifest by chance.


def check(job: Object) -> None:
    """Whether it came by a flag, a job file or a patch. No message shows the credential."""
    own = [v for name, v in os.environ.items() if _NAME.search(name) and len(v) >= _SHORTEST]
    for where, name, text in _texts(job, ""):
        is_named = _NAME.search(name) or name.endswith("_KEY")
        if (text and is_named) or _VALUE.search(text) or any(v in text for v in own):
            variable = name if name.isidentifier() else "NAME"
            raise UsageError(
                f"{where} would show a credential to all who can read the job. Put it in a Secret, "
                "and pass --env-from-secret credentials:\n  kubectl create secret generic "
                f"credentials --from-env-file=<(env | grep ^{variable}=)"
            )


def _texts(value: Any, key: str) -> Iterator[tuple[str, str, str]]:
    """Each text with words for its place, and with its name if the user chose one."""
    if key == "env" and isinstance(value, dict):
        name = str(value.get("name"))
        yield f"the variable {name}", name, str(value.get("value", ""))
    elif key == "annotations" and isinstance(value, dict):
        yield from ((f"the annotation {name}", name, str(text)) for name, text in value.items())
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str):
        yield "the command" if key in ("args", "command") else f"the manifest's {key}", "", value
