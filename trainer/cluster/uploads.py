"""Copy local inputs to S3, where the pods can read them.

An input goes into a folder named after its contents. So the same files keep their path, and a run
resumes without a second upload; and a changed file never replaces one that a run is reading.
"""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from trainer import console, storage
from trainer.data import prepared
from trainer.errors import UsageError
from trainer.inference import saved
from trainer.models import hub

# Model repositories often hold their weights several times over, for other frameworks.
_OTHER_WEIGHTS = (".h5", ".msgpack", ".onnx", ".ot")


@dataclass(frozen=True)
class Upload:
    source: str
    target: str  # What stands for `source` in the job.
    files: dict[str, Path]  # By the path that each gets in S3.

    def send(self) -> None:
        missing = {path: file for path, file in self.files.items() if not storage.exists(path)}
        if missing:
            megabytes = sum(file.stat().st_size for file in missing.values()) / 1e6
            console.say(f"Uploading {self.source} ({megabytes:,.1f} MB) to {self.target}")
        for path, file in missing.items():
            storage.upload(file, path)


def plan(source: str, folder: str, is_model: bool = False) -> Upload:
    """Where a local file, folder or pattern will go below `folder`. Nothing is sent yet."""
    base, name, files = _model_files(source) if is_model else _data_files(source)
    named = {file.relative_to(base).as_posix(): file for file in sorted(files)}
    digest = hashlib.sha256()
    for relative, file in named.items():
        digest.update(os.fsencode(relative) + b"\0" + _digest(file))
    home = storage.join(folder, digest.hexdigest()[:12])
    targets = {storage.join(home, relative): file for relative, file in named.items()}
    return Upload(source, storage.join(home, name), targets)


def _model_files(source: str) -> tuple[Path, str, list[Path]]:
    location = hub.locate(source)
    folder = _absolute(location.root)
    whole = location.base or location
    if location.base and not (whole.commit or storage.is_remote(whole.name)):
        raise UsageError(
            f"--model {source} is an adapter of {whole.name}, which the pods cannot read. Copy "
            "that model to S3, and give its address as the adapter's base_model_name_or_path."
        )
    if not any((whole.folder / name).exists() for name in ("config.json", "bert_config.json")):
        raise UsageError(f"--model {source} has no config.json or bert_config.json")
    files = [Path(file) for file in storage.expand(str(folder))]
    files = [file for file in files if file.suffix not in _OTHER_WEIGHTS]
    if (seen := saved.seen_file(location)) and _absolute(seen).parent == folder.parent:
        files.append(_absolute(seen))  # It lies beside `model/`, and tells which rows are leaks.
    return folder.parent, folder.name, files


def _data_files(source: str) -> tuple[Path, str, list[Path]]:
    """The folder that names are relative to, the name of `source` in it, and the files."""
    files = [_absolute(file) for file in prepared.files(source)]
    path = _absolute(source)
    base = path.parent
    while not path.exists() and not base.exists() and re.search(r"[*?[]", str(base)):
        base = base.parent
    return base, path.relative_to(base).as_posix(), files


def _absolute(path: str | Path) -> Path:
    """The absolute path, without following links: a file's own name tells its format."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def _digest(file: Path) -> bytes:
    if not file.is_file():
        raise UsageError(f"cannot upload {file}, which can be read only once. Save it as a file.")
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from error
