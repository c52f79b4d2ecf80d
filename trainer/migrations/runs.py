"""An old run: its `config.json` and checkpoints, and what it takes to resume it."""

from __future__ import annotations

import io
import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from trainer import formats, storage
from trainer.data import sources
from trainer.data.split import Split
from trainer.errors import TrainerError, UsageError
from trainer.migrations.summaries import scored, scores
from trainer.models.embedding import Recipe
from trainer.models.pretrained import Pretrained, describe
from trainer.settings import Setting
from trainer.tasks import registry


def config(stored: dict[str, Any], declared: Mapping[str, Setting]) -> dict[str, Any]:
    """With every setting, and the list of those that the command left to the trainer."""
    settings = stored["settings"]
    added = {
        name: item.default if item.earlier_default is None else item.earlier_default
        for name, item in declared.items()
        if name not in settings
    }
    added = json.loads(json.dumps(added)) | ({"kernels": "plain"} if "kernels" in added else {})
    automatic = stored["automatic"] if "automatic" in stored else _usual(stored, declared)
    return {"rows": {}} | stored | {"settings": settings | added, "automatic": [*automatic, *added]}


def _usual(stored: dict[str, Any], declared: Mapping[str, Setting]) -> list[str]:
    """The settings that have the value which format 1 chose."""
    settings = stored["settings"]
    spec = registry.installed().get(settings.get("task"))
    usual: dict[str, list[Any]] = {name: [item.earlier_default] for name, item in declared.items()}
    usual |= {
        "precision": [settings.get("precision")],  # Any may have been that of --precision auto.
        "head": ["cls", "crf"],
        "max_length": [128, 384],
        "window_overlap": [32, 128],
        "eval_every": [stored.get("steps_per_epoch", settings.get("eval_every"))],
        "best_metric": list(spec.metrics[:1]) if spec else [],
    }
    return [name for name, values in usual.items() if settings.get(name) in values]


def checkpoint(version: int, state: dict[str, Any], arrays: dict[str, Any], log: bytes) -> bytes:
    """Changes `state` and `arrays` in place, and returns the lines of the log."""
    state["best_dev"] = scores(state["best_dev"])
    if version < 3:  # Its dev outputs have no losses, so the run computes them again.
        arrays.pop("best_dev", None)
    return "".join(f"{json.dumps(scored(json.loads(x)))}\n" for x in log.splitlines()).encode()


def earlier_readings(name: str, lowercase: bool | None, commit: str | None) -> Iterator[Pretrained]:
    """The model as earlier releases read it. A run's fingerprint tells which it began with."""
    with suppress(UsageError):  # The first runs heeded only BERT's list of pieces.
        if (
            model := describe(name, lowercase, commit, pieces_only=True)
        ).config.MODEL_TYPE == "bert":
            yield model
    with suppress(UsageError):  # A long text always lost its end.
        if (model := describe(name, lowercase, commit)).vocabulary.keeps_end:
            yield replace(model, vocabulary=replace(model.vocabulary, keeps_end=False))


def other_counts(
    stored: dict[str, Any], now: dict[str, Any], dev: Mapping[str, Any], dev_rows: int
) -> Iterator[str]:
    """The first runs have no hash of their rows. Their steps and `dev` scores tell the counts."""
    before = stored.get("steps_per_epoch")
    if before is None and "eval_every" in now["automatic"]:
        before = stored["settings"]["eval_every"]  # By default it was an epoch.
    for what, then, today in (
        ("steps", stored["steps"], now["steps"]),
        ("steps in an epoch", before, now["steps_per_epoch"]),
        ("dev rows", dev.get("all_rows", dev).get("examples"), dev_rows),
    ):
        if then not in (None, today):
            yield f"the number of {what} was {then:,} and is now {today:,}"


def other_rows(run: str, train: Split) -> Iterator[str]:
    """Once such a run has stored a model, that tells its texts and the rows of each label."""
    with suppress(storage.NotFound):
        seen = np.load(io.BytesIO(storage.read_bytes(storage.join(run, "model/seen.npz"))))
        if not np.isin(train.folded_hashes, seen["trained"]).all():
            yield "the train texts are not those that it began with"
        for label, then, now in zip(
            train.labels, seen["positives"], train.label_counts, strict=False
        ):
            if then != now:
                yield f"the label {label!r} was given {then:,} times, and now {now:,}"


def other_files(stored: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    """In format 1, a folder stood for all the files directly in it, whatever their splits."""
    for name in ("train", "dev", "test") if stored.get("format_version") == 1 else ():
        path, then = now["settings"][name], stored["fingerprints"].get(name)
        if path and then != now["fingerprints"].get(name):
            with suppress(storage.NotFound):
                if sources.fingerprint(sources.listed(path)) == then:
                    every = shlex.quote(storage.join(path, "*"))
                    yield f"it read every file in {path}, as --{name} {every} still does"


def other_prompt(stored: dict[str, Any], own: Recipe | None, used: Recipe) -> Iterator[str]:
    """In format 1, the empty `document` prompt among a model's `own` erased that for passages."""
    is_chosen = stored.get("format_version") != 1 or stored["settings"].get("passage_prompt")
    prompt = used.prompts.get("document")
    if prompt and own and not is_chosen and own.prompts.get("document") == "":
        yield f"its passages had no prompt, and now have the model's {prompt!r}"


@contextmanager
def offering_weights(output: str | None) -> Iterator[None]:
    """Add to an error in the data that the old, unfinished run in `output` is not lost."""
    try:
        yield
    except UsageError as error:
        if output and not isinstance(error, storage.NotFound) and _is_old_and_unfinished(output):
            error.args = (
                f"{error}\nAn earlier release, which read files less strictly, began the run in "
                f"{output}. If the fix changes its data or flags, go on from its weights with "
                f"--model {shlex.quote(output)} and another --output.",
            )
        raise


def _is_old_and_unfinished(output: str) -> bool:
    with suppress(TrainerError):
        names, path = storage.list_files(output), storage.join(output, "config.json")
        if "model/model.safetensors" in names and "summary.json" not in names:
            return "rows" not in formats.json_object(storage.read_bytes(path), path)
    return False
