"""Kubernetes' rules for names, labels and quantities, applied before a cluster is asked.

The operator checks a job only after it has been created, and the API server checks a pod template
only once a pod is made from it. Either way the job would sit there and never start.
"""

from __future__ import annotations

import hashlib
import re
from decimal import Decimal

from trainer.errors import UsageError

HIDDEN_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void", "CUDA_VISIBLE_DEVICES": ""}
_LONGEST_LABEL = 63
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_IMAGE_PART = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_IMAGE = (
    rf"([-A-Za-z0-9.]+(:\d+)?/)?{_IMAGE_PART}(/{_IMAGE_PART})*"
    r"(:\w[-\w.]{0,127})?(@sha256:[0-9a-f]{64})?"
)
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_UNITS = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}
_LEAST_MEMORY = 500 * 10**6  # Loading TensorFlow takes about this much.
_LEAST_DISK = 100 * 10**6
_RESOURCE_FLAGS = {
    "cpu": "--cores-per-worker",
    "memory": "--memory",
    "ephemeral-storage": "--ephemeral-storage",
    "nvidia.com/gpu": "--gpus-per-worker",
}
_RESERVED_KEY = r"(training\.kubeflow\.org|trainer)/.*|app\.kubernetes\.io/managed-by"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def job_name(text: str, workers: int = 1) -> str:
    """The nearest valid job name to `text`."""
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    name = name if name[:1].isalpha() else f"job-{name}"
    return name[: _longest_name(workers)].rstrip("-")


def job_name_for_path(path: str, workers: int) -> str:
    """A name made of all the path's folders but `runs`, so that two outputs get two names.

    Where the name cannot hold the whole path, it has the path's end and a hash.
    """
    text = "-".join(part for part in path.split("/") if part != "runs") or path
    words = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    room = _longest_name(workers) - len("job-")
    if words and text.isascii() and len(words) <= room:
        return job_name(words, workers)
    digest = hashlib.sha256(path.encode(errors="replace")).hexdigest()[:6]
    return job_name(f"{words}-{digest}"[-room:], workers)


def check_job_name(name: str, workers: int = 1) -> None:
    if not (_matches(_DNS_LABEL, name) and name[0].isalpha()) or len(name) > _longest_name(workers):
        raise UsageError(
            f"{name!r} cannot name a job. Use at most {_longest_name(workers)} lower-case letters, "
            f"digits and hyphens, with a letter first, such as {job_name(name, workers)}."
        )


def check_namespace(name: str) -> None:
    if not _matches(_DNS_LABEL, name) or len(name) > _LONGEST_LABEL:
        raise UsageError(f"--namespace takes lower-case letters, digits and hyphens, not {name!r}")


def check_object_name(flag: str, name: str) -> None:
    if not _matches(_DNS_NAME, name) or len(name) > 253:
        # What was given is left out: after a flag for Secrets it may well be the secret itself.
        raise UsageError(
            f"{flag} takes the name of an object in the cluster: lower-case letters, digits, "
            "hyphens and dots."
        )


def check_image(image: str) -> None:
    if not _matches(_IMAGE, image):
        raise UsageError(f"--image takes [REGISTRY/]NAME[:TAG], in lower case, not {image!r}")


def names_registry(image: str) -> bool:
    first, slash, _ = image.partition("/")
    return bool(slash) and ("." in first or ":" in first or first == "localhost")


def check_label_value(flag: str, value: str) -> None:
    if not _matches(_LABEL_VALUE, value):
        raise UsageError(
            f"{flag} takes a label's value (up to 63 letters, digits, '-', '_' and '.'), "
            f"not {value!r}"
        )


def label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and _is_label(key, value)):
        raise UsageError(f"--node-selector takes a node's label, as in pool=gpu, not {text!r}")
    return key, value


def metadata(flag: str, entries: tuple[str, ...]) -> dict[str, str]:
    """The pairs of `--label` or `--annotation`. An annotation's value may be any text."""
    pairs = {}
    for text in entries:
        key, equals, value = text.partition("=")
        if not (equals and _is_label(key, value if flag == "--label" else "")):
            raise UsageError(
                f"{flag} takes KEY=VALUE as Kubernetes allows them, as in example.com/team=nlp, "
                f"not {text!r}"
            )
        if _matches(_RESERVED_KEY, key):
            raise UsageError(f"{flag} cannot set {key}, by which jobs and their pods are found")
        if key == "kueue.x-k8s.io/queue-name":
            raise UsageError(f"{flag} cannot set {key}. Use --queue {value}.")
        pairs[key] = value
    return pairs


