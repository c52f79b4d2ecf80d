"""`metrics.jsonl` and TensorBoard's events, written as the run goes."""

from __future__ import annotations

import json
import math
import os
import time
from typing import Any

from trainer import storage
from trainer.machine.quiet import tf
from trainer.storage import disk
from trainer.training import run_folder
from trainer.training.run_folder import EVENTS, METRICS, RunFolder
from trainer.training.writer import BackgroundWriter

_UPLOAD_SECONDS = 10  # S3 cannot append, so each upload is of the whole file.


class Logs:
    """Writes both logs. It starts from the checkpoint's lines, so that no step is logged twice."""

    def __init__(self, folder: RunFolder, earlier: bytes) -> None:
        self._folder = folder
        self.writer = BackgroundWriter("logs")
        self.lines = [json.loads(line) for line in earlier.splitlines()]
        self._events = EVENTS.format(int(time.time()))
        self._content = {METRICS: bytearray(), self._events: bytearray(_records([_header()]))}
        self._stored: dict[str, int] = {}  # bytes of each file
        self._encoded, self._next_upload = 0, 0.0
        self.flush()

    def add(self, line: dict[str, Any]) -> None:
        self.lines.append(_finite(line) | {"time": round(time.time(), 3)})
        if time.monotonic() >= self._next_upload:
            self.flush()

    def flush(self) -> None:
        if storage.is_remote(self._folder.path):
            self._next_upload = time.monotonic() + _UPLOAD_SECONDS
        self.writer.submit("log", self._store)

    def _store(self) -> None:
        new = self.lines[self._encoded :]
        self._encoded += len(new)
        self._content[METRICS] += encode(new)
        self._content[self._events] += _records([_event(line) for line in new])
        if not self._stored:
            for name in filter(run_folder.is_events, self._folder.names()):
                self._folder.delete(name)
        for name, content in self._content.items():
            size = self._stored.pop(name, None)  # If this attempt fails, the next starts over.
            if size is None or storage.is_remote(self._folder.path):
                self._folder.write(name, bytes(content))
            else:
                self._append(name, content[size:])
            self._stored[name] = len(content)

    def _append(self, name: str, data: bytearray) -> None:
        """Append in place, so that `tail -f` and a running TensorBoard can follow the file."""
        self._folder.check_owner()
        path = self._folder.locate(name)
        try:
            with disk.resolve(path).open("ab") as file:
                file.write(data)
        except OSError as error:
            raise disk.failure("write", path, error) from error


def encode(lines: list[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def _finite(line: dict[str, Any]) -> dict[str, Any]:
    """Replace NaN and infinity, which JSON cannot hold, with null."""
    return {k: None if type(v) is float and not math.isfinite(v) else v for k, v in line.items()}


def _header() -> Any:
    return tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2")


def _event(line: dict[str, Any]) -> Any:
    event = tf.compat.v1.Event(wall_time=line["time"], step=line["step"])
    for key, value in line.get("dev", line).items():
        if type(value) is float and key != "time":
            tag = f"{'dev' if 'dev' in line else 'train'}/{key}"
            event.summary.value.add(tag=tag, simple_value=value)
    return event


def _records(events: list[Any]) -> bytes:
    """TFRecord framing, by way of TensorFlow's in-memory file system."""
    path = f"ram://events-{os.urandom(8).hex()}"
    with tf.io.TFRecordWriter(path) as writer:
        for event in events:
            writer.write(event.SerializeToString())
    with tf.io.gfile.GFile(path, "rb") as file:
        data = file.read() if events else b""
    tf.io.gfile.remove(path)
    return data
