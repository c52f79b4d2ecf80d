"""All that a run stores as it goes. Rank 0 takes copies; background writers do the rest."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer import formats
from trainer.inference import saved
from trainer.inference.seen_texts import SeenTexts
from trainer.models.weights import Weights
from trainer.tasks.base import Scaling
from trainer.tasks.scorer import CALIBRATED, CALIBRATION
from trainer.training import logs
from trainer.training.checkpoints import Checkpoint
from trainer.training.job import Job
from trainer.training.restarts import Restarts
from trainer.training.resume import Opened
from trainer.training.run_folder import ATTEMPTS, SUMMARY, WEIGHTS
from trainer.training.state import State
from trainer.training.trackers import Trackers
from trainer.training.variables import Variables
from trainer.training.writer import BackgroundWriter


class Recorder:
    """Does nothing: only rank 0 writes logs and checkpoints."""

    seen_texts: SeenTexts | None = None
    best: Mapping[str, np.ndarray] = {}  # the best model's weights
    best_dev: Mapping[str, np.ndarray] = {}  # the best model's "outputs", packed

    def stepped(self) -> None:
        pass

    def log(self, line: dict[str, Any]) -> None:
        pass

    def write(self, name: str, data: bytes) -> None:
        pass

    def keep_best(self, state: State, dev_outputs: np.ndarray | None) -> None:
        pass

    def checkpoint(self, state: State) -> None:
        pass

    def checkpoint_is_due(self, step: int) -> bool:
        return False

    def await_saves(self) -> None:
        pass

    def has_evaluated(self, step: int) -> bool:
        return False

    def has_failed(self) -> bool:
        return False

    def finish(self, summary: dict[str, Any] | None = None) -> None:
        pass


class RankZeroRecorder(Recorder):
    """Hands logs, checkpoints and the best model to background writers."""

    seen_texts: SeenTexts

    def __init__(
        self, job: Job, opened: Opened, variables: Variables, resumed: Checkpoint | None
    ) -> None:
        self._job, self._variables, self._checkpoints = job, variables, opened.checkpoints
        self._folder = folder = opened.folder
        own = opened.seen_texts
        self.seen_texts = job.teacher.passed_on(own) if job.teacher else own
        self.logs = logs.Logs(folder, resumed.metrics if resumed else b"")
        self._writer = BackgroundWriter("saves")
        self._saved_at, self._saved_step = time.monotonic(), resumed.state.step if resumed else 0
        self.best: Weights = resumed.arrays.get("best", {}) if resumed else {}
        self.best_dev = resumed.arrays.get("best_dev", {}) if resumed else {}
        self._chosen = self._chosen_by(resumed.state if resumed else State())
        self._has_stored_model = self._best_submitted = False
        self.restarts = Restarts(folder, job.ranks.size, resumed)
        self._trackers = Trackers(opened.config)

    @property
    def best_step(self) -> int:
        """That of the model which is kept. 0 is the starting model."""
        return self._chosen["step"]

    def stepped(self) -> None:
        if not self.restarts.is_recorded:
            self.write(ATTEMPTS, self.restarts.record())
            self._trackers.follow(self.logs.lines, self.restarts.began)

    def log(self, line: dict[str, Any]) -> None:
        self.logs.add(line)

    def write(self, name: str, data: bytes) -> None:
        self._writer.submit(name, lambda: self._folder.write(name, data))

    def keep_best(self, state: State, dev_outputs: np.ndarray | None) -> None:
        self.best = self._variables.model(state.saved_idle_scale)
        self.best_dev = {} if dev_outputs is None else {"outputs": dev_outputs}
        self._chosen = self._chosen_by(state)
        self._submit_best()

    def checkpoint(self, state: State) -> None:
        if state.step == self._saved_step or self._writer.failure:
            return
        arrays = self._variables.snapshot() | {"best": self.best, "best_dev": dict(self.best_dev)}
        taken = Checkpoint(copy.deepcopy(state), arrays, logs.encode(self.logs.lines))
        self._writer.submit("checkpoint", lambda: self._checkpoints.write(taken))
        self._saved_at, self._saved_step = time.monotonic(), state.step

    def checkpoint_is_due(self, step: int) -> bool:
        run = self._job.settings.run
        if run.checkpoint_every and step % run.checkpoint_every == 0:
            return True
        return time.monotonic() - self._saved_at >= 60 * run.checkpoint_minutes

    def await_saves(self) -> None:
        self._writer.settle()

    def has_evaluated(self, step: int) -> bool:
        return any(line["step"] == step and "dev" in line for line in self.logs.lines)

    def has_failed(self) -> bool:
        return bool(self._writer.failure or self.logs.writer.failure)

    def finish(self, summary: dict[str, Any] | None = None) -> None:
        """Wait until all is stored. Only then is the summary written, which marks success."""
        timeout = self._job.settings.run.outage_timeout
        if summary and not self._best_submitted:
            self._submit_best()  # The job that found it may have died before it was stored.
        self.logs.flush()
        self._writer.finish(timeout)
        self.logs.writer.finish(timeout)
        if summary:
            self.write(SUMMARY, formats.encode("run folder", summary))
            self._writer.finish(timeout)
        self._trackers.finish(summary)

    def _chosen_by(self, state: State) -> dict[str, Any]:
        tuned = self._job.task.with_tuned(state.best_choices).card.tuned
        return {"step": state.step if state.best_step is None else state.best_step, **tuned}

    def _submit_best(self) -> None:
        chosen, scaling = dict(self._chosen), None
        if values := chosen.pop(CALIBRATION, None):
            chosen[CALIBRATED], scaling = values, Scaling(values["shift"], values["scale"])
        weights = self._variables.for_serving(self.best, scaling)
        self._writer.submit("model", lambda: self._store_model(weights, chosen))
        self._best_submitted = True

    def _store_model(self, weights: Weights, chosen: dict[str, Any]) -> None:
        pieces = saved.weights_pieces(weights, chosen)
        if self._has_stored_model:
            self._folder.write(WEIGHTS, *pieces)
        else:
            files = saved.constant_files(self._job.pretrained, self._job.task)
            self._folder.store_model(files, self.seen_texts.encode(), pieces)
            self._has_stored_model = True
