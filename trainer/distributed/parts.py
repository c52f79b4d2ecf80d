"""Work that is cut into parts, which any number of ranks share out, and a later job can finish.

A part is one file, written in one step, so a part that exists is done. The other files begin with
an underscore, which hides them from Spark and Arrow.
"""

from __future__ import annotations

import json
import signal
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn, TypeVar

import numpy as np

from trainer import formats, storage
from trainer.distributed.ranks import Ranks
from trainer.errors import TrainerError, UsageError

MANIFEST, SUCCESS = "_manifest.json", "_SUCCESS"
T = TypeVar("T")


def name(number: int, suffix: str) -> str:
    """Names sort as their numbers do."""
    return f"part-{number:08}{suffix}"


def share(items: Sequence[T], ranks: Ranks) -> Sequence[T]:
    """This rank's run of the items. Neighbours stay together, as they are often of one file."""
    first, end = (-(-len(items) * rank // ranks.size) for rank in (ranks.rank, ranks.rank + 1))
    return items[first:end]


class Folder:
    """On a disk that all ranks share, or in S3. Every rank makes the same calls."""

    def __init__(self, path: str, ranks: Ranks) -> None:
        self.path, self._ranks = path, ranks
        self.missing: list[int] = []  # the parts that this job makes, on all its ranks
        self._manifest, self._names = b"", list[str]()

    def file(self, name: str) -> str:
        return storage.join(self.path, name)

    def begin(
        self,
        kind: str,
        identity: Mapping[str, Any],
        names: Sequence[str],
        overwrite: bool = False,
        reads: storage.Reads | None = None,
    ) -> list[int]:
        """The numbers of the parts that this rank has to make.

        `identity` has all that decides their content, by the flags that a refusal should name.
        `overwrite` deletes earlier parts, unless they are among the files that the job `reads`.
        """
        self._names = list(names)
        manifest = formats.encode(kind, {"identity": identity, "parts": self._names})
        self._manifest = self._ranks.from_first(
            lambda: self._claim(kind, manifest, overwrite, reads or {})
        )
        self._ranks.together(self._check_manifest)
        self.missing = self._ranks.from_first(self._missing)
        return list(share(self.missing, self._ranks))

    def finish(self) -> None:
        def mark() -> None:
            self._check_manifest()
            if missing := self._missing():
                raise TrainerError(
                    f"{self.file(self._names[missing[0]])} is missing. Run the same command again."
                )
            storage.write_bytes(self.file(SUCCESS), b"")

        self._ranks.on_first(mark)

    def _claim(self, kind: str, manifest: bytes, overwrite: bool, reads: storage.Reads) -> bytes:
        files, path = storage.list_files(self.path), self.file(MANIFEST)
        storage.check_writable(self.path)
        doomed = list(filter(storage.is_temporary, files))  # what killed writers left
        if MANIFEST in files:
            earlier = formats.decode(kind, stored := storage.read_bytes(path), path)
            finished = sorted({*earlier.get("parts", ())} & {*files})
            if overwrite:
                doomed += finished
            elif finished:
                self._check_same(earlier, json.loads(manifest))
                manifest = stored
        elif others := [file for file in files if not file.startswith((".", "_"))]:
            raise UsageError(
                f"--output {self.path} holds other files, such as {others[0]}. "
                "Choose a folder that is new or empty."
            )
        if SUCCESS in files and (overwrite or not {*self._names} <= {*files}):
            doomed.insert(0, SUCCESS)
        storage.check_not_read(map(self.file, doomed), reads)
        for file in doomed:
            storage.delete(self.file(file))
        storage.write_bytes(path, manifest)
        return manifest

    def _check_same(self, earlier: dict[str, Any], now: dict[str, Any]) -> None:
        was, wanted = earlier.get("identity", {}), now["identity"]
        changed = [flag for flag in wanted | was if was.get(flag) != wanted.get(flag)]
        if changed or earlier.get("parts") != now["parts"]:
            raise UsageError(
                f"--output {self.path} was begun with another {', '.join(changed) or 'command'}, "
                "and the results must not be mixed. Give the same as then to go on, choose "
                "another --output, or add --overwrite to start again."
            )

    def _check_manifest(self) -> None:
        path = self.file(MANIFEST)
        if not storage.exists(path) or storage.read_bytes(path) != self._manifest:
            raise UsageError(
                f"{path} is not the one that rank 0 wrote. Give an --output that all ranks share, "
                "such as one in S3, and that no other job writes to."
            )

    def _missing(self) -> list[int]:
        files = set(storage.list_files(self.path))
        return [number for number, name in enumerate(self._names) if name not in files]


def run(ranks: Ranks, steps: Iterable[Any], show: Callable[[Any], None]) -> Any:
    """Go through this rank's `steps` at its own pace. They must not wait for other ranks.

    Each is a number, or an array of them, for the work that it did. About once a second `show` gets
    the sum over all ranks, and the last is returned. An error or SIGTERM on one rank stops the
    others after their step, and is raised on all.
    """
    done, failure = 0, None
    ended, stop, calls = threading.Event(), threading.Event(), Future[Any]()

    def roll_call() -> None:
        shown = 0
        try:
            while True:
                states = ranks.gather((ended.wait(1), failure is not None, done))
                have_ended, have_failed, amounts = zip(*states, strict=True)
                if any(have_failed):
                    stop.set()
                elif np.any(sum(amounts) != shown):
                    show(shown := sum(amounts))
                if all(have_ended):
                    return calls.set_result(shown)
        except BaseException as error:
            stop.set()
            calls.set_exception(error)

    def fail() -> None:
        if failure:
            raise failure

    threading.Thread(target=roll_call, daemon=True).start()
    usual = signal.signal(signal.SIGTERM, _interrupt)
    try:
        for amount in steps:
            done = done + amount  # not in place, as the other thread reads it
            if stop.is_set():
                break
    except TrainerError as error:
        failure = error
    except BaseException:
        if ranks.size == 1:  # Of several, the others must not take this rank for finished.
            ended.set()
        raise
    finally:
        signal.signal(signal.SIGTERM, usual)
    ended.set()
    total = calls.result()
    ranks.together(fail)
    return total


def _interrupt(*_: object) -> NoReturn:
    raise TrainerError("told to stop before the end. Run the same command again to finish.")
