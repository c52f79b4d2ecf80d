"""The doctor's findings for a whole job, for people and for programs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from trainer import console
from trainer.doctor.finding import Finding, failures


@dataclass(frozen=True)
class RankReport:
    rank: int
    host: str
    device: str
    versions: dict[str, str | None]
    findings: list[Finding]


@dataclass(frozen=True)
class Report:
    ranks: list[RankReport]
    shared: list[Finding]  # about the job, and no one rank

    @property
    def ok(self) -> bool:
        return not failures([finding for _, finding in self._all()])

    def document(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "ranks": [
                {"rank": r.rank, "host": r.host, "device": r.device, "versions": r.versions}
                for r in self.ranks
            ],
            "checks": [asdict(finding) | {"rank": rank} for rank, finding in self._all()],
        }

    def text(self) -> str:
        """The report as a table, with each passed check and each shared finding listed once."""
        seen: dict[Finding, list[RankReport]] = {}
        first: dict[tuple[str, str], int] = {}
        for rank in self.ranks:
            for finding in rank.findings:
                speaker = first.setdefault((finding.check, finding.status), rank.rank)
                if finding.status != "ok" or speaker == rank.rank:
                    seen.setdefault(finding, []).append(rank)
        lines = []
        for finding, ranks in [*seen.items(), *((finding, []) for finding in self.shared)]:
            some = finding.status != "ok" and 0 < len(ranks) < len(self.ranks)
            where = f"{name_ranks(ranks)}: " if some else ""
            status = finding.status.upper() if finding.status == "failed" else finding.status
            lines.append(f"{status:<9}{finding.check:<17}{where}{finding.found}")
            lines += [f"{'':<26}{finding.fix}"] if finding.fix else []
        return "\n".join([*lines, "", self._verdict()])

    def _verdict(self) -> str:
        def checks(status: str) -> int:
            return len({finding.check for _, finding in self._all() if finding.status == status})

        if not self.ok:
            return f"{console.count(checks('failed'), 'check')} failed."
        who = "This machine" if len(self.ranks) == 1 else f"All {len(self.ranks)} ranks"
        but = f", with {console.count(checks('warning'), 'warning')}" if checks("warning") else ""
        return f"{who} can train on the {self.ranks[0].device.upper()}{but}."

    def _all(self) -> list[tuple[int | None, Finding]]:
        own = [(rank.rank, finding) for rank in self.ranks for finding in rank.findings]
        return [*own, *((None, finding) for finding in self.shared)]


def name_ranks(ranks: list[RankReport]) -> str:
    """Name some ranks and their hosts, as in `ranks 2, 3 on worker-1`."""
    hosts = _some(dict.fromkeys(rank.host for rank in ranks))
    return f"rank{'s' * (len(ranks) > 1)} {_some(rank.rank for rank in ranks)} on {hosts}"


def _some(items: Iterable[object]) -> str:
    words = [str(item) for item in items]
    return ", ".join(words[:8]) + (f" and {len(words) - 8} more" if len(words) > 8 else "")
