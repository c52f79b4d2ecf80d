"""CSV, TSV and plain text."""

from __future__ import annotations

import csv
import heapq
import itertools
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from trainer.data import names
from trainer.data.readers import header
from trainer.data.readers.text import HEAD, Lines, TextFile
from trainer.data.settings import ReadSettings
from trainer.data.table import LONGEST_RECORD, SAMPLE, Cut, Record, Table, peek
from trainer.errors import UsageError

_FORMS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_WORDS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "none": ""}
_ONE_COLUMN = "\x1f"  # A delimiter that no text holds.
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\r?(\n|$)', re.IGNORECASE)
# Every cell is in quotes, or one that is has a doubled quote inside.
_QUOTED_BY_A_WRITER = re.compile(r'^"[^\t]*"(\t"[^\t]*")+$|(^|\t)"[^\t]*""')
_QUOTED_CELL = re.compile(
    r'^"([^"]*+"")*+[^"]*+"[,;|]\S|[,;|]"([^"]*+"")*+[^"]*+"$'
)  # first or last
_ESCAPE = re.compile(r'\\([\\"])')
_ROW_NAMES = re.compile(r'".*"\n"\d+"([\t ,;])')  # a quoted header, and a row's number below it
_ENOUGH_EVIDENCE = 200  # lines with quotes
_QUIET = 1 << 16  # characters; see `_to_record`


def read(text: TextFile, read: ReadSettings, labelled: bool) -> Table:
    declared, escaped = _SEP_LINE.match(text.head), _has_escaped_quotes(text, read)

    def prepared(lines: Lines) -> Lines:
        return _with_doubled_quotes(lines) if escaped else lines

    def lines() -> Lines:
        return prepared(itertools.islice(text.lines(), 1 if declared else 0, None))

    if read.delimiter is not None:
        delimiter = given(read.delimiter)
    else:
        delimiter = declared[1] if declared else _delimiter(text.name, lines(), read, labelled)
    quotes, is_split = read.quotes, delimiter not in ("", _ONE_COLUMN)
    if is_split:
        if quotes is None:
            quotes = delimiter != "\t" or escaped or not _has_quote(text) or _uses_quotes(lines())
        form = _FORMS.get(delimiter, f"columns split at {delimiter!r}")
        form += " (quotes are text)" if not quotes else ' (\\" is a quote)' * escaped
        cut = _cut(text, prepared, delimiter, quotes)
        table = header.table(form, _rows(lines(), delimiter, quotes), read, cut=cut)
    else:
        named = bool(delimiter or read.header)
        if named or labelled or read.delimiter is not None:
            table = _one_column(lines(), named, quotes := named if quotes is None else quotes)
        else:
            start = _start(lines())
            quotes = _is_one_quoted_column(start) if quotes is None else quotes
            table = _plain_text(text.name, start, lines(), read, quotes)
        table.cut = _cut(text, prepared, _ONE_COLUMN, quotes)
    table.top = max(table.top, 1 if declared else 0)
    return table


def _cut(
    text: TextFile, prepared: Callable[[Lines], Lines], delimiter: str, quotes: bool
) -> Cut | None:
    is_whole_line = delimiter == _ONE_COLUMN

    def parse(lines: Lines, count: int) -> Iterator[Record]:
        queue = _Queue(prepared(lines))
        rows = _split(queue, delimiter, quotes, is_whole_line, last=count)
        yield from rows if is_whole_line else _filled(rows)
        if queue.taken > count:
            raise UsageError(
                f"{text.name} cannot be shared out: it has next to no quotes, but a very long "
                "quoted cell of several lines. Save it as JSON Lines or Parquet."
            )

    patience = LONGEST_RECORD if quotes and text.head.count('"') else _QUIET * quotes
    return text.cut(parse, lambda lines: _to_record(prepared(lines), delimiter, quotes, patience))


