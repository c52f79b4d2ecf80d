"""Write an export in a temporary folder, check it there, and only then store it."""

from __future__ import annotations

import dataclasses
import importlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainer import __version__, console
from trainer.distributed.ranks import Ranks
from trainer.errors import TrainerError, UsageError
from trainer.exporting.base import Format, Source
from trainer.exporting.check import check
from trainer.exporting.destination import Destination
from trainer.exporting.settings import ExportSettings
from trainer.inference.saved import Trained, read_snapshot
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.models import weights
from trainer.tasks import drift
from trainer.tasks.base import create
from trainer.text import files


def export(
    settings: ExportSettings, model: Trained, destination: Destination, ranks: Ranks, device: Device
) -> None:
    snapshot = read_snapshot(model)
    weights.check(snapshot.weights, model.pretrained.config.shapes(), f"--model {settings.model}")
    card = dataclasses.replace(model.card, tuned=snapshot.tuned)
    task = create(card, model.pretrained.vocabulary)
    source = Source(model, snapshot, task, ranks, device, settings.int8)
    layout = settings.format.replace("-", "_")
    if layout in task.exporter.config:  # That library reads this model from a transformers folder.
        layout = "huggingface"
    chosen: Format = importlib.import_module(f"trainer.exporting.{layout}").Export(source)
    losses = chosen.losses()
    if losses and not settings.lossy:
        raise UsageError("\n".join([*losses, "To export it anyway, add --lossy."]))
    for loss in losses:
        console.warn(loss)
    with tempfile.TemporaryDirectory(prefix="trainer-export-") as name:
        folder = Path(name)
        with _explained():
            chosen.write(folder)
            vocabulary = model.tokenizer().vocabulary
            (folder / files.DEFINITION).write_bytes(files.for_server(vocabulary, card.max_length))
            for file, data in files.piece_list(vocabulary).items():
                (folder / file).write_bytes(data)
        checked = check(chosen, folder)
        about = {"trainer_version": __version__, "format": settings.format}
        destination.store(folder, about | _description(chosen) | {"checked": checked})
    subject = "its fp32 graph" if settings.int8 else "it"
    console.say(
        f"Wrote {settings.output}. On {checked['rows']} texts {subject} differs from "
        f"`{'predict' if chosen.has_head else 'embed'}` by at most "
        f"{checked['largest_difference']:g}."
    )
    if settings.int8:
        console.say(drift.in_words(checked["int8"], "those made-up texts"))
        console.say("To see the effect on your own rows, run `trainer evaluate --precision int8`.")


def _description(export: Format) -> dict[str, Any]:
    """The keys of `export.json` that describe the model."""
    task, vocabulary = export.source.task, export.source.saved.pretrained.vocabulary
    return {
        "task": task.card.task,
        "head": task.card.head if export.has_head else None,
        "labels": task.card.labels if export.has_head else [],
        "label_names": task.card.label_names if export.has_head else [],
        "input": task.card.input,
        **{"thresholds": None, "tagging": None, "rules": ""},  # Every task has these keys.
        **(task.export_details() if export.has_head else {}),
        "max_length": task.card.max_length,
        "window_overlap": task.card.window_overlap,
        "lowercase": vocabulary.lowercase,
        "strip_accents": vocabulary.strip_accents,
        "split_chinese": vocabulary.split_chinese,
    }


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (OSError, tf.errors.ResourceExhaustedError) as error:
        raise TrainerError(
            f"cannot prepare the export in {tempfile.gettempdir()} "
            f"({getattr(error, 'message', error)}). If that disk is full, free some space or set "
            "TMPDIR to another."
        ) from None
