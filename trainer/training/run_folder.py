"""The run folder: which job owns it, and which files the trainer may delete. For rank 0."""

from __future__ import annotations

import json
import re
import secrets
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from trainer import console, formats, migrations, storage
from trainer.errors import TrainerError, UsageError
from trainer.inference import saved
from trainer.migrations import runs as old_runs
from trainer.settings import declared
from trainer.storage.pieces import Piece
from trainer.training import identity, inputs
from trainer.training.settings import TrainSettings

CONFIG, SUMMARY, METRICS, OWNER = "config.json", "summary.json", "metrics.jsonl", "owner.json"
ATTEMPTS, TEACHER = "attempts.json", "teacher.npz"
EVENTS = "tensorboard/events.out.tfevents.{}.trainer"
CHECKPOINT_FILE = re.compile(
    r"checkpoints/step-(\d{8,})/(manifest\.json|metrics\.jsonl|state-\d+\.safetensors)"
)
# `NEXT_MODEL` is there only while one model replaces another, and `ENCODER` only where a run that
# had stored no model cannot resume.
MODEL, NEXT_MODEL, ENCODER = "model", "next-model", "encoder"
WEIGHTS = f"{MODEL}/{saved.WEIGHTS}"
_QUOTING = {"report.html", "outcomes.json", saved.SEEN}  # They are no more readable than the data.
_OTHER_FILES = {CONFIG, SUMMARY, METRICS, OWNER, ATTEMPTS, TEACHER, "profile.json", *_QUOTING}
_SPARE_MODELS = {f"{folder}/{file}" for folder in (NEXT_MODEL, ENCODER) for file in saved.FILES}
_MODELS = {saved.SEEN, *(f"{MODEL}/{file}" for file in saved.FILES), *_SPARE_MODELS}


class Superseded(TrainerError):
    """The run folder no longer belongs to this job, which must stop writing to it."""


def is_events(name: str) -> bool:
    return bool(re.fullmatch(EVENTS.replace(".", r"\.").format(r"\d+"), name))


