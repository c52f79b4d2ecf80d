"""sweep.json: the results so far, and what each finished run was asked to do.

Starting a run only to hear that it is finished takes seconds here, and a job on a cluster. So a
finished run is passed over if its settings and inputs are still those that it finished with.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from typing import Any

from trainer import formats, storage
from trainer.data import sources
from trainer.errors import TrainerError, UsageError
from trainer.migrations import sweeps as old_sweeps
from trainer.report import runs as stored_runs
from trainer.report.ranking import Group, Ranking
from trainer.sweep.grid import DECLARED, Grid, Run
from trainer.training import inputs


class Record:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.path = grid, storage.join(grid.output, stored_runs.SWEEP)
        self._content = functools.cache(_content)
        self._finished: dict[str, dict[str, Any]] = {}  # each run's identity, by its name
        self._to_overwrite: list[str] = []  # the runs that --overwrite has yet to replace
        self._defaults: dict[str, Any] = {}  # of an earlier release that began the sweep
        self._data: list[str] = []  # the files that a failure's message may quote
        self._results: dict[str, stored_runs.Run] = {}
        self._errors: dict[str, TrainerError] = {}

    def identity(self, run: Run) -> dict[str, Any]:
        """The given settings that affect the run's result, with a hash in place of each path."""
        found = {
            name: self._content(value, DECLARED[name].metavar == "FILE")
            if DECLARED[name].path and value
            else value
            for name, value in sorted(run.given.items())
            if not DECLARED[name].may_change_on_resume
        }
        return json.loads(json.dumps(found))

    def resume(self) -> list[Run]:
        """Take over the finished runs of an earlier start, and return those that are left."""
        stored = stored_runs.read_sweep(self.grid.output)
        firsts = [trial.runs[0] for trial in self.grid.trials]
        self._check_keeps_inputs(firsts)
        self._data = sorted({file for run in firsts for file in inputs.quotable(run.given)})
        self._defaults = {} if self.grid.overwrites else self._first_defaults(stored)
        self._finished = stored.get("finished", {})
        self._to_overwrite = stored.get("to_overwrite", [])
        if self.grid.overwrites:
            self._finished, self._to_overwrite = {}, [run.name for run in self.grid.runs]
        for run in self.grid.runs:
            identity = self.identity(run)
            if run.name in self._finished and has_summary(run):
                self._check_same(run, self._finished[run.name], identity)
                self._results[run.name] = stored_runs.read(run.path)
            else:
                self._finished.pop(run.name, None)
        self._write()
        return [
            Run(run.name, run.given | {"overwrite": run.name in self._to_overwrite}, self._defaults)
            for run in self.grid.runs
            if run.name not in self._results
        ]

    def ended(self, run: Run, error: TrainerError | None) -> None:
        if error:
            self._errors[run.name] = error
        else:
            self._results[run.name] = stored_runs.read(run.path)
            self._finished[run.name] = self.identity(run)
            self._to_overwrite = [name for name in self._to_overwrite if name != run.name]
        self._write()

    def ranking(self) -> Ranking:
        groups = []
        for trial in self.grid.trials:
            results = [self._results[run.name] for run in trial.runs if run.name in self._results]
            groups.append(Group(trial.settings, [run.path for run in trial.runs], results))
        return Ranking(groups)

    def failures(self, ranking: Ranking) -> dict[str, TrainerError]:
        """By path, the runs that ended in an error or without a dev score."""
        scored = {path for group in ranking.groups for path in ranking.scores(group)}
        unscored = TrainerError("it finished, but has no dev score that is a number.")
        return {
            run.path: self._errors.get(run.name, unscored)
            for run in self.grid.runs
            if run.path not in scored and (run.name in self._errors or run.name in self._results)
        }

    def to_json(self) -> dict[str, Any]:
        ranking = self.ranking()
        failures = self.failures(ranking)
        left = len(self.grid.runs) - len(self._results) - len(self._errors)
        return {
            "format_version": formats.VERSIONS["sweep"],
            "status": "unfinished" if left else "failed" if failures else "finished",
            **ranking.to_json("trials"),
            "failures": {path: str(error) for path, error in failures.items()},
            "finished": self._finished,
            "to_overwrite": self._to_overwrite,
            "defaults": self._defaults,
        }

    def _first_defaults(self, stored: dict[str, Any]) -> dict[str, Any]:
        paths = stored_runs.of_sweep(self.grid.output)
        begun = (path for path in paths if storage.exists(storage.join(path, "config.json")))
        settings = (stored_runs.read(path).settings for path in begun)
        return old_sweeps.defaults(stored, settings, self.grid.runs[0].given, DECLARED)

    def _write(self) -> None:
        storage.write_bytes(self.path, formats.json_bytes(self.to_json()), quotes=self._data)

    def _check_keeps_inputs(self, runs: list[Run]) -> None:
        """Each run guards what it reads itself, but one setting's --model may be another's run."""
        doomed = [
            self.path,
            *(storage.join(r.path, "model", "config.json") for r in self.grid.runs),
        ]
        paths = {
            json.dumps([run.given.get(k) for k in DECLARED if DECLARED[k].path]): run
            for run in runs
        }
        for run in paths.values():
            storage.check_not_read(doomed, inputs.of(run.given))

    def _check_same(self, run: Run, before: dict[str, Any], now: dict[str, Any]) -> None:
        if changes := list(_changes(self._defaults | before, self._defaults | now)):
            raise UsageError(
                "\n  ".join(
                    [f"{self.grid.output} holds a different sweep. In {run.name}:", *changes]
                )
                + "\nChoose another --output, or add --overwrite to train every run afresh."
            )


def _changes(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for name, item in DECLARED.items():
        default = [] if item.repeated else item.default
        values = before.get(name, default), now.get(name, default)
        if values[0] != values[1]:
            old, new = ("unset" if value in (None, []) else value for value in values)
            yield f"{item.flag} " + ("has changed" if item.path else f"was {old} and is now {new}")


def has_summary(run: Run) -> bool:
    return storage.exists(storage.join(run.path, "summary.json"))


def _content(path: str, is_data: bool) -> str:
    """A hash of the files. A hub name, or a path that only the pods have, stands for itself."""
    model = storage.join(path, "model")  # Of a run folder, only this is read.
    try:
        if storage.exists(storage.join(model, "config.json")):
            files = sources.listed(model)
        else:
            files = sources.find(path) if is_data else sources.listed(path)
    except storage.NotFound:
        return path
    if any(file.spool for file in files):
        raise UsageError(f"{path} is a pipe, which only one run could read. Save it to a file.")
    return sources.fingerprint(files)
