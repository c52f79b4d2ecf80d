"""Copy an S3 file or folder into this machine's cache, once however many ranks ask.

The copy is at `CACHE/s3/SOURCE/VERSION/NAME`, where SOURCE is a hash of the path and VERSION a
hash of the ETags and sizes. A version gets its name by a rename, so one that exists is whole.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from trainer.cache import cache_folder
from trainer.errors import UsageError
from trainer.storage import disk, paths, s3, s3_transfer, search
from trainer.storage.errors import Replaced
from trainer.storage.progress import Progress

_KEEP_SECONDS = 24 * 3600  # A replaced version may still be in use by another job.


def fetch(path: str) -> Path:
    for _ in range(2):
        with suppress(Replaced):
            return _fetch_current(path)
    return _fetch_current(path)


def _fetch_current(path: str) -> Path:
    name = path.rstrip("/").rpartition("/")[2]
    files = _files(path, name)
    home = cache_folder("s3") / _digest(path.rstrip("/"))
    version = home / _digest(sorted((n, found.size, found.etag) for n, found in files.items()))
    try:
        if not _is_whole(version, files):
            home.mkdir(0o700, exist_ok=True)  # Other users may have no right to the bucket.
            with FileLock(home / "lock"):  # The system frees it if its holder is killed.
                if not _is_whole(version, files):
                    _drop_stale(home, version)
                    _download(path, files, home / "partial")
                    (home / "partial").rename(version)
        os.utime(version)
    except OSError as error:
        problem = disk.failure(f"download {path} to", str(home.parent), error)
        raise type(problem)(f"{problem} TRAINER_CACHE moves the cache.") from error
    return version / name


def _files(path: str, name: str) -> dict[str, s3_transfer.Entry]:
    """What to download, by its name in the copy."""
    if found := s3.entry(path):
        files = {name: found}
    else:
        start = len(paths.join(path, ""))
        files = {f"{name}/{found.path[start:]}": found for found in s3.entries(path)}
    if not files:
        raise search.not_found(path)
    for relative, found in files.items():
        if ".." in relative.split("/"):
            raise UsageError(f"cannot download {found.path}: its key holds `..`. Rename it.")
    return files


def _is_whole(version: Path, files: dict[str, s3_transfer.Entry]) -> bool:
    """Whether a cached copy has every file at its full size. Disk cleaners remove single files."""
    try:
        return all((version / name).stat().st_size == found.size for name, found in files.items())
    except FileNotFoundError:
        return False


def _drop_stale(home: Path, version: Path) -> None:
    for folder in home.iterdir():
        unused = time.time() - folder.stat().st_mtime > _KEEP_SECONDS
        if folder.is_dir() and (unused or folder.name in ("partial", version.name)):
            shutil.rmtree(folder)


def _download(path: str, files: dict[str, s3_transfer.Entry], folder: Path) -> None:
    try:
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
        wanted = {folder / name: found for name, found in files.items() if found.size}
        with Progress(path, sum(found.size for found in files.values())) as progress:
            s3_transfer.download(path, wanted, progress.advance)
        for target in wanted:
            with target.open("rb") as file:
                os.fsync(file.fileno())
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
