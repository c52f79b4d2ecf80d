"""Where an export goes, and what it may replace there. No TensorFlow."""

from __future__ import annotations

import hashlib
import json
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainer import formats, storage
from trainer.exporting.settings import FILES, OPTIONAL, ExportSettings
from trainer.models import hub

MANIFEST = "export.json"
VERSION = formats.VERSIONS["export"]
_WRITER = "trainer export"


class Destination:
    """A folder; or `NAME.pb`, with each other file beside it as `NAME.vocab.txt` and so on."""

    def __init__(self, settings: ExportSettings) -> None:
        path, format = settings.output, settings.format
        self._settings, self._folder, prefix = settings, path, ""
        names = {MANIFEST, *(name for files in FILES.values() for name in files)}
        if format == "pb" and path.endswith(".pb"):
            self._folder, graph = posixpath.split(path)
            prefix = graph.removesuffix("pb")
        self._names = {name: prefix + name for name in names}
        if prefix:
            self._names["model.pb"] = prefix + "pb"
        self._files = FILES[format]
        storage.check_writable(self._folder)
        self._check()

    def store(self, staged: Path, description: dict[str, Any]) -> None:
        """Files are claimed before they are written, so an interrupted export can be redone."""
        earlier = self._check()
        files = [file for file in self._files if file not in OPTIONAL or (staged / file).exists()]
        hashes = {self._names[file]: _hash_file(staged / file) for file in files}
        replaces = sorted(earlier.values())
        self._write_manifest({"complete": False, "files": hashes, "replaces": replaces})
        for file in earlier.keys() - set(files):
            storage.delete(self._path(file))
        for file in files:
            storage.upload(staged / file, self._path(file))
        self._write_manifest({"complete": True, **description, "files": hashes})

    def _check(self) -> dict[str, str]:
        """Raise unless the export may be stored. Returns the earlier files that it clears away."""
        claimed, is_unfinished = self._claimed()
        earlier = self._find_earlier(claimed)
        touched = dict.fromkeys([*reversed(self._files), MANIFEST, *earlier])
        model = {"--model": hub.own_files(self._settings.model)}
        storage.check_not_read(map(self._path, touched), model)
        unfinished = {MANIFEST, *earlier} if is_unfinished else ()
        kept = (self._path(file) for file in touched if file not in unfinished)
        storage.check_output(kept, {}, overwrite=self._settings.overwrite)
        return earlier

    def _find_earlier(self, claimed: set[str]) -> dict[str, str]:
        """The hash of each file here that an export wrote and that nobody has changed since."""
        paths = {file: self._path(file) for file in self._names.keys() - {MANIFEST}}
        found = {
            file: hashlib.sha256(storage.read_bytes(path)).hexdigest()
            for file, path in paths.items()
            if claimed and storage.exists(path)
        }
        return {file: digest for file, digest in found.items() if digest in claimed}

    def _claimed(self) -> tuple[set[str], bool]:
        """The hashes that an earlier export lists, and whether it was interrupted."""
        path = self._path(MANIFEST)
        with suppress(storage.NotFound, ValueError, KeyError, TypeError, AttributeError):
            document = json.loads(storage.read_bytes(path))
            if document["written_by"] == _WRITER:
                if (version := document["format_version"]) > VERSION:
                    raise formats.NewerFormat(
                        f"{path} is an export of format version {version}, and this release writes "
                        f"version {VERSION}. Upgrade trainer, or choose another --output."
                    )
                hashes = {*document["files"].values(), *document.get("replaces", ())}
                return hashes, not document["complete"]
        return set(), False

    def _write_manifest(self, document: dict[str, Any]) -> None:
        data = formats.encode("export", {"written_by": _WRITER, **document})
        storage.write_bytes(self._path(MANIFEST), data)

    def _path(self, file: str) -> str:
        return storage.join(self._folder, self._names[file])


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
