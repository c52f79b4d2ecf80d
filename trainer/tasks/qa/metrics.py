"""Exact match and F1 as SQuAD's official script has them, and by character for Chinese."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Sequence

import regex

_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_PUNCTUATION = regex.compile(r"\p{P}")
_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")


def is_unspaced(context: str) -> bool:
    """Whether a text is mostly Chinese or Japanese, which put no spaces between words."""
    return not context.isascii() and len(_CHARACTER.findall(context)) > len(context.split())


def scores(answer: str, right: Sequence[str], unspaced: bool = False) -> tuple[float, float]:
    """F1 and exact match, each against the `right` answer that suits it best. "" is no answer."""
    ours = _tokens(answer, unspaced)
    truths = [tokens for text in right if (tokens := _tokens(text, unspaced))] or [[]]
    return max(_f1(ours, truth) for truth in truths), float(ours in truths)


def _tokens(text: str, unspaced: bool) -> list[str]:
    text = text.lower().translate(_ASCII_PUNCTUATION)
    if unspaced:  # The official script would take a whole Chinese answer for one word.
        return _CHARACTER.sub(r" \g<0> ", _PUNCTUATION.sub("", text)).split()
    return _ARTICLES.sub(" ", text).split()


def _f1(ours: list[str], truth: list[str]) -> float:
    if not ours or not truth:
        return float(ours == truth)
    return 2 * (Counter(ours) & Counter(truth)).total() / (len(ours) + len(truth))
