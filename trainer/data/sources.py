"""The files that a path stands for, as bytes on this machine."""

from __future__ import annotations

import bz2
import gzip
import hashlib
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from trainer import launcher, storage
from trainer.errors import TrainerError, UsageError
from trainer.storage import disk

_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_BESIDE_CLASSES = re.compile(r"/(readme[^/]*|licen[cs]e[^/]*|urls_\w+\.txt|\w+\.feat)$", re.I)


@dataclass(frozen=True)
class Source:
    name: str  # as the user knows it
    local: Path
    spool: IO[bytes] | None = None  # keeps the copy of a pipe alive
    members: tuple[Source, ...] = ()  # the texts, if this is a folder with a folder for each class

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed. Faults met inside the block are explained too."""
        with self._explained(), self.local.open("rb") as file:
            head = file.peek(16)
            opener = next((f for magic, f in _COMPRESSIONS.items() if re.match(magic, head)), None)
            if opener is None:
                yield file
            else:
                with opener(file) as unpacked:
                    yield unpacked

    def sha256(self) -> str:
        if self.members:
            parts = [(member.name.split("/")[-2], member.sha256()) for member in self.members]
            return hashlib.sha256(ascii(parts).encode()).hexdigest()
        with self._explained(), self.local.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno:
                raise disk.failure("read", self.name, error) from error
            raise UsageError(
                f"{self.name} is damaged or cut short ({error}). Copy or compress it again."
            ) from None


def find(path: str) -> list[Source]:
    """A file, the files of a folder, or those that match a pattern; on a disk or in S3."""
    if members := tuple(map(_source, _in_class_folders(path))):
        return [Source(path, members[0].local, members=members)]
    return [_source(name) for name in storage.expand(path)]


def names(path: str) -> list[str]:
    """The files that `find` would read, without fetching them."""
    return _in_class_folders(path) or storage.expand(path)


def _in_class_folders(path: str) -> list[str]:
    """The text files in the folder's folders, if it has several and no data files of its own."""
    with suppress(storage.NotFound):
        if not all(_BESIDE_CLASSES.search(name) for name in storage.expand(path)):
            return []
    try:
        found = storage.expand(storage.join(path, "*/*"))
    except TrainerError:  # Expanding the path itself then reports the cause.
        return []
    folders = {name.split("/")[-2] for name in found}
    texts = all(Path(name).suffix.lower() in (".txt", "") for name in found)
    return found if texts and len(folders) > 1 and "train" not in folders else []


def fingerprint(sources: Sequence[Source]) -> str:
    """One file's SHA-256, or that of several files' hashes in order. Names play no part."""
    hashes = [source.sha256() for source in sources]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256(" ".join(hashes).encode()).hexdigest()


def check_unchanged(sources: Sequence[Source], expected: str) -> None:
    if fingerprint(sources) != expected:
        raise TrainerError(
            f"{describe(sources)} changed while it was being read. "
            "Wait until it is written, then run the same command again."
        )


def describe(sources: Sequence[Source]) -> str:
    others = len(sources) - 1
    return sources[0].name + (f" and {others:,} more" if others else "")


def _source(name: str) -> Source:
    local = storage.fetch(name)
    if local.is_file():
        return Source(name, local)
    if (launcher.launched_size() or 1) > 1:
        raise UsageError(f"{name} is a pipe, which several ranks cannot read. Save it to a file.")
    # Detecting the form of a file reads its start several times, which a pipe does not allow.
    spool = tempfile.NamedTemporaryFile(prefix="trainer-")  # noqa: SIM115
    try:
        with local.open("rb") as pipe:
            shutil.copyfileobj(pipe, spool)
        spool.flush()
    except OSError as error:
        raise disk.failure("copy", name, error) from error
    return Source(name, Path(spool.name), spool)