def _to_record(lines: Lines, delimiter: str, quotes: bool, patience: int) -> int | None:
    """After how many of these lines a row starts, whether or not they start inside a quoted cell.

    Both are tried, until they end a row at the same line. After `patience` characters without a
    quote, no cell is taken to be open. Whoever reads the part before finds out if one was.
    """

    def until_quiet() -> Lines:
        quiet = 0
        for number, line in lines:
            yield number, line
            quiet = 0 if quotes and '"' in line else quiet + len(line)
            if quiet > patience and re.search(r"\w", line):
                return

    def ends(lines: Lines) -> Iterator[int]:
        queue = _Queue(lines)
        rows = _split(queue, delimiter, quotes)
        # An empty row goes with the next, and a stray quote has a hold on the lines it looked at.
        sound = (row for row in rows if not row.problem and "".join(row.values).strip())
        return (queue.taken for _ in sound if queue.taken and not queue.returned)

    outside, inside = itertools.tee(until_quiet())
    both = heapq.merge(ends(outside), ends(itertools.chain([(0, '"')], inside)))
    return next((one for one, other in itertools.pairwise(both) if one == other), None)


def given(word: str) -> str:
    delimiter = _WORDS.get(word.lower(), word)
    if len(delimiter) > 1 or delimiter in ('"', "\n", "\r"):
        raise UsageError(f"--delimiter takes one character, tab or none, not {word!r}")
    return delimiter


def _plain_text(
    name: str, start: list[tuple[int, str]], lines: Lines, read: ReadSettings, quoted: bool
) -> Table:
    """One text a line, unless the file is a one-column CSV, which may have a header."""
    first, *rest = [line for _, line in start if line.strip()] or [""]
    if read.header is None and read.quotes is None and quoted and header.may_be_title(first):
        raise UsageError(
            f"{name} looks like a CSV file of one column. Add --header if {first!r:.40} is that "
            f"column's name, or else --no-header.{read.aside('--header')}"
        )
    table = _one_column(lines, False, quoted)
    if quoted and read.quotes is None:
        table.form = "one quoted column"
    header.warn_of_title(table, [first, *rest], read)
    return table


