"""Finds a command's run folder, and prepares the job as the run in it began."""

from __future__ import annotations

import glob
import os
import platform
import shlex
from dataclasses import dataclass
from typing import Any

from trainer import __version__, formats, storage
from trainer.data.audit import Audit, audit
from trainer.data.labels import listed
from trainer.distributed.ranks import Ranks
from trainer.errors import UsageError
from trainer.inference import saved
from trainer.inference.seen_texts import SeenTexts
from trainer.machine import packages
from trainer.machine.device import Device
from trainer.migrations import runs as old_runs
from trainer.models import hub
from trainer.models import weights as weight_files
from trainer.models.pretrained import Pretrained, describe
from trainer.models.weights import Weights
from trainer.settings import changed, flatten
from trainer.tasks.scorer import CALIBRATION
from trainer.text import files as tokenizer_files
from trainer.training import identity, unknown_tokens
from trainer.training.checkpoints import Checkpoint, Checkpoints
from trainer.training.job import Job
from trainer.training.preparation import as_trained, prepare
from trainer.training.run_folder import ENCODER, RunFolder
from trainer.training.settings import TrainSettings

Config = dict[str, Any]  # the content of `config.json`
_LIBRARIES = ("tensorflow", "horovod", "numpy", "tokenizers", "safetensors")


@dataclass
class Opened:
    """The opened run folder and what was read for it. Only rank 0 has one."""

    folder: RunFolder
    checkpoints: Checkpoints
    config: Config
    pretrained: Weights
    audit: Audit
    seen_texts: SeenTexts
    summary: dict[str, Any] | None  # if the run is finished


def open_run(
    settings: TrainSettings, ranks: Ranks, device: Device
) -> tuple[Job, str, Opened | None]:
    """The job, the path of its folder, and on rank 0 the folder."""
    path, weights = settings.run.output, Weights()
    stored = ranks.from_first(lambda: _resumed(settings, path) if path else None)
    model, digest = ranks.from_first(lambda: _read_model(settings, stored, weights))
    job = prepare(settings, ranks, device, model, _kept(stored, settings, device))
    config = ranks.on_first(lambda: _config(job, digest)) or {}
    if path is None:  # Only now is it known, since its name is a hash of the job.
        path = ranks.from_first(lambda: _default_folder(settings, config, model, digest))
        stored = ranks.from_first(lambda: _resumed(settings, path))
        chosen = _kept(stored, settings, device).items() <= flatten(job.settings).items()
        if stored and not (chosen and stored["fingerprints"]["model"] == _hash(model, digest)):
            weights.clear()
            return open_run(changed(settings, output=path), ranks, device)

    def open_folder() -> Opened:
        folder, audited = RunFolder(path), audit(job.corpus)
        if stored is None:
            unknown_tokens.check(settings.model.model, job.corpus, audited)
        config["settings"]["output"], seen_texts = path, _seen_texts(job)
        if stored and (causes := list(old_runs.other_files(stored, config))):
            _refuse(job, folder, stored, causes)
        summary = folder.open(
            config, settings.run.overwrite, lambda old: _check_rows(job, folder, old, config)
        )
        checkpoints = Checkpoints(folder, config["fingerprints"], settings.run.keep_checkpoints)
        return Opened(folder, checkpoints, config, weights, audited, seen_texts, summary)

    return job, path, ranks.on_first(open_folder)


def _resumed(settings: TrainSettings, path: str) -> Config | None:
    """The run that the command goes on with in this folder, if there is one."""
    replaced = [
        os.path.realpath(os.path.expanduser(p)) for p in (path, storage.join(path, "model"))
    ]
    models = {"--model": settings.model.model, "--teacher": settings.distillation.teacher}
    for flag, model in models.items():
        if model and os.path.realpath(os.path.expanduser(model)) in replaced:
            raise UsageError(
                f"{flag} {model} is in --output, and the run would replace the weights that it "
                "starts from. Choose another --output."
            )
    return None if settings.run.overwrite else RunFolder(path).stored_config()


def _kept(stored: Config | None, settings: TrainSettings, device: Device) -> dict[str, Any]:
    if stored is None:
        return {}
    would_fuse = settings.machine.kernels == "auto" and device.fused and device.kind == "cpu"
    stays_plain = would_fuse and stored["settings"]["kernels"] == "plain"
    return identity.kept(stored, settings) | ({"kernels": "plain"} if stays_plain else {})


def _read_model(
    settings: TrainSettings, stored: Config | None, weights: Weights
) -> tuple[Pretrained, str]:
    """The model as the `stored` run read it, and the hash of its weights. Fills `weights`."""
    name, lowercase = settings.model.model, settings.model.lowercase
    commit = stored.get("model_commit") if stored and stored["settings"]["model"] == name else None

    def loaded(model: Pretrained) -> tuple[Pretrained, str]:
        model = as_trained(model, settings)
        weights.update(weight_files.load(model.location, model.config))
        return model, weight_files.digest(weights)

    for old in old_runs.earlier_readings(name, lowercase, commit) if stored else ():
        if stored and _hash(*(found := loaded(old))) == stored["fingerprints"].get("model"):
            return found
    return loaded(describe(name, lowercase, commit))


def _hash(model: Pretrained, weights_digest: str) -> str:
    return identity.fingerprint([weights_digest, model.vocabulary.fingerprint])


