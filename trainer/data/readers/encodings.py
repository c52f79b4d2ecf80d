"""Tell UTF-8, UTF-16, GB18030 and Windows-1252 apart, and refuse what is none of them.

General detectors guess among a hundred encodings, and go wrong on a file with three accents in
it. With four candidates the evidence can be weighed directly.
"""

from __future__ import annotations

import codecs
import re
from typing import IO

from trainer.errors import UsageError

_BLOCK = 1 << 16
_MOST_BLOCKS = 512  # After 32 MB or more of pure ASCII the file is taken for UTF-8.
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    "\ufeff".encode("gb18030"): "gb18030",
}
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a]")
_HAN = re.compile("[\u3400-\u9fff\ue000-\uf8ff]")
_ODD_CHINESE = re.compile(
    "[\ufffd\ue000-\uf8ff]|(?<=[A-Za-z])[\u3400-\u9fff]|[\u3400-\u9fff](?=[a-z])"
)
_RARE = "[¡¢¤¥¦¨ª¬¯±³¶¸¹º¼½¾‚ƒ†‡ˆ‰˜÷×]"
_HIGH = "[¡-ÿ‚ƒ†‡ˆ‰˜ŠšŒœŽžŸ]"  # Quotes, dashes and dots are left out: those do come in runs.
_ODD_WESTERN = re.compile(f"\ufffd|{_HIGH}{{4,}}|{_RARE}{_HIGH}|{_HIGH}{_RARE}")


def choose(name: str, file: IO[bytes], given: str | None) -> str:
    """The encoding of `file`. A byte-order mark wins even over the one `given`."""
    head = file.read(_BLOCK)
    named = _checked(given) if given else None
    marked = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)
    if encoding := marked or named or _unmarked_utf16(head):
        return encoding
    if max(len(_CONTROL.findall(head)) * 20, head.count(0) * 2) > max(len(head), 20):
        raise UsageError(
            f"{name} is not text, xlsx or Parquet. Save it as JSON Lines or CSV, in UTF-8."
        )
    if encoding := _narrow(_lines_beyond_ascii(head, file)):
        return encoding
    raise UsageError(
        f"{name} is not in UTF-8, UTF-16, GB18030 or Windows-1252. Save it as UTF-8, or name its "
        "encoding, as in --encoding big5."
    )


def _checked(given: str) -> str:
    try:
        b"a".decode(given, "ignore")
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding takes a name such as utf-8, gb18030, big5 or cp1251, not {given!r}"
        ) from None
    name = codecs.lookup(given).name
    return name + "-le" * (name in ("utf-16", "utf-32"))  # Only used where there is no mark.


def _unmarked_utf16(head: bytes) -> str | None:
    zeros = head.count(0)
    if zeros < 2 or zeros * (4 if _is_utf8(head) else 200) < len(head):
        return None
    texts = {name: _decoded(head, name) for name in ("utf-16-le", "utf-16-be")}
    name = max(texts, key=lambda name: len(texts[name].encode("ascii", "ignore")))
    text = texts[name]
    ascii_is_wide = len(text.encode("ascii", "ignore")) * 3 > zeros * 2
    faults = text.count("\0") + text.count("\ufffd") + len(re.findall("[\ue000-\uf8ff]", text))
    return name if ascii_is_wide and faults * 50 < len(text) else None


def _lines_beyond_ascii(block: bytes, file: IO[bytes]) -> list[bytes]:
    lines: list[bytes] = []
    for _ in range(_MOST_BLOCKS):
        block += file.readline(_BLOCK)
        if not block.isascii():
            lines += (line for line in block.splitlines() if not line.isascii())
        if sum(map(len, lines)) > _BLOCK or not (block := file.read(_BLOCK)):
            break
    return lines


def _narrow(lines: list[bytes]) -> str | None:
    data = b"\n".join(lines) + b"\n"
    text = _decoded(data, "utf-8")
    faults = text.count("\ufffd") - data.count("\ufffd".encode())
    if not faults or _beyond_ascii(text) > 2 * faults:
        return "utf-8"  # Its few broken lines will be reported one by one.
    chinese, western = _decoded(data, "gb18030"), _decoded(data, "cp1252")
    odd_western = sum(map(len, _ODD_WESTERN.findall(western)))
    if len(_ODD_CHINESE.findall(chinese)) <= odd_western and _reads_as_chinese(chinese):
        return "gb18030"
    if any(map(_is_utf8, lines)) and sum(map(_is_utf8, lines)) * 10 > len(lines):
        return "utf-8"  # A mixture, in which either choice would garble some lines.
    return "cp1252" if odd_western * 3 <= _beyond_ascii(western) else None


def _reads_as_chinese(text: str) -> bool:
    """Big5, Shift JIS, Korean and Cyrillic all decode as GB18030, but into rare characters."""
    if text.count("\ufffd") * 20 > _beyond_ascii(text):
        return False
    han = _HAN.findall(text)[:2000]
    codes = [character.encode("gb2312", "ignore") for character in han]
    common = sum(
        b"\xb0" <= code < b"\xd8" or b"\xa4" <= character.encode("big5", "ignore") < b"\xc7"
        for character, code in zip(han, codes, strict=True)
    )
    korean = len(set(han)) > 20 and sum(code > b"\xc9" for code in codes) * 50 < len(han)
    return common * 4 >= len(han) * 3 and not korean  # Hangul's codes end at 0xC8.


def _decoded(data: bytes, encoding: str) -> str:
    """A character that the end of the sample cuts in two is no fault."""
    return codecs.getincrementaldecoder(encoding)("replace").decode(data)


def _is_utf8(data: bytes) -> bool:
    return "\ufffd" not in _decoded(data + b"\n", "utf-8")


def _beyond_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))
