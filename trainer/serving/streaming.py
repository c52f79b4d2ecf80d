"""The input of `predict` and `embed`, which may be of any size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from trainer import console
from trainer.data import stream
from trainer.data.schema import Schema
from trainer.distributed.ranks import Ranks
from trainer.inference.forward import chunk_size
from trainer.progress import row_progress
from trainer.serving.settings import InferenceSettings
from trainer.serving.spool import Spool
from trainer.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class InputRows:
    """The rows of `--data`, which rank 0 has parsed and put aside in `spool`."""

    count: int
    spool: Spool
    ranks: Ranks

    def chunks(self, compile_seconds: Callable[[], float]) -> Iterator[list[stream.Row]]:
        """Every rank gets every chunk, in input order. Only rank 0's rows have their `cells`."""
        chunks, done = iter(self.spool), 0
        with row_progress(self.count, compile_seconds) as advance:
            while done < self.count:
                whole = self.ranks.on_first(lambda: next(chunks)) or []
                rows = self.ranks.gather([row._replace(cells=None) for row in whole])[0]
                yield whole or rows
                done += len(rows)
                advance(done)


@contextmanager
def input_rows(
    settings: InferenceSettings,
    ranks: Ranks,
    tokenizer: Tokenizer,
    schema: Schema | None = None,
    *,
    keep_cells: bool = False,
    inspect: Callable[[list[stream.Row]], None] = lambda rows: None,
) -> Iterator[InputRows]:
    """Parse all rows first, which finds a bad one before the slow work and gives the time left.

    On rank 0, `inspect` sees each chunk as it is parsed, and may refuse it.
    """

    def parse() -> int:
        count, truncated, size = 0, 0, chunk_size(ranks)
        for rows in stream.chunks(settings.data, settings.read, size, schema, keep_cells):
            inspect(rows)
            count += len(rows)
            truncated += tokenizer.count_truncated(rows)
            spool.add(rows)
        warn_of_cuts(truncated, count, tokenizer)
        return count

    with closing(Spool(f"the rows of {settings.data}")) as spool:
        yield InputRows(ranks.from_first(parse), spool, ranks)


def warn_of_cuts(truncated: int, count: int, tokenizer: Tokenizer) -> None:
    if truncated:
        console.warn(
            f"{truncated:,} of {count:,} rows are too long, and the model misses their end. It "
            f"reads {tokenizer.max_length:,} tokens at a time."
        )
