"""Find out before a job gets its GPUs that the trainer or its image cannot run the model."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from trainer import console, formats, storage
from trainer.cluster import mpijob
from trainer.cluster.mpijob import Object
from trainer.cluster.plan import Plan
from trainer.errors import UsageError
from trainer.models import adapters, config, hub, modules, weight_files

Read = Callable[[str], bytes]  # one of the model's files, by its name


def warn(plans: Collection[Plan]) -> None:
    """Give each warning of the plans and of their models once."""
    warnings = [warning for plan in plans for warning in plan.warnings]
    for (flag, model), job in {each: p.job for p in plans for each in p.models.items()}.items():
        warnings += _check(flag, model, job)
    for warning in dict.fromkeys(warnings):
        console.warn(warning)


def _check(flag: str, model: str, job: Object, is_base: bool = False) -> Iterator[str]:
    """Refuse an unsupported config, and weights that the image cannot read. Yields warnings."""
    named = f"{flag} {model}"
    try:
        names, read = _hub_files(model) if hub.is_hub_name(model) else _stored_files(model)
        folder = _encoder_folder(names, read)
        inside = [name.removeprefix(folder) for name in names if name.startswith(folder)]
        is_adapter = _weights(inside) in weight_files.OF_ADAPTER and not is_base
        configs = [adapters.CONFIG] if is_adapter else ["config.json", "bert_config.json"]
        file = next((name for name in configs if name in inside), None)
        data = read(folder + file) if file else None
    except Exception as error:  # The hub client lets its HTTP library's own errors through.
        yield _unchecked(named, f"cannot be read from this machine ({type(error).__name__})")
        return
    if data is None:
        yield _unchecked(named, "has no config.json that this machine can see")
    else:
        where = f"{model}/{folder}{file}"
        document = formats.json_object(data, where)
        if is_adapter:
            base, _ = adapters.Adapter(document, where).base
            yield from _check(f"{named}: its base", base, job, is_base=True)
        elif "settings" not in document:  # That is a run's own, before it has saved a model.
            config.parse(document, where)
    yield from _check_weights(named, inside, job)


def _unchecked(named: str, why: str) -> str:
    return f"{named} {why}, so only the job will show whether its type is supported."


def _check_weights(named: str, names: list[str], job: Object) -> Iterator[str]:
    """Refuse weights that only PyTorch reads. With an image that may have it, only warn."""
    if ".bin" not in (file := _weights(names)):
        return
    problem = (
        f"{named} has its weights only as {file.removesuffix('.index.json')}, which needs PyTorch"
    )
    if not mpijob.has_standard_image(job):
        yield f"{problem}. The job will fail unless its image has that."
        return
    raise UsageError(
        f"{problem}, and the trainer's images have none. Save a copy with model.safetensors, as "
        "transformers' save_pretrained does. Or add PyTorch to an image of your own, with a tag "
        "that does not end in -cpu or -gpu."
    )


def _weights(names: list[str]) -> str:
    return next((name for name in weight_files.NAMES if name in names), "")


def _encoder_folder(names: list[str], read: Read) -> str:
    """With its final slash; empty for the top."""
    if "model/config.json" in names:
        return "model/"
    listed = modules.parse(read(modules.LIST), modules.LIST) if modules.LIST in names else []
    return posixpath.join(listed[0].path, "") if listed else ""


def _stored_files(model: str) -> tuple[list[str], Read]:
    return storage.list_files(model), lambda name: storage.read_bytes(storage.join(model, name))


def _hub_files(model: str) -> tuple[list[str], Read]:
    """Asks the hub and not the cache, as the pods will."""
    from huggingface_hub import HfApi, hf_hub_download

    repository, revision = hub.split(model)
    found = HfApi().model_info(repository, revision=revision, timeout=10)

    def read(name: str) -> bytes:
        return Path(hf_hub_download(repository, name, revision=found.sha)).read_bytes()

    return [file.rfilename for file in found.siblings or ()], read
