"""All that decides the content of an output folder. A job goes on with one only if it agrees."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.data.sources import Source
from trainer.data.stream import Part, files_of
from trainer.distributed import parts
from trainer.distributed.ranks import Ranks
from trainer.inference.saved import CARD, Saved, Snapshot
from trainer.models import modules
from trainer.serving.settings import WritingSettings
from trainer.settings import declared, flatten
from trainer.text.files import READ

# Finished parts had no bad row, so after one is met, --skip-bad-rows can go on from them.
_FREE = {"model", "data", "output", "overwrite", "batch_size", "skip_bad_rows"}


def of(
    settings: WritingSettings,
    model: Saved,
    snapshot: Snapshot | None,
    inputs: Sequence[Part],
    ranks: Ranks,
) -> dict[str, Any]:
    """By flag. Only rank 0 has the `snapshot`, and so the whole of it."""
    mine = ranks.together(lambda: list(map(_content, parts.share(files_of(inputs), ranks))))
    files = [file for own in ranks.gather(mine) for file in own]
    cut = [[(piece.index, piece.count, piece.records) for piece in part] for part in inputs]
    values = flatten(settings)
    return {
        "--model": ranks.on_first(lambda: snapshot and _model(model, snapshot)),
        "--data": _digest(files, cut),
        **{
            item.flag: values[name]
            for name, item in declared(type(settings)).items()
            if not (name in _FREE or item.may_change_on_resume)
            if values[name] not in (item.default, [])
        },
    }


def _content(file: Source) -> str:
    """S3 has a digest of its own. On a disk, a file's time would tell a copy from its original."""
    return file.sha256() if file.path else file.stamp


def _model(model: Saved, snapshot: Snapshot) -> str:
    """From its files, and not from what is made of them, which a later release may change."""
    location = model.pretrained.location
    folders = [location.root / each.path for each in modules.listed(location.root)]
    stored = [
        hashlib.sha256(file.read_bytes()).hexdigest()
        for folder in dict.fromkeys([location.root, location.folder, *folders])
        for pattern in sorted({"config.json", "bert_config.json", CARD, *READ, *modules.FILES})
        for file in sorted(folder.glob(pattern))
    ]
    weights = {
        name: hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()
        for name, array in snapshot.weights.items()
    }
    return _digest(stored, weights, snapshot.tuned)


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
