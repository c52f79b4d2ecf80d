"""Turn what `--model` names into a folder on this machine."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from trainer import storage
from trainer.errors import TrainerError, UsageError
from trainer.text import files

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SMALL_FILES = ["config.json", *files.READ]
_WEIGHT_FILES = (["model*.safetensors*"], ["pytorch_model*.bin*"])


def is_hub_name(name: str) -> bool:
    """`owner/model`, unless there is such a path here or `owner` is a local folder."""
    return bool(_HUB_NAME.fullmatch(name)) and not Path(name.partition("/")[0]).exists()


@dataclass(frozen=True)
class Location:
    """Where a model's files are on the machine that called `locate`."""

    name: str  # as the user gave it
    folder: Path
    on_hub: bool = False  # If so, the folder may not have the weights yet.

    def with_weights(self) -> Path:
        """The folder, once it has the weights."""
        found = self.folder
        for patterns in _WEIGHT_FILES if self.on_hub else ():
            found = _download(self.name, patterns)
            if any(found.glob(patterns[0])):
                break
        return found


def locate(name: str) -> Location:
    """Find or fetch a model's files. Keep the result: for S3, each call asks the server again."""
    if is_hub_name(name):
        return Location(name, _download(name, _SMALL_FILES), on_hub=True)
    # A run folder stands for its model, and its checkpoints are not worth a download.
    inner = storage.join(name, "model")
    found = storage.fetch(inner if storage.exists(storage.join(inner, "config.json")) else name)
    if not found.exists():
        raise UsageError(f"--model {name} does not exist. Give a folder, or a hub name.")
    if not found.is_dir():
        raise UsageError(f"--model {name} is a file. Give the folder that holds it.")
    return Location(name, found)


def folder(name: str, *, weights: bool) -> Path:
    """For a caller that needs the model's files only once."""
    location = locate(name)
    return location.with_weights() if weights else location.folder


def _download(name: str, patterns: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download, utils

    utils.logging.set_verbosity_error()
    try:
        # What is cached is used without asking the hub, so a restart sees the same revision.
        cached = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
        has_pieces = any((cached / file).exists() for file in ("vocab.txt", "tokenizer.json"))
        if has_pieces and any(cached.glob(patterns[0])):
            return cached
    except (OSError, ValueError):
        pass
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise _unknown(name) from None
    except Exception as error:  # The hub client lets its HTTP library's own errors through.
        response = getattr(error.__cause__ or error, "response", None)
        if getattr(response, "status_code", None) in (401, 403, 404):
            raise _unknown(name) from None
        raise TrainerError(
            f"could not download {name} from the Hugging Face hub ({type(error).__name__}). "
            "Check the network, set HF_ENDPOINT to a mirror, or give --model a folder."
        ) from None


def _unknown(name: str) -> UsageError:
    return UsageError(
        f"--model {name} is neither a folder here nor a model that the Hugging Face hub serves. "
        "Check the spelling; for a private model, set HF_TOKEN."
    )
