"""Checkpoints. One counts only once its manifest, with a SHA-256 of each file, is written."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy

from trainer import console, formats, storage
from trainer.errors import UsageError
from trainer.migrations import runs as old_runs
from trainer.storage.pieces import Piece
from trainer.storage.tensors import safetensors_pieces
from trainer.training.run_folder import CHECKPOINT_FILE, METRICS, RunFolder
from trainer.training.state import State

MANIFEST = "manifest.json"
_SHARD_BYTES = 128 * 2**20  # Reading copies one shard at a time, not the whole state.


@dataclass(frozen=True)
class Checkpoint:
    state: State
    arrays: dict[str, dict[str, np.ndarray]]  # weights, adam_m, adam_v, average, best, best_dev
    metrics: bytes  # metrics.jsonl up to this step
    taken_at: float | None = field(default_factory=time.time)


class Checkpoints:
    def __init__(self, folder: RunFolder, fingerprints: dict[str, str], keep: int) -> None:
        self._folder, self._fingerprints, self._keep = folder, fingerprints, keep
        self._damaged: set[int] = set()

    def newest(self) -> Checkpoint | None:
        """The newest intact checkpoint. A storage outage raises, and is never taken for damage."""
        for step, names in sorted(self._stored().items(), reverse=True):
            if _name(step, MANIFEST) not in names:
                console.warn(
                    f"the checkpoint of step {step} was never completed, so it is passed over"
                )
                continue
            try:
                return self._read(step, names)
            except _Damaged as damage:
                console.warn(f"the checkpoint of step {step} is passed over: {damage}")
                self._damaged.add(step)
        return None

    def write(self, checkpoint: Checkpoint) -> None:
        step, contents = checkpoint.state.step, dict(_files(checkpoint))
        self._folder.delete(_name(step, MANIFEST))
        with ThreadPoolExecutor(1) as pool:  # Hashing takes about as long as writing.
            described = pool.map(_described, contents.values())
            for name, pieces in contents.items():
                self._folder.write(_name(step, name), *pieces)
            files = dict(zip(contents, described, strict=True))
        manifest: dict[str, object] = {
            "fingerprints": self._fingerprints,
            "state": dataclasses.asdict(checkpoint.state),
            "taken_at": checkpoint.taken_at,
            "files": files,
        }
        manifest["sha256"] = _checksum(manifest)
        self._folder.write(_name(step, MANIFEST), formats.encode("checkpoint", manifest))
        self._damaged.discard(step)
        self._prune(step)

    def _prune(self, newest: int) -> None:
        stored = self._stored()
        whole = [step for step, names in stored.items() if _name(step, MANIFEST) in names]
        good = sorted(step for step in whole if step <= newest and step not in self._damaged)
        for step in stored.keys() - set(good[-self._keep :]):
            for name in sorted(stored[step]):  # The manifest sorts first, and so goes first.
                self._folder.delete(name)

    def _stored(self) -> dict[int, list[str]]:
        found = defaultdict(list)
        for name in storage.list_files(self._folder.locate("checkpoints")):
            if match := CHECKPOINT_FILE.fullmatch(f"checkpoints/{name}"):
                found[int(match[1])].append(match[0])
        return found

    def _read(self, step: int, names: list[str]) -> Checkpoint:
        path = _name(step, MANIFEST)
        text = self._folder.read(path)
        try:
            manifest = formats.decode("checkpoint", text, self._folder.locate(path))
        except formats.NewerFormat:
            raise
        except UsageError:
            raise _Damaged("its manifest is corrupt") from None
        version = manifest.pop("format_version")
        if manifest.pop("sha256", None) != _checksum(manifest):
            raise _Damaged("its manifest is corrupt")
        if manifest["fingerprints"] != self._fingerprints or manifest["state"]["step"] != step:
            raise _Damaged("it is from another run")
        arrays: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        metrics = b""
        for name, expected in manifest["files"].items():
            if _name(step, name) not in names:
                raise _Damaged(f"{name} is missing")
            data = self._folder.read(_name(step, name))
            if hashlib.sha256(data).hexdigest() != expected["sha256"]:
                raise _Damaged(
                    f"{name} is {'corrupt' if len(data) >= expected['bytes'] else 'cut short'}"
                )
            if name == METRICS:
                metrics = data
                continue
            for key, array in safetensors.numpy.load(data).items():
                group, _, weight = key.partition("/")
                arrays[group][weight] = array
        metrics = old_runs.checkpoint(version, manifest["state"], arrays, metrics)
        return Checkpoint(
            State(**manifest["state"]), dict(arrays), metrics, manifest.get("taken_at")
        )


class _Damaged(Exception):
    """A checkpoint cannot be used. The message says why."""


def _name(step: int, file: str) -> str:
    return f"checkpoints/step-{step:08}/{file}"


def _described(pieces: list[Piece]) -> dict[str, object]:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return {"bytes": sum(map(len, pieces)), "sha256": digest.hexdigest()}


def _checksum(manifest: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _files(checkpoint: Checkpoint) -> Iterator[tuple[str, list[Piece]]]:
    shards: list[dict[str, np.ndarray]] = [{}]
    size = 0
    for group, arrays in checkpoint.arrays.items():
        for name, array in arrays.items():
            if size and size + array.nbytes > _SHARD_BYTES:
                shards.append({})
                size = 0
            shards[-1][f"{group}/{name}"] = array
            size += array.nbytes
    for number, shard in enumerate(shards):
        yield f"state-{number:02}.safetensors", safetensors_pieces(shard)
    yield METRICS, [checkpoint.metrics]