def variables(entries: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (equals and name.isascii() and name.isidentifier()):
            raise UsageError("--env takes NAME=VALUE, with a NAME of letters, digits and _")
        if name in HIDDEN_GPUS:
            raise UsageError(
                f"--env cannot set {name}: which GPUs a rank sees follows from --gpus-per-worker "
                "or --cpu-only. Remove it."
            )
        found[name] = value
    return found


def resource(text: str) -> tuple[str, str]:
    name, _, amount = text.partition("=")
    if name in _RESOURCE_FLAGS:
        raise UsageError(f"--resource cannot set {name}. Use {_RESOURCE_FLAGS[name]}.")
    size = quantity(amount)
    is_known_kind = "/" in name or name.startswith("hugepages-")
    if not (is_known_kind and _is_label(name, "") and size and size % 1 == 0):
        raise UsageError(
            "--resource takes NAME=AMOUNT with a whole amount, as in rdma/hca=1 or "
            f"hugepages-2Mi=5Gi, not {text!r}"
        )
    return name, amount


def toleration(text: str) -> dict[str, str]:
    """A taint as `kubectl taint` spells it. Without a value or an effect, any is tolerated."""
    pair, colon, effect = text.partition(":")
    key, equals, value = pair.partition("=")
    if not _is_label(key, value) or (colon and effect not in _EFFECTS):
        raise UsageError(
            f"--toleration takes KEY[=VALUE][:EFFECT], with an effect of {', '.join(_EFFECTS)}; "
            f"not {text!r}"
        )
    match = {"operator": "Equal", "value": value} if equals else {"operator": "Exists"}
    return {"key": key, **match, **({"effect": effect} if effect else {})}


def quantity(text: str) -> Decimal | None:
    """The number that a Kubernetes quantity stands for, if it is one."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?([A-Za-z]*)", text, re.ASCII)
    if not found or found[3] not in _UNITS or (found[2] and found[3]):
        return None
    return Decimal(found[1] + (found[2] or "")) * _UNITS[found[3]]


def check_cores(text: str) -> None:
    cores = quantity(text)
    if not cores or cores > 10_000 or cores % _UNITS["m"]:
        raise UsageError(f"--cores-per-worker takes a number such as 4, 3.5 or 3500m, not {text!r}")


def check_memory(text: str) -> None:
    size = quantity(text)
    if size is not None and size >= _LEAST_MEMORY and not text.endswith("m"):
        return
    parts = re.fullmatch(r"([\d.]+) ?([MGT]?)i?B?", text, re.IGNORECASE | re.ASCII)
    meant = f"{parts[1]}{parts[2].upper() or 'G'}i" if parts else ""
    advice = meant if (quantity(meant) or 0) >= _LEAST_MEMORY else "a size such as 16Gi"
    problem = (
        "is not a Kubernetes quantity"
        if size is None
        else f"means {size.normalize():,f} bytes to Kubernetes, too little to load TensorFlow"
    )
    raise UsageError(f"--memory {text} {problem}. Write {advice}.")


def check_disk(text: str) -> None:
    if (quantity(text) or 0) < _LEAST_DISK:
        raise UsageError(f"--ephemeral-storage takes a size such as 50Gi, not {text!r}")


def seconds(flag: str, text: str) -> int:
    parts = re.findall(r"(\d{1,6})([dhms])", text, re.ASCII)
    total = sum(int(number) * _SECONDS[unit] for number, unit in parts)
    if not total or "".join(map("".join, parts)) != text:
        raise UsageError(f"{flag} takes a time such as 90m, 12h, 1h30m or 2d, not {text!r}")
    return total


def _longest_name(workers: int) -> int:
    return _LONGEST_LABEL - len(f"-worker-{workers - 1}")


def _is_label(key: str, value: str) -> bool:
    return _matches(rf"({_DNS_NAME}/)?{_LABEL_VALUE}", key) and _matches(
        f"({_LABEL_VALUE})?", value
    )


def _matches(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text, re.ASCII) is not None
