"""Where a command puts its rows: in one file, or in a folder of parts.

No TensorFlow, so that a wrong path is refused at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

from trainer import overlap, storage
from trainer.data import sources
from trainer.data.stream import Part
from trainer.distributed import parts
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.models import hub
from trainer.serving.mine_settings import MineSettings
from trainer.serving.settings import SuspectsSettings, WritingSettings
from trainer.serving.spool import Spool
from trainer.settings import flatten

if TYPE_CHECKING:
    from trainer.serving.output.base import Format

Writing = WritingSettings | SuspectsSettings | MineSettings


def check(settings: WritingSettings) -> None:
    if not settings.in_parts:
        _check_path(settings, _reads(settings))


def check_file(settings: Writing) -> list[str]:
    """Raise now if the file could not be written. Returns the files that it will quote."""
    _check_path(settings, reads := _reads(settings))
    if storage.is_remote(path := settings.output):
        storage.check_writable(path.rpartition("/")[0])
    return [name for flag in reads if flag != "--model" for name in reads[flag]]


def _check_path(settings: Writing, reads: storage.Reads) -> None:
    path = settings.output
    if path.endswith("/") or (not storage.is_remote(path) and storage.fetch(path).is_dir()):
        other = ", or end it with a slash to write parts" * isinstance(settings, WritingSettings)
        raise UsageError(f"--output {path} is a folder. Name a file{other}.")
    storage.check_output([path], reads, overwrite=settings.overwrite)


def _reads(settings: Writing) -> storage.Reads:
    given = flatten(settings)
    data = {f"--{key}": sources.names(given[key]) for key in ("data", "corpus") if given.get(key)}
    return {**data, "--model": hub.own_files(settings.model)}


class File:
    """Each rank puts its chunks aside, and rank 0 joins them. It appears only when it is whole."""

    def __init__(
        self, settings: WritingSettings, form: Format, ranks: Ranks, stack: ExitStack
    ) -> None:
        def open_file() -> BinaryIO:
            return stack.enter_context(storage.writing(settings.output, check_file(settings)))

        self._settings, self._form, self._ranks, self._stack = settings, form, ranks, stack
        self._file = ranks.on_first(open_file)
        self._chunks = stack.enter_context(closing(Spool(f"the rows for {settings.output}")))

    @contextmanager
    def writing(self) -> Iterator[Callable[[Any], None]]:
        """Yields what takes this rank's chunks in order, with None after each part."""
        yield lambda chunk: None if chunk is None else self._chunks.add(chunk)

    def finish(self) -> None:
        ranks, own = self._ranks, iter(self._chunks)
        for rank, count in list(enumerate(ranks.gather(len(self._chunks))))[1:]:
            for _ in range(count):
                chunk = ranks.gather(next(own) if rank == ranks.rank else None)[rank]
                if self._file:
                    self._chunks.add(chunk)
        ranks.together(lambda: self._file and self._form.write(self._file, self._chunks))
        ranks.on_first(lambda: check(self._settings))  # Another command may have written it since.
        ranks.together(self._stack.close)


class Folder:
    """Each rank stores its own parts, and leaves out those that an earlier job has stored."""

    def __init__(
        self,
        settings: WritingSettings,
        form: Format,
        ranks: Ranks,
        inputs: Sequence[Part],
        identity: Mapping[str, Any],
    ) -> None:
        self._form, self._ranks, self._inputs = form, ranks, inputs
        self._folder = parts.Folder(settings.output, ranks)
        names = [parts.name(number, form.SUFFIX) for number in range(len(inputs))]
        reads = ranks.on_first(lambda: _reads(settings))
        self.mine = self._folder.begin("output folder", identity, names, settings.overwrite, reads)
        self.missing, self._paths = self._folder.missing, list(map(self._folder.file, names))

    @contextmanager
    def writing(self) -> Iterator[Callable[[Any], None]]:
        """As for a `File`. A part is stored while the next one is computed."""
        numbers, content = iter(self.mine), f"the rows for {self._folder.path}"
        chunks = Spool(content)

        def add(chunk: Any) -> None:
            nonlocal chunks
            if chunk is not None:
                return chunks.add(chunk)
            number, whole, chunks = next(numbers), chunks, Spool(content)
            start(lambda: self._store(number, whole))

        try:
            with overlap.behind() as start:
                yield add
        finally:
            chunks.close()

    def finish(self) -> None:
        self._form.align(self._paths, self._ranks)
        self._folder.finish()

    def _store(self, number: int, chunks: Spool) -> None:
        quotes = [piece.source.name for piece in self._inputs[number]]
        with closing(chunks), storage.writing(self._paths[number], quotes) as file:
            self._form.write(file, chunks)
