"""The files that a path stands for: a file, a pattern, or a data set's folder with its splits."""

from __future__ import annotations

import bz2
import gzip
import hashlib
import io
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import unquote

from trainer import launcher, storage
from trainer.data.settings import DataSettings
from trainer.errors import TrainerError, UsageError
from trainer.storage import disk

if TYPE_CHECKING:
    from trainer.storage.s3_transfer import Entry

# What stands beside the rows in a folder from the hub, `datasets`, Spark or IMDb.
_NO_ROWS = re.compile(
    r"(^|/)((readme|licen[cs]e|citation)(\.\w+)?|dataset_(infos?|dict)\.json|state\.json"
    r"|_(success|committed|started|manifest|metadata|common_metadata|temporary/|delta_log/).*"
    r"|urls_\w+\.txt|[^/]+\.(feat|crc|py)|cache-\w+\.arrow)$",
    re.IGNORECASE,
)
_SPLIT = re.compile(
    r"(?<![a-z])(?:(?P<train>train(ing)?)|(?P<test>test(ing)?)|(?P<dev>dev|val(id(ation)?)?))"
    r"(?![a-z])",
    re.IGNORECASE,
)
_BEIR = ("queries.jsonl", "corpus.jsonl")
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")


class _Zstd(io.RawIOBase):
    """Arrow's stream, which goes back to its start by opening the file again."""

    def __init__(self, reopen: Callable[[], IO[bytes]]) -> None:
        self._reopen = reopen
        self.seek(0)

    def seek(self, offset: int, whence: int = 0) -> int:
        import pyarrow

        self._stream = pyarrow.input_stream(self._reopen(), "zstd")
        return 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._stream.readinto(buffer)


_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": _Zstd,
}


def is_compressed(start: bytes) -> bool:
    return any(re.match(magic, start) for magic in _COMPRESSIONS)


