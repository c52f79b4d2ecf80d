"""Sends a run's settings, curves and summary to the experiment trackers of `--report-to`.

Each tracker's library runs in a process of its own (`tracker_client.py`). Whatever it prints,
raises or waits for stays there, and that process can always be ended.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from trainer import console, storage
from trainer.slices import slices
from trainer.tasks import registry
from trainer.training import identity, restarts, tracker_client
from trainer.training.run_folder import METRICS, RunFolder

_SEND_EVERY, _LINES_AT_ONCE = 2.0, 500
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 300.0  # seconds before another attempt
# Seconds that the end of a run waits: less if it was interrupted, or the tracker is failing.
_LONG_WAIT, _SHORT_WAIT = 30.0, 10.0


class Trackers:
    """Those of the run that has this `config.json`."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._senders: list[_Sender] = []

    def follow(self, lines: list[dict[str, Any]], began: float | None) -> None:
        """Start to send the run's log, which may still grow.

        The record is found by what the run is and when it `began`. Both are in the run folder, so
        any machine that resumes the run continues the same record.
        """
        config, settings = self._config, self._config["settings"]
        foreign = registry.foreign_options(settings["task"])
        run = {
            "id": hashlib.sha256(f"{identity.key(config)} {began}".encode()).hexdigest()[:16],
            "name": settings["output"],
            "settings": {
                k: v for k, v in settings.items() if k not in foreign and v not in (None, [])
            },
        }
        self._senders = [_Sender(name, run, lines) for name in dict.fromkeys(settings["report_to"])]

    def finish(self, summary: dict[str, Any] | None) -> None:
        """Send the rest, or give up soon. Without a summary, the run was interrupted."""
        for sender in self._senders:
            sender.end(summary)
        for sender in self._senders:
            sender.wait()


def report_finished(folder: RunFolder, config: dict[str, Any], summary: dict[str, Any]) -> None:
    """Send whatever the trackers lack of a run that had finished before this command."""
    if config["settings"]["report_to"]:
        lines = []
        with suppress(storage.NotFound, ValueError):
            lines = [json.loads(line) for line in folder.read(METRICS).splitlines()]
        trackers = Trackers(config)
        trackers.follow(lines, restarts.began(folder))
        trackers.finish(summary)


class _Failed(Exception):
    """The tracker did not take a request."""


class _Sender:
    """A thread that feeds one tracker. After a failure it starts again from the first line."""

    def __init__(self, name: str, run: dict[str, Any], lines: list[dict[str, Any]]) -> None:
        self._name, self._run, self._lines = name, run, lines
        self._title = tracker_client.CLIENTS[name].TITLE
        self._client: subprocess.Popen[bytes] | None = None
        self._summary: dict[str, Any] | None = None
        self._ended, self._deadline = threading.Event(), math.inf
        self._warned = self._failing = False
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def end(self, summary: dict[str, Any] | None) -> None:
        patient = summary is not None and not self._failing
        self._summary = summary
        self._deadline = time.monotonic() + (_LONG_WAIT if patient else _SHORT_WAIT)
        self._ended.set()

    def wait(self) -> None:
        self._thread.join(max(0.0, self._deadline - time.monotonic()))
        if self._thread.is_alive():
            self._warn("it did not answer in time")
            if self._client:
                self._client.kill()

    def _work(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            try:
                return self._attempt()
            except (_Failed, OSError) as error:
                self._failing = True
                self._warn(str(error))
            if self._ended.is_set():
                return
            self._ended.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _attempt(self) -> None:
        with subprocess.Popen(
            [sys.executable, "-m", tracker_client.__name__, self._name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the run, which then reports that it stopped.
        ) as self._client:
            where = self._ask("open", **self._run)
            if not self._warned:
                console.say(f"Reporting to {self._title}: {where}")
            self._failing, sent, ended = False, 0, False
            while not ended:
                ended = self._ended.wait(_SEND_EVERY)
                new = self._lines[sent:]
                sent += len(new)
                for some in slices(len(new), _LINES_AT_ONCE):
                    self._ask("log", points=list(map(_point, new[some])))
            if self._summary is None:
                self._ask("stop")
            else:
                final = dict(_flattened(self._summary, "final"))
                self._ask("finish", step=self._summary["steps"], values=final)

    def _ask(self, method: str, **arguments: Any) -> Any:
        assert self._client is not None
        requests, answers = self._client.stdin, self._client.stdout
        assert requests is not None
        assert answers is not None
        requests.write(json.dumps([method, arguments]).encode() + b"\n")
        requests.flush()
        answer = json.loads(answers.readline() or '{"error": "it stopped answering"}')
        if "error" in answer:
            raise _Failed(answer["error"])
        return answer["result"]

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            console.warn(
                f"cannot report to {self._title} ({cause}). The run is not affected. If its record "
                "there is incomplete after the run, run the same command again."
            )


def _point(line: dict[str, Any]) -> dict[str, Any]:
    """A line of `metrics.jsonl`, with names such as `train/loss` and `dev/accuracy`."""
    values = {key: value for key, value in line.items() if key not in ("step", "time")}
    named = _flattened(values, "train" if "loss" in line else "")
    numbers = {name: value for name, value in named if not isinstance(value, str | bool)}
    return {"step": line["step"], "time": line["time"], "values": numbers}


def _flattened(document: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Its single values. Lists, and the scores of each label, stay in the run folder."""
    for key, value in document.items():
        name = "/".join(filter(None, [prefix, re.sub(r"[^\w-]", "_", key)[:50]]))
        if isinstance(value, dict) and key != "per_label":
            yield from _flattened(value, name)
        elif isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            yield name, value
