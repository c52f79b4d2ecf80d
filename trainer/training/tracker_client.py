"""The process that calls one tracker's library for `trackers.py`.

Each line of its input is a request, and gets one line in reply. The first error ends it.
"""

from __future__ import annotations

import json
import os
import re
import signal
import sys
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar, TextIO

_REQUEST_SECONDS = 120  # After that the process ends itself, even if the trainer has gone.
_SECRET_NAME = re.compile("TOKEN|PASSWORD|SECRET|KEY")
_LOGIN_IN_URL = re.compile(r"(?<=://)(.*)@")


class Client(ABC):
    TITLE: ClassVar[str]
    PACKAGE: ClassVar[str]  # to install
    DEFAULTS: ClassVar[dict[str, str]]  # for the library's variables that the user has not set

    @abstractmethod
    def open(self, id: str, name: str, settings: dict[str, Any]) -> str:
        """Make the run's record, or continue it, and return where it is."""

    @abstractmethod
    def log(self, points: list[dict[str, Any]]) -> None:
        """Add the points that the record lacks. Each has a `step`, a `time` and its `values`."""

    @abstractmethod
    def finish(self, step: int, values: dict[str, Any]) -> None:
        """Close the record of a finished run, with its summary."""

    @abstractmethod
    def stop(self, failed: bool = False) -> None:
        """Close the record of a run that was interrupted, or has failed."""


class Mlflow(Client):
    TITLE, PACKAGE = "MLflow", "mlflow-skinny"
    DEFAULTS: ClassVar = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",  # With MLflow's own, a failure takes many minutes.
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    }
    _TAG = "trainer.run"

    def open(self, id: str, name: str, settings: dict[str, Any]) -> str:
        import mlflow

        self._entities, self._client = mlflow.entities, mlflow.MlflowClient()
        if given := os.environ.get("MLFLOW_RUN_ID"):
            run = self._client.get_run(given)
        else:
            number = os.environ.get("MLFLOW_EXPERIMENT_ID") or None
            title = None if number else os.environ.get("MLFLOW_EXPERIMENT_NAME") or "trainer"
            experiment = mlflow.set_experiment(title, number).experiment_id
            found = self._client.search_runs([experiment], f"tags.`{self._TAG}` = '{id}'")
            tags = {self._TAG: id}
            run = found[0] if found else self._client.create_run(experiment, None, tags, name)
        self._id = run.info.run_id
        self._logged = {
            (key, point.step)
            for key in run.data.metrics
            for point in self._client.get_metric_history(self._id, key)
        }
        new = {k: v for k, v in settings.items() if k not in run.data.params}  # None may change.
        params = [self._entities.Param(key, str(value)) for key, value in new.items()]
        self._client.log_batch(self._id, params=params, synchronous=True)
        self._client.update_run(self._id, "RUNNING")
        server = _LOGIN_IN_URL.sub("", mlflow.get_tracking_uri()).rstrip("/")
        if server.startswith("http"):
            return f"{server}/#/experiments/{run.info.experiment_id}/runs/{self._id}"
        return f"run {self._id} in {server.partition('?')[0]}"

    def log(self, points: list[dict[str, Any]]) -> None:
        metrics = [
            self._entities.Metric(key, value, round(1000 * point["time"]), point["step"])
            for point in points
            for key, value in point["values"].items()
            if (key, point["step"]) not in self._logged
        ]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def finish(self, step: int, values: dict[str, Any]) -> None:
        words = {key: value for key, value in values.items() if isinstance(value, str | bool)}
        numbers = {key: value for key, value in values.items() if key not in words}
        self.log([{"step": step, "time": time.time(), "values": numbers}])
        tags = [self._entities.RunTag(key, str(value)) for key, value in words.items()]
        self._client.log_batch(self._id, tags=tags, synchronous=True)
        self._client.set_terminated(self._id, "FINISHED")

    def stop(self, failed: bool = False) -> None:
        self._client.set_terminated(self._id, "FAILED" if failed else "KILLED")


class Wandb(Client):
    TITLE, PACKAGE = "W&B", "wandb"
    DEFAULTS: ClassVar = {"WANDB_ERROR_REPORTING": "false", "WANDB_INIT_TIMEOUT": "20"}

    def open(self, id: str, name: str, settings: dict[str, Any]) -> str:
        os.environ.pop("WANDB_SERVICE", None)  # That of a caller who uses W&B too.
        import wandb

        self._run = wandb.init(
            id=os.environ.get("WANDB_RUN_ID") or id,
            name=os.environ.get("WANDB_NAME") or name,
            project=os.environ.get("WANDB_PROJECT") or "trainer",
            config=settings,
            resume="allow",
            allow_val_change=True,
            # What W&B collects by itself would describe this process, and not the training.
            settings=wandb.Settings(
                console="off",
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
        )
        return self._run.url or f"offline, in {os.path.dirname(self._run.dir)}"

    def log(self, points: list[dict[str, Any]]) -> None:
        for point in points:  # W&B ignores the steps that a resumed record already has.
            self._run.log(point["values"], step=point["step"])

    def finish(self, step: int, values: dict[str, Any]) -> None:
        self._run.summary.update(values)
        self._run.finish()

    def stop(self, failed: bool = False) -> None:
        self._run.finish(exit_code=1)


CLIENTS: dict[str, type[Client]] = {"mlflow": Mlflow, "wandb": Wandb}


def serve(client: Client, answers: TextIO) -> None:
    while line := sys.stdin.readline():
        method, arguments = json.loads(line)
        signal.alarm(_REQUEST_SECONDS)
        try:
            answer = {"result": getattr(client, method)(**arguments)}
        except Exception as error:
            cause = " ".join(_without_secrets(str(error) or type(error).__name__).split())
            answer = {"error": cause[:300].rstrip(".")}
        signal.alarm(0)
        print(json.dumps(answer), file=answers, flush=True)
        if "error" in answer or method in ("finish", "stop"):
            return
    signal.alarm(_REQUEST_SECONDS)
    client.stop(failed=True)  # The trainer has gone without a last request.


def _without_secrets(message: str) -> str:
    """The libraries' messages quote addresses and headers, which may hold a password or a key."""
    secrets = {value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    for login in _LOGIN_IN_URL.findall("\n".join(os.environ.values())):
        secrets |= {login, login.partition(":")[2]}
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***") if len(secret) > 3 else message
    return message


def main(name: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A scheduler sends it to all of a job.
    for variable, value in CLIENTS[name].DEFAULTS.items():
        os.environ.setdefault(variable, value)
    with open(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # What the library prints must not be taken for an answer.
        serve(CLIENTS[name](), answers)
    os._exit(0)  # The library's own exit handlers may wait for the network.


if __name__ == "__main__":
    main(sys.argv[1])