@dataclass(frozen=True)
class Source:
    name: str  # as the user knows it
    path: Path | None = None  # None in S3
    spool: IO[bytes] | None = None  # keeps the copy of a pipe alive
    title: str | None = None  # if it is a file of a folder or a pattern, its name among those
    partition: tuple[tuple[str, str], ...] = ()  # the columns in its path, such as `label=x/`
    texts: tuple[Source, ...] = ()  # if it is a folder with a folder for each class
    queries: Source | None = None  # These two are what its ids stand for, in BEIR's layout.
    corpus: Source | None = None
    streamed: bool = False  # whether it is read from S3 without a copy on the disk

    @cached_property
    def local(self) -> Path:
        """The file on this machine. One in S3 is downloaded."""
        return self.path or storage.fetch(self.name)

    @cached_property
    def size(self) -> int:
        if self.texts:
            return sum(text.size for text in self.texts)
        with self.explained():
            return self.path.stat().st_size if self.path else self._entry.size

    @cached_property
    def stamp(self) -> str:
        """Changes when the content does, and is known without reading it."""
        if self.texts:
            return _hash(ascii([(text.title, text.stamp) for text in self.texts]))
        with self.explained():
            version = self.path.stat().st_mtime_ns if self.path else self._entry.etag
        others = [each.stamp for each in (self.queries, self.corpus) if each]
        return ascii([self.size, version, *self.partition, *others])

    @cached_property
    def _entry(self) -> Entry:
        return storage.entry(self.name)

    def stored(self, block: int = 2 << 20) -> IO[bytes]:
        """The bytes as they are stored."""
        if self.streamed and not self.path:
            return storage.streamed(self._entry, block)
        return self.local.open("rb")

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed. Faults met inside the block are explained too."""
        with self.explained(), self.stored() as file:
            head = file.read(16)
            file.seek(0)
            opener = next((f for magic, f in _COMPRESSIONS.items() if re.match(magic, head)), None)
            with opener(self.stored if opener is _Zstd else file) if opener else file as unpacked:
                yield unpacked

    def sha256(self) -> str:
        if self.texts:
            return _hash(ascii([(text.name.split("/")[-2], text.sha256()) for text in self.texts]))
        with self.explained(), self.local.open("rb") as file:
            own = hashlib.file_digest(file, "sha256").hexdigest()
        others = [*self.partition, *(each.sha256() for each in (self.queries, self.corpus) if each)]
        return _hash(ascii([own, others])) if others else own

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno:
                raise disk.failure("read", self.name, error) from error
            raise UsageError(
                f"{self.name} is damaged or cut short ({error}). Copy or compress it again."
            ) from None


def find(path: str, split: str | None = None) -> list[Source]:
    """On a disk or in S3. Of a folder that has splits, all files or only those of one."""
    titles = _in_folder(path)
    if not titles:
        return listed(path)
    if "prepared.json" in titles:
        raise UsageError(
            f"{path} was written by `trainer prepare`, and only --train takes that. "
            "Give the original files."
        )

    def source(title: str) -> Source:
        partition = tuple((key, unquote(value)) for key, value in _PARTITION.findall(title))
        return replace(_source(storage.join(path, title)), title=title, partition=partition)

    if by_split := _by_split(path, titles) if split else None:
        wanted = "dev" if split == "test" and split not in by_split else split
        if wanted not in by_split:
            raise UsageError(f"{path} has no {split} split, only {' and '.join(by_split)}.")
        chosen = by_split[wanted]
    else:
        chosen = _with_rows(titles)
    if _is_beir(titles):
        queries, corpus = map(source, _BEIR)
        return [replace(source(title), queries=queries, corpus=corpus) for title in chosen]
    files = [source(title) for title in chosen]
    folders = {Path(title).parent.name for title in chosen}
    is_partitioned = any(file.partition for file in files)
    if len(folders) > 1 and "train" not in folders and _are_texts(chosen) and not is_partitioned:
        return [Source(path, files[0].path, texts=tuple(files))]
    # Spark's marker is part of the fingerprints of stored runs. Where it is empty, it does no harm.
    marks = [replace(source(title), title=None) for title in titles if title == "_SUCCESS"]
    empty = [mark for mark in marks if not mark.size]
    return sorted(files + empty, key=lambda file: file.name)


def listed(path: str) -> list[Source]:
    """A file, those that match a pattern, or all those directly in a folder."""
    found = map(_source, storage.expand(path))
    return [file if file.name == path else replace(file, title=file.name) for file in found]


def first(path: str, split: str | None = None) -> Source:
    """A file that shows the columns of all."""
    files = streamed(find(path, split))
    return next((file for file in files if file.size), files[0])


def streamed(files: Sequence[Source]) -> list[Source]:
    """The same files, for reading a part of them: none is downloaded."""
    return [replace(file, streamed=True) for file in files]


def names(path: str) -> list[str]:
    """The files that `find` may read, without fetching them."""
    return [storage.join(path, title) for title in _in_folder(path)] or storage.expand(path)


def with_splits(data: DataSettings) -> DataSettings:
    """If `--train` is a folder that also has dev or test rows, it stands for those too."""
    found = _by_split(data.train, _in_folder(data.train)) if data.train else {}
    dev = data.train if "dev" in found and not data.folds else None
    test = data.train if "test" in found else None
    return replace(data, dev=data.dev or dev, test=data.test or test)


def fingerprint(sources: Sequence[Source]) -> str:
    """One file's SHA-256, or that of several files' hashes in order. Names play no part."""
    hashes = [source.sha256() for source in sources]
    return hashes[0] if len(hashes) == 1 else _hash(" ".join(hashes))


def check_unchanged(sources: Sequence[Source], expected: str) -> None:
    if fingerprint(sources) != expected:
        raise changed(sources)


def changed(sources: Sequence[Source]) -> TrainerError:
    return TrainerError(
        f"{describe(sources)} changed while it was being read. "
        "Wait until it is written, then run the same command again."
    )


def describe(sources: Sequence[Source]) -> str:
    others = len(sources) - 1
    return sources[0].name + (f" and {others:,} more" if others else "")


def _in_folder(path: str) -> list[str]:
    """A folder's own files or, if the rows are not in those, all below it. Else nothing."""

    def matching(*patterns: str) -> list[str]:
        found = set()
        for pattern in patterns:
            with suppress(storage.NotFound):
                found.update(storage.expand(storage.join(path, pattern) if pattern else path))
        return sorted(name.removeprefix(storage.join(path, "_")[:-1]) for name in found)

    if not storage.exists(path) or (top := matching("")) == [path]:
        return []
    if {*_BEIR} <= {*top} and (judged := matching("qrels/*")):
        return [*_BEIR, *judged]
    if "README.md" in top and (of_hub := matching("data/**")):
        top = of_hub
    found = top if _with_rows(top) else matching("**", "*/*")  # The second follows links.
    return found if _with_rows(found) else []


def _is_beir(titles: list[str]) -> bool:
    return tuple(titles[:2]) == _BEIR


def _are_texts(titles: list[str]) -> bool:
    return all(Path(title).suffix.lower() in (".txt", "") for title in titles)


def _with_rows(titles: list[str]) -> list[str]:
    return [title for title in titles[2 * _is_beir(titles) :] if not _NO_ROWS.search(title)]


def _by_split(path: str, titles: list[str]) -> dict[str, list[str]]:
    """Nothing, unless the names of the files or their folders tell several splits apart."""
    titles, found = _with_rows(titles), dict[str, list[str]]()
    # Among many documents, a "blood-test.txt" is no split.
    by_chance = _are_texts(titles) and 2 * sum(bool(_SPLIT.search(x)) for x in titles) < len(titles)
    for title in titles:
        named = _SPLIT.search(title.rpartition("/")[0] if by_chance else title)
        found.setdefault(str(named.lastgroup) if named else "", []).append(title)
    unnamed = found.pop("", [])
    if unnamed and len(found) > 1:
        raise UsageError(
            f"{path} has {' and '.join(found)} splits, and {unnamed[0]} belongs to none. Give "
            "--train, --dev and --test each its own file or pattern, such as "
            f"'{storage.join(path, 'train*')}'. To read all as one, give "
            f"'{storage.join(path, '**')}'."
        )
    return found if len(found) > 1 else {}


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _source(name: str) -> Source:
    if storage.is_remote(name):
        return Source(name)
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
