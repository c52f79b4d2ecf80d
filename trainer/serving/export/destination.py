"""Where an export goes. It replaces only files that an earlier export wrote. No TensorFlow."""

from __future__ import annotations

import hashlib
import json
import posixpath
from pathlib import Path
from typing import Any

from trainer import formats, storage
from trainer.errors import UsageError
from trainer.serving.export.settings import FILES, OPTIONAL

MANIFEST = "export.json"
VERSION = formats.VERSIONS["export"]
_WRITER = "trainer export"


class Destination:
    """A folder; or `NAME.pb`, with each other file beside it as `NAME.vocab.txt` and so on."""

    def __init__(self, path: str, format: str) -> None:
        self._output, self._folder, prefix = path, path, ""
        names = {MANIFEST, *(name for files in FILES.values() for name in files)}
        if format == "pb" and path.endswith(".pb"):
            self._folder, graph = posixpath.split(path)
            prefix = graph.removesuffix("pb")
        self._names = {name: prefix + name for name in names}
        if prefix:
            self._names["model.pb"] = prefix + "pb"
        self._files = FILES[format]
        storage.check_writable(self._folder)
        self._earlier = self._find_earlier()
        self._refuse_strangers()

    def store(self, staged: Path, description: dict[str, Any]) -> None:
        """Files are claimed before they are written, so an interrupted export can be redone."""
        self._refuse_strangers()
        files = [file for file in self._files if file not in OPTIONAL or (staged / file).exists()]
        hashes = {self._names[file]: _hash_file(staged / file) for file in files}
        earlier = sorted(self._earlier.values())
        self._write_manifest({"complete": False, "files": hashes, "replaces": earlier})
        for file in self._earlier.keys() - set(files):
            storage.delete(self._path(file))
        for file in files:
            storage.upload(staged / file, self._path(file))
        self._write_manifest({"complete": True, **description, "files": hashes})

    def _find_earlier(self) -> dict[str, str]:
        """The hash of each file here that an export wrote and that nobody has changed since."""
        claimed = self._claimed()
        paths = {file: self._path(file) for file in self._names.keys() - {MANIFEST}}
        found = {
            file: hashlib.sha256(storage.read_bytes(path)).hexdigest()
            for file, path in paths.items()
            if claimed and storage.exists(path)
        }
        return {file: digest for file, digest in found.items() if digest in claimed}

    def _claimed(self) -> set[str]:
        path = self._path(MANIFEST)
        if not storage.exists(path):
            return set()
        try:
            document = json.loads(storage.read_bytes(path))
            if document["written_by"] != _WRITER:
                raise ValueError(path)
            if (version := document["format_version"]) > VERSION:
                raise formats.NewerFormat(
                    f"{path} is an export of format version {version}, and this release writes "
                    f"version {VERSION}. Upgrade trainer, or choose another --output."
                )
            return {*document["files"].values(), *document.get("replaces", ())}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self._in_the_way(path) from None

    def _refuse_strangers(self) -> None:
        for file in reversed(self._files):
            if file not in self._earlier and storage.exists(self._path(file)):
                raise self._in_the_way(self._path(file))

    def _in_the_way(self, path: str) -> UsageError:
        return UsageError(
            f"--output {self._output} would replace {path}, which no export wrote, or which has "
            "been changed since. Choose another --output, or move that file away."
        )

    def _write_manifest(self, document: dict[str, Any]) -> None:
        data = formats.encode("export", {"written_by": _WRITER, **document})
        storage.write_bytes(self._path(MANIFEST), data)

    def _path(self, file: str) -> str:
        return storage.join(self._folder, self._names[file])


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
