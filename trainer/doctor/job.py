"""Check that a job's ranks all run the same versions on the same kind of device."""

from __future__ import annotations

import platform
from collections.abc import Iterator

from trainer import __version__, console
from trainer.doctor.finding import Finding, dotted, failed, ok, warning
from trainer.doctor.machine import NCCL, Machine
from trainer.doctor.report import RankReport, name_ranks
from trainer.machine import packages

_MAY_DIFFER = ("python", "numpy", "driver", "cuda", "cudnn")


def versions(machine: Machine, device: str) -> dict[str, str | None]:
    found = {
        "trainer": __version__,
        "python": platform.python_version(),
        "tensorflow": machine.tensorflow_version,
        "horovod": (packages.version("horovod") or "").partition("+")[0],
        "numpy": packages.version("numpy"),
        "tokenizers": packages.version("tokenizers"),
    }
    if device == "gpu":
        names = machine.build.libraries if machine.build else {}
        libraries = {"cuda": names.get("cudart", ""), "cudnn": names.get("cudnn", ""), "nccl": NCCL}
        found["driver"] = machine.listed_cards[0][1] if machine.listed_cards else None
        found |= {key: dotted(machine.version_of(name)) for key, name in libraries.items()}
    return {name: version or None for name, version in found.items()}


def alike(ranks: list[RankReport]) -> Iterator[Finding]:
    facts = [{"device": rank.device, **rank.versions} for rank in ranks]
    same = True
    for name in (name for name in facts[0] if all(name in own for own in facts)):
        groups: dict[str | None, list[RankReport]] = {}
        for rank, own in zip(ranks, facts, strict=True):
            groups.setdefault(own[name], []).append(rank)
        if len(groups) > 1:
            same = False
            cases = (f"{value or 'none'} ({name_ranks(who)})" for value, who in groups.items())
            judge = warning if name in _MAY_DIFFER else failed
            fix = "Run one image or environment, on machines of one kind."
            yield judge("versions", f"ranks differ in {name}: {'; '.join(cases)}", fix)
    if same:
        hosts = console.count(len({rank.host for rank in ranks}), "host")
        yield ok("versions", f"the same on {len(ranks)} ranks on {hosts}")