def _is_one_quoted_column(start: list[tuple[int, str]]) -> bool:
    """Whether the lines are quoted just where a CSV writer must quote, and somewhere."""
    rows, lines = list(_split(_Queue(start), ",", True))[: SAMPLE // 2], dict(start)
    if any(row.problem or len(row.values) > 1 for row in rows):
        return False
    filled = [row for row in rows if row.values]
    quoted = [lines[row.line].startswith('"') for row in filled]
    return any(quoted) and quoted == [bool(re.search('[,"\n]', row.values[0])) for row in filled]


def _one_column(lines: Lines, named: bool, quotes: bool) -> Table:
    records = _split(_Queue(lines), _ONE_COLUMN, quotes, keep_broken=True)
    top = next(filter(header.filled, records), None) if named else None
    form, title = "one column" if named else "plain text", top.values[0].strip() if top else ""
    return Table(form, {0: title}, *peek(records), plain=True, top=top.line if top else 0)


def _delimiter(name: str, lines: Lines, read: ReadSettings, labelled: bool) -> str:
    """The delimiter that gives a header of usual names, or else the evenest rows."""
    start = _start(lines)
    _refuse_row_names(name, start)
    tried = _by_delimiter(start)
    even = {delimiter: _evenness(rows) for delimiter, rows in tried.items()}
    for delimiter in sorted(tried, key=lambda delimiter: -even[delimiter]):
        rows = [row for row in tried[delimiter] if not row.problem]
        top = header.find(rows, read, guess=False)
        if top and len(top.row.values) > 1 and (labelled or _heads(top.row, rows)):
            return delimiter
    first = next((names.plain(line.strip('" ')) for _, line in start if line.strip()), "")
    usual = itertools.chain(*names.TEXT, [names.plain(read.text_column or "text")])
    if read.header is not False and first in usual and not first.isdigit():
        return _ONE_COLUMN
    if even["\t"] >= (0.5 if labelled else 0.8):
        return "\t"
    best, second = sorted(even, key=lambda delimiter: -even[delimiter])[:2]
    wanted = labelled or read.pair_column or read.id_column or read.text_column not in (None, "0")
    if even[best] < (0.5 if wanted else 0.95):
        return ""
    if not wanted and _is_prose(start, best, tried[best]):
        return ""
    if even[best] == even[second]:
        raise UsageError(
            f"{name}: both {best!r} and {second!r} split every line alike, and no header tells "
            f"which stands between the columns. Choose with --delimiter.{read.aside('--delimiter')}"
        )
    return best


def _refuse_row_names(name: str, start: list[tuple[int, str]]) -> None:
    """R's `write.table` begins each row with its number, and the header has no cell for that."""
    numbered = _ROW_NAMES.match("\n".join(line for _, line in start[:2]))
    if not numbered:
        return
    rows = [row.values for row in _rows(start, numbered[1], True) if not row.problem]
    if len(rows) < 2:
        return
    header, *below = rows
    if all(len(row) == len(header) + 1 and row[0].isdecimal() and row[-1] for row in below):
        raise UsageError(
            f"{name}, line {start[1][0]}: the rows begin with row names, for which the header has "
            "no cell. In R, save the table with write.csv."
        )


def _start(lines: Lines) -> list[tuple[int, str]]:
    start, size = [], 0
    for numbered in lines:
        start.append(numbered)
        size += len(numbered[1])
        if len(start) == SAMPLE or size > HEAD:
            break
    return start


def _by_delimiter(start: list[tuple[int, str]]) -> dict[str, list[Record]]:
    return {"\t": _tab_rows(start)} | {mark: list(_rows(start, mark, True)) for mark in ",;|"}


def _has_escaped_quotes(text: TextFile, read: ReadSettings) -> bool:
    """Whether more rows fit if a backslash escapes a quote, as it does for Spark and MySQL."""
    if read.quotes is False or read.delimiter == "none":
        return False
    lines = [(0, line.rstrip()) for line in text.head.split("\n") if '\\"' in line][:SAMPLE]
    both = (_by_delimiter(each).values() for each in (lines, [*_with_doubled_quotes(lines)]))
    plain, escaped = (max(map(_evenness, tried)) for tried in both)
    return escaped > plain


def _with_doubled_quotes(lines: Lines) -> Lines:
    for number, line in lines:
        yield number, _ESCAPE.sub(lambda found: found[1].replace('"', '""'), line)


def _tab_rows(start: list[tuple[int, str]]) -> list[Record]:
    return max((list(_rows(start, "\t", quotes)) for quotes in (True, False)), key=_evenness)


def _evenness(rows: list[Record]) -> float:
    """The share of rows that have the usual number of columns, if that is above one."""
    width = header.usual_width(rows)
    return sum(len(row.values or ()) == width for row in rows) / len(rows) if width > 1 else 0


def _heads(top: Record, rows: list[Record]) -> bool:
    """Whether the rows below fit this header. Plain text may begin `Question, …` too."""
    fit = [len(row.values) >= len(top.values) for row in rows if row.line > top.line]
    known = sum(names.plain(cell) in names.KNOWN for cell in top.values)
    return known > 1 or sum(fit) * 2 >= len(fit)


def _is_prose(lines: Lines, delimiter: str, rows: list[Record]) -> bool:
    """Whether the rows are sentences that hold commas, and not texts with labels."""
    if any(_QUOTED_CELL.search(line) for _, line in lines):
        return False
    if sum(f"{delimiter} " in line for _, line in lines) * 10 > len(rows) * 9:
        return True  # People put a space after a comma; programs do not.
    rows = list(itertools.dropwhile(lambda row: not row.problem and header.filled(row) < 2, rows))
    width = header.usual_width(rows)
    columns = zip(*(row.values for row in rows if len(row.values or ()) == width), strict=True)
    return not any(
        _holds_data(column[len(column) > 2 :], first=at == 0)  # The top cell may be a header.
        for at, column in enumerate(columns)
    )


def _holds_data(column: tuple[str, ...], first: bool) -> bool:
    """Whether a column holds numbers, ids or classes. A first column must repeat more."""
    if len(column) < 2:
        return False
    if all(names.is_numeric(cell) or names.ID_LIKE.fullmatch(cell) or not cell for cell in column):
        return True
    return len(set(column)) * (10 if first else 2) <= len(column)


def _has_quote(text: TextFile) -> bool:
    blocks = itertools.islice(text.blocks(), 256)
    return any('"' in block for block in blocks)


def _uses_quotes(lines: Lines) -> bool:
    """Whether a TSV file was written with CSV's quoting, or its quotes are part of its texts.

    Lines that only one of the two readings explains are counted, and the majority wins.
    """
    lines = iter(lines)
    start = _start(lines)
    width = header.usual_width(_tab_rows(start))
    queue = _Queue(itertools.chain(start, lines))
    for_quotes = against = 0.0
    seen = 0
    for _, line in queue:
        if '"' not in line:
            continue
        cells, more = queue.quoted(line, "\t")
        fits_bare = all(text.count("\t") == width - 1 for text in (line, *(t for _, t in more)))
        if cells is None or len(cells) != width or (more and fits_bare):
            against += fits_bare or line.count("\t") == width - 1
            queue.put_back(more)
        elif not fits_bare or _QUOTED_BY_A_WRITER.search(line):
            for_quotes += 1
        elif any('"' in cell and cell.lstrip()[0] != '"' for cell in line.split("\t")):
            against += 0.001  # Most writers that quote would have quoted this cell.
        if (seen := seen + 1) >= _ENOUGH_EVIDENCE and abs(for_quotes - against) > 10:
            break
    return for_quotes > against or not against


def _rows(lines: Lines, delimiter: str, quotes: bool) -> Iterator[Record]:
    return _filled(_split(_Queue(lines), delimiter, quotes))


def _filled(rows: Iterator[Record]) -> Iterator[Record]:
    """The rows that hold something. An empty row has delimiters, unlike a blank line."""
    empty = 0
    for row in rows:
        if row.problem or "".join(row.values).strip():
            yield row._replace(empty_above=empty) if empty else row
            empty = 0
        else:
            empty += len(row.values) > 1


def _split(
    queue: _Queue, delimiter: str, quotes: bool, keep_broken: bool = False, last: float = math.inf
) -> Iterator[Record]:
    """The rows that start no later than the line `last`."""
    while queue.taken < last and (numbered := next(queue, None)):
        number, line = numbered
        if not quotes or '"' not in line:
            yield Record(number, [line] if keep_broken else line.split(delimiter))
            continue
        cells, more = queue.quoted(line, delimiter)
        if cells is not None:
            yield Record(number, cells)
            continue
        queue.put_back(more)  # A stray quote costs one row, not all up to the next quote.
        problem = "a cell opens with a quote and does not end with one (--no-quotes keeps quotes)"
        yield Record(number, [line]) if keep_broken else Record(number, None, problem)


class _Queue:
    """Lines, from which a quoted cell may take more, and to which they can be returned."""

    def __init__(self, lines: Lines) -> None:
        self._lines = iter(lines)
        self.returned: deque[tuple[int, str]] = deque()
        self.taken = 0  # the last line that was given out and not returned
        self._unclosed_until = 0  # A quote left open before this line is known to stay broken.
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))

    def __iter__(self) -> _Queue:
        return self

    def __next__(self) -> tuple[int, str]:
        numbered = self.returned.popleft() if self.returned else next(self._lines)
        self.taken = numbered[0]
        return numbered

    def put_back(self, lines: list[tuple[int, str]]) -> None:
        self.returned.extendleft(reversed(lines))
        self.taken -= len(lines)

    def quoted(self, line: str, delimiter: str) -> tuple[list[str] | None, list[tuple[int, str]]]:
        """The cells of the record that `line` begins, if it is sound, and the further lines."""
        more: list[tuple[int, str]] = []

        def feed() -> Iterator[str]:
            size = len(line)
            yield line.replace("\r", " ") + "\n"
            for numbered in self if self.taken >= self._unclosed_until else ():
                more.append(numbered)
                if (size := size + len(numbered[1]) + 1) > LONGEST_RECORD:
                    return
                yield numbered[1].replace("\r", " ") + "\n"

        cells = _cells(feed(), delimiter)
        if cells is None and more:
            self._unclosed_until = more[-1][0]
        elif cells is None:  # Spaces may follow a closing quote.
            cells = _cells([re.sub(f'" +(?={re.escape(delimiter)}|$)', '"', line)], delimiter)
        return cells, more


def _cells(lines: Iterable[str], delimiter: str) -> list[str] | None:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != " ")
    try:
        return next(reader)
    except csv.Error:
        return None
