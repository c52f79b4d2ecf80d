"""The file that `predict` or `embed` writes. No TensorFlow, so a wrong path is refused at once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, BinaryIO

from trainer import storage
from trainer.data import sources
from trainer.models import hub
from trainer.serving.settings import WritingSettings

if TYPE_CHECKING:
    from trainer.distributed.ranks import Ranks


def check(settings: WritingSettings) -> None:
    reads = {"--data": sources.names(settings.data), "--model": hub.own_files(settings.model)}
    storage.check_output([settings.output], reads, overwrite=settings.overwrite)


@contextmanager
def opened(settings: WritingSettings, ranks: Ranks) -> Iterator[BinaryIO | None]:
    """A file for rank 0, which appears only when it is whole. The other ranks get None."""

    def open_file() -> BinaryIO:
        check(settings)
        if storage.is_remote(settings.output):
            storage.check_writable(settings.output.rpartition("/")[0])
        return stack.enter_context(storage.writing(settings.output, sources.names(settings.data)))

    with ExitStack() as stack:
        yield ranks.on_first(open_file)
        ranks.on_first(lambda: check(settings))  # Another command may have written it meanwhile.
        ranks.together(stack.close)
