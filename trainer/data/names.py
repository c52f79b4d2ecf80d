"""The usual names of columns, and what a column's cells say where its name does not."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

# All in the spelling that `plain` gives. An earlier tuple wins; a tie within one is ambiguous.
TEXT = (
    ("text",),
    (
        *("sentence", "content", "body", "review", "comment", "tweet", "message", "article"),
        *("commenttext", "reviewtext", "reviewbody", "texts", "utterance", "sms"),
        *("文本", "内容", "正文", "句子", "评论", "评论内容"),
    ),
)
# These may name the text, but only the cells can tell: `title` often stands beside a longer one.
MAYBE_TEXT = (
    *("title", "headline", "abstract", "description", "summary", "question", "query", "input"),
    *("document", "phrase", "标题"),
)
PAIRS = (
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("句子1", "句子2"),
)
# Each of these may also be read alone, as it is by a model that was not trained on pairs.
LOOSE_PAIRS = (
    *(("query", second) for second in ("passage", "document", "doc")),
    *(("question", second) for second in ("passage", "context")),
    ("claim", "evidence"),
)
PAIR = "textpair"
CLASSES = (
    *("tag", "tags", "class", "classes", "category", "categories", "sentiment", "topic", "topics"),
    *("intent", "emotion", "emotions", "target", "goldlabel", "y", "标签", "类别", "分类"),
)
NUMBERS = ("score", "similarity", "rating", "stars", "target", "y", "分数", "评分")
ID = ("id", "idx", "guid", "uid", "index", "编号")
GROUP = ("group", "groupid", "docid", "documentid")
KNOWN = frozenset().union(
    *TEXT, *PAIRS, MAYBE_TEXT, CLASSES, NUMBERS, ID, GROUP, (PAIR, "label", "labels")
)

ID_LIKE = re.compile(r"(?=.*\d)[\w-]+", re.ASCII)
_WORD = re.compile("[\u3040-\u9fff]{1,2}|[^\\s\u3040-\u9fff]+")
_NUMBERS = re.compile(r"[-+\d.,;|:/\s\[\]]+|[-+]?[\d.]+[eE][-+]?\d+")


def plain(name: Any) -> str:
    """A column's name in one spelling: `Sentence_1 ` becomes `sentence1`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", str(name)[:200]).casefold())


def words(cell: Any) -> int:
    """About how many words a cell starts with; two Chinese characters count as one."""
    if not isinstance(cell, str) or is_numeric(cell):
        return 0
    return len(_WORD.findall(cell[:400]))


def may_be_name(cell: Any) -> bool:
    """Whether a cell is short enough to name a column, and is no sentence."""
    return 0 < words(cell) <= 4 and not re.search(r"[,;|!，。！？]|[.?]\s*$", cell)


def is_numeric(cell: Any) -> bool:
    """Whether a cell is a number, a list of numbers or a date."""
    return _NUMBERS.fullmatch(str(cell)[:100]) is not None and not str(cell).isspace()


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def mostly(answers: list[bool]) -> bool:
    """Whether most are true. A few bad cells must not change a column's role."""
    return bool(answers) and sum(answers) >= 0.8 * len(answers)