def is_ours(name: str) -> bool:
    """Whether the trainer writes a file of this name. It deletes no other."""
    if storage.is_temporary(name):
        name = re.sub(r"\.([^/]+)\.\w+\.tmp$", r"\1", name)
    return bool(
        name in _OTHER_FILES
        or name in _MODELS
        or CHECKPOINT_FILE.fullmatch(name)
        or is_events(name)
    )


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._data: list[str] = []  # the files that the run may quote
        self._owner = json.dumps(
            {"job": secrets.token_hex(8), "host": socket.gethostname()}
        ).encode()

    def open(
        self,
        config: dict[str, Any],
        overwrite: bool,
        check_resumable: Callable[[dict[str, Any]], None],
    ) -> dict[str, Any] | None:
        """Take the folder for this run; or, if it is finished, return its summary.

        With `overwrite`, the earlier run's model stays until there is a new one.
        `check_resumable` gets the config of an unfinished run that is here, and may raise.
        """
        names = self.names()
        storage.check_not_read(
            map(self.locate, filter(is_ours, names)), inputs.of(config["settings"])
        )
        self._data = inputs.quotable(config["settings"])
        stored = self._stored_config(names, overwrite)
        if stored and not overwrite:
            self._check_same_run(stored, config)
            if summary := self._summary(names):
                return summary
            check_resumable(stored)
        storage.check_writable(self.path)
        storage.write_bytes(self.locate(OWNER), self._owner)
        doomed = [n for n in self.names() if is_ours(n) and (overwrite or storage.is_temporary(n))]
        # What marks work as complete goes first, so a kill leaves nothing that only seems whole.
        for name in sorted(doomed, key=lambda n: (n != SUMMARY, "manifest" not in n)):
            if name not in (OWNER, CONFIG, *_MODELS):
                self.delete(name)
        self.write(CONFIG, formats.encode("run folder", config))
        return None

    def stored_config(self) -> dict[str, Any] | None:
        """That of the run in this folder, if it holds one. `open` says what else is wrong."""
        with suppress(UsageError):
            return self._stored_config(self.names(), overwrite=False)
        return None

    def names(self) -> list[str]:
        return storage.list_files(self.path)

    def locate(self, name: str) -> str:
        return storage.join(self.path, name)

    def read(self, name: str) -> bytes:
        return storage.read_bytes(self.locate(name))

    def write(self, name: str, *data: bytes | memoryview) -> None:
        self.check_owner()
        try:
            storage.write_bytes(self.locate(name), *data, quotes=self._data * (name in _QUOTING))
        except TrainerError:
            self.check_owner()  # A newer job clears away unfinished files, such as this one.
            raise

    def delete(self, name: str) -> None:
        self.check_owner()
        storage.delete(self.locate(name))

    def store_model(
        self, files: Mapping[str, bytes], seen: bytes, weights: Sequence[Piece]
    ) -> None:
        """Store an attempt's first model, in place of any that `--overwrite` or a resume has left.

        Several files cannot be replaced in one step. So if more than the weights change, the new
        model is first stored beside the old one, whose weights then go before its other files.
        """
        names = self.names()
        stored = [name for name in names if name in {f"{MODEL}/{file}" for file in saved.FILES}]
        wanted = {f"{MODEL}/{name}": data for name, data in files.items()} | {saved.SEEN: seen}
        stale = [name for name in stored if name not in (*wanted, WEIGHTS)]
        changed = [n for n, data in wanted.items() if n not in names or self.read(n) != data]
        if WEIGHTS in stored and (stale or changed):
            for name, data in files.items():
                self.write(f"{NEXT_MODEL}/{name}", data)
            self.write(f"{NEXT_MODEL}/{saved.WEIGHTS}", *weights)
            self.delete(WEIGHTS)
        for name in stale:
            self.delete(name)
        for name in changed:
            self.write(name, wanted[name])
        self.write(WEIGHTS, *weights)
        for name in sorted(_SPARE_MODELS & set(self.names()), key=lambda n: saved.WEIGHTS not in n):
            self.delete(name)  # The weights first, so a kill leaves nothing that only seems whole.

    def check_owner(self) -> None:
        """Raise unless this is the job that started last. A lock would outlive a dead job."""
        try:
            owner = self.read(OWNER)
        except storage.NotFound:
            raise Superseded(f"{self.path} was moved or deleted while this job ran") from None
        if owner != self._owner:
            raise Superseded(f"a newer job has taken over {self.path}, so this one stops")

    def _stored_config(self, names: list[str], overwrite: bool) -> dict[str, Any] | None:
        if CONFIG in names:
            try:
                stored = formats.decode("run folder", self.read(CONFIG), self.locate(CONFIG))
                if all(isinstance(stored.get(key), dict) for key in ("settings", "fingerprints")):
                    return old_runs.config(stored, declared(TrainSettings))
            except formats.NewerFormat:
                raise
            except UsageError:
                pass
        clashes = [n for n in names if is_ours(n) and n != OWNER and not storage.is_temporary(n)]
        if clashes and OWNER not in names:
            raise UsageError(
                f"--output {self.path} is not a run folder, and a run would replace its "
                f"{', '.join(clashes[:3])}. Choose another --output."
            )
        if clashes and not overwrite:
            raise UsageError(
                f"{self.locate(CONFIG)} is missing or damaged, so there is no telling which run "
                "this is. Restore that file, or add --overwrite to start afresh."
            )
        return None

    def _check_same_run(self, stored: dict[str, Any], config: dict[str, Any]) -> None:
        if found := identity.differences(stored, config):
            raise UsageError(
                "\n  ".join([f"{self.path} holds a different run:", *found])
                + "\nTo discard it and start afresh, add --overwrite. To continue from its "
                f"weights, use --model {self.path} with another --output."
            )

    def _summary(self, names: list[str]) -> dict[str, Any] | None:
        if SUMMARY not in names:
            return None
        try:
            summary = formats.decode("run folder", self.read(SUMMARY), self.locate(SUMMARY))
        except formats.NewerFormat:
            raise
        except UsageError as error:
            console.warn(f"{error}. It will be written again.")
            return None
        whole = all(f"{MODEL}/{name}" in names for name in (saved.CARD, saved.WEIGHTS))
        return migrations.scored(summary) if whole and summary.get("status") == "finished" else None
