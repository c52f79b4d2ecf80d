"""The form that every text takes before it is tokenised, hashed or matched against rules."""

from __future__ import annotations

import itertools
import re
import unicodedata

SURROGATE = re.compile("[\ud800-\udfff]")
_MAY_BE_MARKS = re.compile(r"[^\w\0-\x7f]{32,}")


def clean(text: str) -> str:
    """Trim the text and compose its accents (NFC). Half an emoji becomes U+FFFD."""
    return composed(text.strip())


def composed(text: str) -> str:
    """`clean`, without trimming."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _MAY_BE_MARKS.sub(_ordered, SURROGATE.sub("\ufffd", text)))


def _ordered(run: re.Match[str]) -> str:
    """NFD of the run. `normalize` orders combining marks by insertion, in quadratic time."""
    apart = "".join(unicodedata.normalize("NFD", character) for character in run[0])
    groups = itertools.groupby(apart, lambda character: unicodedata.combining(character) > 0)
    return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot move the cursor."""
    return "".join(c if c.isprintable() or c == "\u3000" else ascii(c)[1:-1] for c in text)
