"""Turn what `--model` names into a folder on this machine."""

from __future__ import annotations

import fnmatch
import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trainer import console, formats, storage
from trainer.errors import TrainerError, UsageError, naming_model
from trainer.models import adapters, modules, weight_files
from trainer.text import files

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")
_OUR_FILES = ["trainer.json", "seen.npz", "export.json"]
_CONFIGS = ("config.json", adapters.CONFIG)
_SMALL_FILES = [*_CONFIGS, *files.READ, *_OUR_FILES, *modules.FILES]
_RUN_MODEL = "model"  # in a run folder
_OWN_FILES = (*_SMALL_FILES, "*config.json", "*.safetensors*", "*.bin*", "*.index", "*.data-*")


def is_hub_name(name: str) -> bool:
    """`owner/model[@revision]`, unless there is such a path here or `owner` is a local folder."""
    return bool(_HUB_NAME.fullmatch(name)) and not Path(name.partition("/")[0]).exists()


def split(name: str) -> tuple[str, str | None]:
    """A hub name's repository, and its revision if it has one."""
    repository, _, revision = name.partition("@")
    return repository, revision or None


@dataclass(frozen=True)
class Location:
    """Where a model's files are on the machine that called `locate`."""

    name: str  # as the user gave it
    root: Path
    commit: str | None = None  # of a model on the hub, whose weights may not be here yet
    encoder: str = ""  # the encoder's folder in `root`, if it has one of its own
    missing: tuple[str, ...] = ()  # files that the hub has, and that could not be fetched
    base: Location | None = None  # of a LoRA adapter: the model that it is merged into

    @property
    def folder(self) -> Path:
        """The folder of the encoder's config, tokenizer and weights."""
        return self.root / self.encoder

    @property
    def tokenizer_folder(self) -> Path:
        """An adapter may come without a tokenizer."""
        has_own = any((self.folder / name).exists() for name in files.VOCABULARIES)
        return self.base.folder if self.base and not has_own else self.folder

    @property
    def adapter(self) -> adapters.Adapter:
        options = formats.json_file(self.folder / adapters.CONFIG)
        return adapters.Adapter(options, storage.join(self.name, adapters.CONFIG))

    @property
    def pinned(self) -> str | None:
        """What `locate` takes to find the same files again: its commit, and its base's."""
        base = self.base and self.base.commit
        return f"{self.commit or ''}+{base}" if base else self.commit

    def with_weights(self, part: str | None = None) -> Path:
        """`folder`, or another `part` of `root`, once it has its weights."""
        part = self.encoder if part is None else part
        try:
            if self.commit:
                weight_files.find(self.root / part, lambda names: self._fetch(part, names))
        except TrainerError:  # Without the hub, a whole set of cached files will do.
            cached = weight_files.find(self.root / part)
            if not (cached and all(map(Path.exists, cached))):
                raise
        return self.root / part

    def _fetch(self, part: str, names: list[str]) -> None:
        """Download those of these files that the hub has."""
        paths = [Path(part, name) for name in names]
        if not all((self.root / path).exists() for path in paths):
            _download(self.name, self.commit, [glob.escape(str(path)) for path in paths])


def locate(name: str, pinned: str | None = None) -> Location:
    """Find or fetch a model's files. Keep the result: for S3, each call asks the server again.

    What an earlier location had `pinned` overrules the revision of a model on the hub.
    """
    commit, _, of_base = (pinned or "").partition("+")
    found = _located(name, commit)
    if not (found.folder / adapters.CONFIG).exists():
        return found
    stored = weight_files.find(found.with_weights())
    if any(path.name not in weight_files.OF_ADAPTER for path in stored):
        return found  # A merged model is often saved beside its adapter.
    adapter = found.adapter
    if not stored:
        raise UsageError(f"--model {name} has no {weight_files.OF_ADAPTER[0]}. Copy it again.")
    base, revision = adapter.base
    with naming_model(f"{adapter.where}: its base_model_name_or_path"):
        return replace(found, base=_located(base, of_base or revision))


def _located(name: str, commit: str | None) -> Location:
    if is_hub_name(name):
        return _on_hub(name, commit or split(name)[1])
    # A run folder stands for its model, and its checkpoints are not worth a download.
    inner = storage.join(name, _RUN_MODEL)
    found = storage.fetch(inner if storage.exists(storage.join(inner, "config.json")) else name)
    if not found.exists():
        raise UsageError(f"--model {name} does not exist. Give a folder, or a hub name.")
    if not found.is_dir():
        raise UsageError(f"--model {name} is a file. Give the folder that holds it.")
    return Location(name, found, encoder=modules.encoder_path(found))


