"""Stop a run from resuming when its files are the same, but this release reads them otherwise."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any

from trainer import formats, storage
from trainer.data.labels import listed
from trainer.errors import UsageError
from trainer.inference import saved
from trainer.text import files as tokenizer_files
from trainer.training import identity
from trainer.training.checkpoints import Checkpoint, Checkpoints
from trainer.training.job import Job
from trainer.training.run_folder import ENCODER, RunFolder


def check(job: Job, folder: RunFolder, stored: dict[str, Any], config: dict[str, Any]) -> None:
    """Raise if the unfinished run with the `stored` config learned from other rows."""
    # By default --eval-every is an epoch, which changes with the number of rows.
    alike = config | {
        "settings": config["settings"] | {"eval_every": stored["settings"].get("eval_every")}
    }
    if identity.differences(stored, alike) or not (causes := list(_causes(stored, config))):
        return
    checkpoint = Checkpoints(folder, stored["fingerprints"], keep=2).newest()
    if checkpoint is None:
        return  # It starts from its first step anyway.
    whole = {f"model/{saved.CARD}", f"model/{saved.WEIGHTS}"} <= set(folder.names())
    model = folder.path if whole else _write_encoder(job, folder.locate(ENCODER), checkpoint)
    raise UsageError(
        "\n  ".join([f"{folder.path} cannot resume, as its files now read differently:", *causes])
        + f"\nTo go on from its weights, run the same command with --model {shlex.quote(model)} "
        "and another --output. To discard it and start afresh, add --overwrite."
    )


def _causes(stored: dict[str, Any], config: dict[str, Any]) -> Iterator[str]:
    if "rows" in stored:
        changed = (
            name
            for name in ("train", "unlabelled", "dev")
            if stored["rows"].get(name) != config["rows"].get(name)
        )
        yield from (f"the {name} rows are not those that it began with" for name in changed)
    if stored.get("labels", config["labels"]) != config["labels"]:
        yield f"its labels were {listed(stored['labels'])} and are now {listed(config['labels'])}"


def _write_encoder(job: Job, path: str, checkpoint: Checkpoint) -> str:
    """Save a checkpoint's encoder as a folder that --model takes."""
    config, arrays = job.config, checkpoint.arrays["weights"]
    names = config.shapes().keys() | {weight.name for weight in config.optional_weights()}
    files = {
        **tokenizer_files.for_model(job.pretrained.vocabulary, job.corpus.max_length),
        saved.WEIGHTS: saved.weights_file({k: v for k, v in arrays.items() if k in names}, {}),
        "config.json": formats.json_bytes(config.to_json()),
    }
    for name, data in files.items():
        storage.write_bytes(storage.join(path, name), data)
    return path
