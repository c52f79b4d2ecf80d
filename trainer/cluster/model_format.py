"""Find out before a job gets its GPUs that the image cannot read the model's weights."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator

from trainer import storage
from trainer.cluster import mpijob
from trainer.cluster.mpijob import Object
from trainer.errors import UsageError
from trainer.models import hub


def check(model: str, job: Object) -> Iterator[str]:
    """Refuse weights that only PyTorch reads. With an image that may have it, only warn."""
    names = _file_names(model)
    if fnmatch.filter(names, "model*.safetensors") or not fnmatch.filter(names, "pytorch_model*"):
        return
    problem = f"--model {model} has its weights only as pytorch_model.bin, which needs PyTorch"
    if not mpijob.has_standard_image(job):
        yield f"{problem}. The job will fail unless its image has that."
        return
    raise UsageError(
        f"{problem}, and the trainer's images have none. Save a copy with model.safetensors, as "
        "transformers' save_pretrained does. Or add PyTorch to an image of your own, with a tag "
        "that does not end in -cpu or -gpu."
    )


def _file_names(model: str) -> list[str]:
    """The model's file names; none if this machine cannot see it, as the pods may."""
    try:
        if not hub.is_hub_name(model):
            return storage.list_files(model)
        from huggingface_hub import model_info

        return [file.rfilename for file in model_info(model, timeout=10).siblings or ()]
    except Exception:  # The hub client lets its HTTP library's own errors through.
        return []