def folder(name: str, *, weights: bool) -> Path:
    """For a caller that needs the model's files only once."""
    location = locate(name)
    return location.with_weights() if weights else location.folder


def own_files(name: str) -> Iterator[str]:
    """The files that make up a model, or a run, without fetching any. No output may replace one."""
    for file in _own_files(name):
        yield file
        if file.endswith(f"/{adapters.CONFIG}"):
            with suppress(UsageError):  # It is refused where it is read.
                options = formats.json_object(storage.read_bytes(file), file)
                yield from _own_files(adapters.Adapter(options, file).base[0])


def _own_files(name: str) -> Iterator[str]:
    root = _cached(name, split(name)[1]) if is_hub_name(name) else name
    for file in storage.list_files(str(root)) if root else ():
        if any(fnmatch.fnmatch(file.rpartition("/")[2], pattern) for pattern in _OWN_FILES):
            yield storage.join(str(root), file)


def _on_hub(name: str, revision: str | None) -> Location:
    """What is cached is used without asking the hub, so a restart sees the same commit."""
    root, missing = _cached(name, revision), None
    wanted = [*_SMALL_FILES, *(f"{_RUN_MODEL}/{file}" for file in _SMALL_FILES)]
    try:
        root = _download(name, root.name if root else revision, wanted)
        if parts := [module.path for module in modules.listed(root) if module.path]:
            wanted = [f"{part}/{file}" for part in parts for file in _SMALL_FILES]
            _download(name, root.name, wanted)
    except TrainerError:
        if root is None or not any((root / _encoder_path(root) / x).exists() for x in _CONFIGS):
            raise
        missing = _lacking(name, root, wanted)
        console.warn(
            f"the Hugging Face hub cannot be reached, so the cached copy of {name} is used, which "
            + (f"lacks {', '.join(missing)}." if missing else "may lack some of its files.")
        )
    return Location(name, root, root.name, _encoder_path(root), tuple(missing or ()))


def _encoder_path(root: Path) -> str:
    is_run = (root / _RUN_MODEL / "config.json").exists()
    return _RUN_MODEL if is_run else modules.encoder_path(root)


def _cached(name: str, revision: str | None) -> Path | None:
    """The cache's folder for a revision, which is named after its commit and may be partial."""
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        return Path(
            snapshot_download(
                split(name)[0], revision=revision, ignore_patterns="*", local_files_only=True
            )
        )
    return None


def _lacking(name: str, root: Path, patterns: Sequence[str]) -> list[str] | None:
    """The commit's files that match and are not here. None if the cache has no list of them."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        listed = [file.path for file in get_cached_repo_tree(split(name)[0], revision=root.name)]
    except errors.CachedRepoTreeNotFoundError:
        return None
    wanted = [file for pattern in patterns for file in fnmatch.filter(listed, pattern)]
    return [file for file in wanted if not (root / file).exists()]


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """The cache's folder, with every file that matches."""
    from huggingface_hub import errors, snapshot_download, utils

    utils.logging.set_verbosity_error()
    if (root := _cached(name, revision)) and _lacking(name, root, patterns) == []:
        return root
    try:
        root = Path(snapshot_download(split(name)[0], revision=revision, allow_patterns=patterns))
    except errors.RevisionNotFoundError:
        raise UsageError(
            f"--model {name}: the Hugging Face hub has no revision {revision} of {split(name)[0]}. "
            "After the @ comes a branch, a tag or a commit."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise _unknown(name) from None
    except Exception as error:  # The hub client lets its HTTP library's own errors through.
        response = getattr(error.__cause__ or error, "response", None)
        if getattr(response, "status_code", None) in (401, 403, 404):
            raise _unknown(name) from None
        raise _unreachable(name, type(error).__name__) from None
    if _lacking(name, root, patterns) != []:  # The client has fallen back on what was cached.
        raise _unreachable(name, "no answer")
    return root


def _unreachable(name: str, cause: str) -> TrainerError:
    return TrainerError(
        f"could not download {name} from the Hugging Face hub ({cause}). "
        "Check the network, set HF_ENDPOINT to a mirror, or give --model a folder."
    )


def _unknown(name: str) -> UsageError:
    return UsageError(
        f"--model {name} is neither a folder here nor a model that the Hugging Face hub serves. "
        "Check the spelling; for a private model, set HF_TOKEN."
    )
