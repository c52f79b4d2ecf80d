"""Find a wrong path or column at once, before the seconds that TensorFlow and a model take."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainer import launcher, storage
from trainer.data import corpus, prepared, rows, sources
from trainer.errors import FlagError, UsageError, naming_model
from trainer.inference import onnx, saved, vectors
from trainer.machine import packages
from trainer.migrations.runs import offering_weights
from trainer.models import hub
from trainer.serving import destination
from trainer.serving.settings import InferenceSettings, WritingSettings
from trainer.tasks import registry
from trainer.tasks.inference import check_columns
from trainer.training.settings import TrainSettings
from trainer.training.tracker_client import CLIENTS


def training(settings: TrainSettings) -> None:
    data, read = settings.data, settings.read
    _trackers(settings.run.report_to)
    if data.train is None:
        return
    with _on_every_rank() as possible:
        if not possible:
            return
        if prepared.Folder.at(data.train):
            _local_model(settings.model.model)
            return
        paths = (data.train, data.dev, data.test, data.labels)
        train, *others = map(_first_file, paths, ("train", "dev", "test", None))
        _local_model(settings.model.model)
        _first_file(settings.distillation.unlabelled)
        if teacher := settings.distillation.teacher:
            with naming_model("--teacher"):
                _local_model(teacher)
        if data.labels and not others[-1]:
            return  # The label names decide which columns are read.
        if len(tasks := settings.possible_tasks) > 1:  # The model has a say in which it is.
            by_rows = registry.by_rows(tasks)
            if train and len(by_rows) > 1 and registry.BUILT_IN.keys() >= set(tasks):
                with offering_weights(settings.run.output):
                    check_columns(train, data, read)
            return
        spec = registry.find(tasks[0])
        schema = spec.schema_class().for_training(spec.own_options(settings.task_options))
        schema, _ = corpus.with_given_labels(data.labels, read, schema)
        if train:
            with offering_weights(settings.run.output), rows.opened(train, read, schema):
                pass
        for other in filter(None, others[:-1]):
            rows.check_flags(other, read, schema)


def inference(settings: InferenceSettings, options: Any = None, *, labelled: bool = False) -> None:
    """`options` are the task options of a command that uses the model's head."""
    with _on_every_rank() as possible:
        if not possible:
            return
        if settings.machine.precision == "int8":
            onnx.require("--precision int8")
        is_prepared = labelled and prepared.Folder.at(settings.data)
        file, model = (
            None if is_prepared else _first_file(settings.data, "test" if labelled else None),
            _local_model(settings.model),
        )
        if isinstance(settings, WritingSettings):
            destination.check(settings)
        card = saved.card_of(model) if model else None
        # A model that is not here yet may remember its columns.
        if file and (card or (model and options is None)):
            schema = card.schema(options) if card and options else vectors.schema(card)
            with rows.opened(file, settings.read, schema if labelled else schema.unlabelled()):
                pass


def _trackers(names: tuple[str, ...]) -> None:
    for name in names:
        packages.require(f"--report-to {name}", name, name, install=CLIENTS[name].PACKAGE)
    has_store = os.environ.get("MLFLOW_TRACKING_URI") or packages.version("mlflow")
    if "mlflow" in names and not has_store:
        raise UsageError(
            "--report-to mlflow needs the server's address in MLFLOW_TRACKING_URI. To log to a "
            "local database instead, run `pip install mlflow`."
        )


@contextmanager
def _on_every_rank() -> Iterator[bool]:
    """Whether all ranks see the same files, so that each can fail without meeting the others."""
    size = launcher.launched_size() or 1
    try:
        yield size == 1 or (size == launcher.local_size() and not launcher.obstacle())
    except UsageError as error:
        raise (FlagError(str(error)) if size > 1 else error) from None


def _first_file(path: str | None, split: str | None = None) -> sources.Source | None:
    """Raises for a wrong path. None for what is slow to fetch or can be read only once."""
    if path is None:
        return None
    first = sources.names(path)[0]
    is_local = not storage.is_remote(path) and storage.fetch(first).is_file()
    return sources.first(path, split) if is_local else None


def _local_model(name: str) -> hub.Location | None:
    """Raises for a wrong path. None for a model that would have to be fetched."""
    if hub.is_hub_name(name) or storage.is_remote(name):
        return None
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return hub.locate(name)  # It says what is wrong.
    return hub.Location(name, folder / "model" if (folder / "model").is_dir() else folder)
