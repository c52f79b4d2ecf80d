"""What a check found, and what to do about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    found: str
    fix: str | None = None

    def __str__(self) -> str:
        return f"{self.found}. {self.fix}" if self.fix else self.found


def ok(check: str, found: str) -> Finding:
    return Finding(check, "ok", found)


def warning(check: str, found: str, fix: str) -> Finding:
    return Finding(check, "warning", found, fix)


def failed(check: str, found: str, fix: str) -> Finding:
    return Finding(check, "failed", found, fix)


def skipped(check: str, why: str) -> Finding:
    return Finding(check, "skipped", why)


def failures(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status == "failed"]


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
