"""Run a model over a file of any size, a chunk at a time, into one output file."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np

from trainer import console, storage
from trainer.data import stream
from trainer.data.tagging import Tagging
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.progress import progress
from trainer.serving.forward import chunk_size
from trainer.serving.loaded import Loaded
from trainer.serving.settings import InferenceSettings
from trainer.text.tokenizer import Tokenizer
from trainer.text.tokens import Tokens


def count_rows(settings: InferenceSettings, ranks: Ranks, tagging: Tagging | None = None) -> int:
    """A quick first pass, which finds a bad row before the slow work and gives the time left."""
    chunks = stream.chunks(settings.data, settings.read, chunk_size(ranks), tagging)
    return ranks.together(lambda: sum(map(len, chunks)))


@contextmanager
def output_file(path: str, data: str, ranks: Ranks) -> Iterator[BinaryIO | None]:
    """A file for rank 0, which appears only when it is whole. The other ranks get None."""

    def open_file() -> BinaryIO:
        if os.path.realpath(path) in map(os.path.realpath, storage.expand(data)):
            raise UsageError(f"--output {path} is the file being read. Choose another name.")
        if storage.is_remote(path):
            storage.check_writable(path.rpartition("/")[0])
        return stack.enter_context(storage.writing(path))

    with ExitStack() as stack:
        yield ranks.on_first(open_file)
        ranks.together(stack.close)


def outputs(
    settings: InferenceSettings,
    model: Loaded,
    tokenizer: Tokenizer,
    total: int,
    tagging: Tagging | None = None,
) -> Iterator[tuple[list[stream.Row], np.ndarray]]:
    """Each chunk's rows and outputs, in input order."""
    ranks = model.session.ranks
    chunks = stream.chunks(settings.data, settings.read, chunk_size(ranks), tagging)

    def read() -> list[stream.Row] | None:
        with console.redirected(lambda line: None):  # The first pass has said it all.
            return next(chunks, None)

    def take(numbers: np.ndarray) -> Tokens:
        assert rows is not None
        return tokenizer.encode_rows([rows[number] for number in numbers])

    done = 0
    with row_progress(total) as advance:
        while rows := ranks.together(read):
            yield rows, model.forward.spread(model.session, np.arange(len(rows)), take)
            done += len(rows)
            advance(done)


@contextmanager
def row_progress(total: int) -> Iterator[Callable[[int], None]]:
    began = time.perf_counter()

    def advance(done: int) -> None:
        rate = done / (time.perf_counter() - began)
        show(done, f"{rate:,.1f} rows/s  {console.duration((total - done) / rate)} left", True)

    with progress("row", total) as show:
        yield advance
