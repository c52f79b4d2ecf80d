"""Stores a run's best model. From its first model on, the run folder always holds a whole one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from trainer.inference import saved
from trainer.storage.pieces import Piece
from trainer.training.run_folder import MODEL, NEXT_MODEL, RunFolder

_WEIGHTS = f"{MODEL}/{saved.WEIGHTS}"


def store_first(
    folder: RunFolder, files: Mapping[str, bytes], seen_texts: bytes, weights: Sequence[Piece]
) -> None:
    """Store an attempt's first model, in place of any that `--overwrite` or a resume has left.

    Several files cannot be replaced in one step. So if more than the weights change, the new model
    is first stored beside the old one, whose weights then go before any of its other files.
    """
    names = folder.names()
    stored = [name for name in names if name in {f"{MODEL}/{file}" for file in saved.FILES}]
    wanted = {f"{MODEL}/{name}": data for name, data in files.items()} | {saved.SEEN: seen_texts}
    stale = [name for name in stored if name not in (*wanted, _WEIGHTS)]
    changed = [n for n, data in wanted.items() if n not in names or folder.read(n) != data]
    if _WEIGHTS in stored and (stale or changed):
        for name, data in files.items():
            folder.write(f"{NEXT_MODEL}/{name}", data)
        folder.write(f"{NEXT_MODEL}/{saved.WEIGHTS}", *weights)
        folder.delete(_WEIGHTS)
    for name in stale:
        folder.delete(name)
    for name in changed:
        folder.write(name, wanted[name])
    store_weights(folder, weights)
    folder.delete_spare_models()


def store_weights(folder: RunFolder, weights: Sequence[Piece]) -> None:
    folder.write(_WEIGHTS, *weights)
