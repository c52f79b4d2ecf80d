"""Regular expressions that add a label, whatever the model says.

# Children of the marriage
DV1: 婚后生育|婚生[子女]
  unless: 未生育
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import regex

from trainer import storage
from trainer.data.split import Split
from trainer.errors import UsageError
from trainer.settings import suggestion

# A pattern may use this much processor time, which each text that it reads tops up by its length.
SECONDS, SECONDS_FOR_A_CHARACTER = 2.0, 1e-4
_FIRINGS: weakref.WeakKeyDictionary[Split, dict[str, np.ndarray]] = weakref.WeakKeyDictionary()


@dataclass
class Pattern:
    compiled: regex.Pattern
    where: str
    overdrawn: float = 0.0

    def found_in(self, text: str) -> bool:
        began = time.thread_time()
        try:
            found = self.compiled.search(text, timeout=max(SECONDS - self.overdrawn, 1e-3))
        except TimeoutError:
            raise UsageError(
                f"{self.where}: this pattern is too slow, as on the text {text[:40]!r}. Remove "
                "nested repeats such as (a+)+, and write .{0,20} in place of .*"
            ) from None
        spent = time.thread_time() - began - SECONDS_FOR_A_CHARACTER * len(text)
        self.overdrawn = max(0.0, self.overdrawn + spent)
        return found is not None


@dataclass(frozen=True)
class Rule:
    label: int
    line: int
    pattern: Pattern
    negations: list[Pattern] = field(default_factory=list)

    def fires(self, text: str) -> bool:
        return self.pattern.found_in(text) and not any(n.found_in(text) for n in self.negations)


def read(path: str) -> str:
    data = storage.read_bytes(path)
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None


def parse(text: str, labels: Sequence[str], name: str) -> list[Rule]:
    rules: list[Rule] = []
    for number, line in enumerate(regex.split(r"\r\n?|\n", text), 1):
        where, line = f"{name}, line {number}", line.strip()
        if not line or line.startswith("#"):
            continue
        head, source = _split(line, labels, where)
        try:
            pattern = Pattern(regex.compile(source), where)
        except (regex.error, RecursionError, OverflowError) as error:
            raise UsageError(f"{where}: not a valid regular expression: {error}") from None
        if head in labels:
            rules.append(Rule(labels.index(head), number, pattern))
        elif rules:
            rules[-1].negations.append(pattern)
        else:
            raise UsageError(f"{where}: `unless:` cancels the rule above it, and there is none")
    return rules


def firings(rules: Sequence[Rule], texts: Iterable[str]) -> np.ndarray:
    """[texts, rules] whether each rule fires on each text."""
    fired = [[rule.fires(text) for rule in rules] for text in texts]
    return np.array(fired, bool).reshape(len(fired), len(rules))


def split_firings(rules: Sequence[Rule], source: str, split: Split) -> np.ndarray:
    """`firings` on a whole split, matched only once. `source` is the text of the rules."""
    known = _FIRINGS.setdefault(split, {})
    if source not in known:
        known[source] = firings(rules, map(split.text, range(len(split))))
    return known[source]


def applied(rules: Sequence[Rule], fired: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The probabilities, with 1 for each label whose rule fired."""
    result = probabilities.copy()
    for rule, rows in zip(rules, fired.T, strict=True):
        result[rows, rule.label] = 1
    return result


def _split(line: str, labels: Sequence[str], where: str) -> tuple[str, str]:
    """A line's label and pattern. A label may hold a colon, so the longest known one wins."""
    colons = [found.start() for found in regex.finditer("[:：]", line)]
    for at in reversed(colons):
        head, source = line[:at].strip(), line[at + 1 :].strip()
        if head in (*labels, "unless") and source:
            return head, source
    head = line[: colons[0]].strip() if colons else ""
    if head in (*labels, "unless", ""):
        raise UsageError(f"{where}: write `LABEL: PATTERN`, or `unless: PATTERN` below a rule")
    raise UsageError(f"{where}: {head!r} is not one of the labels.{suggestion(head, labels)}")
