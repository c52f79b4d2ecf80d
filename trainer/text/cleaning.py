"""The form that every text takes before it is tokenised, hashed or matched against rules."""

from __future__ import annotations

import re
import unicodedata

SURROGATE = re.compile("[\ud800-\udfff]")


def clean(text: str) -> str:
    """Trim the text and compose its accents (NFC). Half an emoji becomes U+FFFD."""
    return composed(text.strip())


def composed(text: str) -> str:
    """`clean`, without trimming."""
    return text if text.isascii() else unicodedata.normalize("NFC", SURROGATE.sub("\ufffd", text))


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot move the cursor."""
    return "".join(c if c.isprintable() or c == "\u3000" else ascii(c)[1:-1] for c in text)