def _config(job: Job, weights_digest: str) -> Config:
    versions = {"trainer": __version__, "python": platform.python_version()}
    splits = job.corpus.splits | job.training_splits
    return {
        "settings": flatten(job.settings),
        "automatic": list(job.automatic),
        "model_commit": job.pretrained.location.pinned,
        "fingerprints": job.corpus.fingerprints
        | {k: identity.fingerprint(v) for k, v in job.task.training.fingerprints.items() if v}
        | (job.teacher.fingerprints if job.teacher else {})
        | {"model": _hash(job.pretrained, weights_digest)},
        "rows": {name: split.digest() for name, split in splits.items()},
        "steps": job.steps,
        "steps_per_epoch": job.plan.steps_per_epoch,
        "labels": list(job.corpus.labels),
        "versions": versions | {name: v for name in _LIBRARIES if (v := packages.version(name))},
    }


def _seen_texts(job: Job) -> SeenTexts:
    """The run's own, and those that shaped its starting model or its thresholds."""
    scorer, source = job.task.scorer, job.task.training.tuned_from
    # With a single evaluation, at the end, dev has no steps to choose between.
    step = ["step"] if job.eval_every < job.steps or job.starts_trained else []
    parent, majority = (
        saved.seen_texts_of(job.pretrained.location),
        scorer.majority(job.corpus.train),
    )
    fitted = [CALIBRATION] * (scorer.calibrates or scorer.promises)
    own = SeenTexts.of(job.corpus, [*step, *scorer.choices, *fitted], parent, majority)
    if tuner := saved.seen_texts_of(hub.locate(source)) if source else parent:
        own.chose.update({k: v for k, v in tuner.chose.items() if k in job.task.card.tuned})
    return own


def _default_folder(settings: TrainSettings, config: Config, model: Pretrained, digest: str) -> str:
    """A run that began with other defaults, or other ids, has another hash in its name."""
    path, alike = identity.default_output(config), [config]
    others = sorted(glob.glob(f"{path.rpartition('-')[0]}-{'?' * 8}"), key=lambda p: (p != path, p))
    given = settings.model.model, settings.model.lowercase, model.location.pinned
    for old in old_runs.earlier_readings(*given) if others else ():
        values = config["settings"] | {"lowercase": old.vocabulary.lowercase}
        hashes = config["fingerprints"] | {"model": _hash(old, digest)}
        alike.append(config | {"settings": values, "fingerprints": hashes})
    for other in others:
        stored = RunFolder(other).stored_config()
        if stored and not all(identity.differences(stored, each) for each in alike):
            return other
    return path


def _check_rows(job: Job, folder: RunFolder, stored: Config, config: Config) -> None:
    """Raise if the unfinished run learned from other rows, though its files are the same."""
    causes = [
        f"the {name} rows are not those that it began with"
        for name in ("train", "unlabelled", "dev")
        if stored["rows"] and stored["rows"].get(name) != config["rows"].get(name)
    ]
    if (labels := stored["labels"]) != config["labels"]:
        causes.append(f"its labels were {listed(labels)} and are now {listed(config['labels'])}")
    if used := job.task.card.recipe:
        causes += old_runs.other_prompt(stored, saved.recipe_of(job.pretrained), used)
    if not (causes or stored["rows"]) and (checkpoint := _newest(folder, stored)):
        dev = checkpoint.state.best_dev, len(job.corpus.dev or ())
        causes = [*old_runs.other_counts(stored, config, *dev)]
        causes += old_runs.other_rows(folder.path, job.corpus.train)
    if causes:
        _refuse(job, folder, stored, causes)


def _newest(folder: RunFolder, stored: Config) -> Checkpoint | None:
    return Checkpoints(folder, stored["fingerprints"], keep=2).newest()


def _refuse(job: Job, folder: RunFolder, stored: Config, causes: list[str]) -> None:
    """Unless it has no checkpoint, and so starts from its first step anyway."""
    if (checkpoint := _newest(folder, stored)) is None:
        return
    whole = {f"model/{saved.CARD}", f"model/{saved.WEIGHTS}"} <= set(folder.names())
    model = folder.path if whole else _write_encoder(job, folder.locate(ENCODER), checkpoint)
    raise UsageError(
        "\n  ".join([f"{folder.path} cannot resume, as its files now read differently:", *causes])
        + f"\nTo go on from its weights, run the same command with --model {shlex.quote(model)} "
        "and another --output. To discard it and start afresh, add --overwrite."
    )


def _write_encoder(job: Job, path: str, checkpoint: Checkpoint) -> str:
    """Save a checkpoint's encoder as a folder that --model takes."""
    config, arrays = job.config, checkpoint.arrays["weights"]
    names = config.shapes().keys() | {weight.name for weight in config.optional_weights()}
    for name, data in tokenizer_files.for_model(
        job.pretrained.vocabulary, job.corpus.max_length
    ).items():
        storage.write_bytes(storage.join(path, name), data)
    pieces = saved.weights_pieces({k: v for k, v in arrays.items() if k in names}, {})
    storage.write_bytes(storage.join(path, saved.WEIGHTS), *pieces)
    storage.write_bytes(storage.join(path, "config.json"), formats.json_bytes(config.to_json()))
    return path
