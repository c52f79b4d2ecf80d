"""Asks the teacher about every row, once for a run. The run folder keeps its answers."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from trainer import console, storage
from trainer.errors import TrainerError, UsageError, naming_model
from trainer.inference.forward import chunk_size
from trainer.inference.predictor import LOGITS, Predictor
from trainer.progress import row_progress
from trainer.training.job import Compute
from trainer.training.run_folder import TEACHER, RunFolder, Superseded
from trainer.training.teacher import Teacher


def obtain(job: Compute, teacher: Teacher, folder: RunFolder | None) -> np.ndarray:
    """[rows, labels] on every rank. Only rank 0 has a `folder`."""
    ranks = job.ranks
    stored = ranks.together(lambda: _read(folder, teacher) if folder else None)
    if not ranks.from_first(lambda: stored is not None):
        logits = _compute(job, teacher)
        ranks.together(lambda: _write(folder, teacher, logits) if folder else None)
        return logits
    console.say(f"Using the teacher's outputs that are stored in {TEACHER}.")
    shape = teacher.rows, len(teacher.corpus.labels)
    logits = np.empty(shape, np.float32) if stored is None else stored
    for rows in _chunks(job, teacher):  # One message could not hold them all.
        part = logits[rows.start : rows.stop]
        part[:] = ranks.gather(None if stored is None else part)[0]
    return logits


def _compute(job: Compute, teacher: Teacher) -> np.ndarray:
    """Each rank computes a shard of each chunk, on the run's device and in its precision."""
    name, model, ranks = teacher.settings.teacher, teacher.model, job.ranks
    console.say(f"Running the teacher on {console.count(teacher.rows, 'row')}, once...")
    with naming_model("--teacher"):
        given = model, [LOGITS], ranks, job.device, job.settings.machine
        predictor = Predictor(*given, snapshot=teacher.snapshot, rows=teacher.rows)
    logits = np.empty((teacher.rows, len(teacher.corpus.labels)), np.float32)
    tokenizer, columns, truncated = model.tokenizer(), teacher.columns, 0
    progress = row_progress(teacher.rows, predictor.compile_seconds)
    with closing(predictor), progress as advance:
        for rows in _chunks(job, teacher):
            texts = teacher.texts(rows)
            logits[rows.start : rows.stop] = predictor.logits(texts, tokenizer)[:, columns]
            truncated += tokenizer.count_truncated(texts[ranks.rank :: ranks.size])
            advance(rows.stop)
    if cut := sum(ranks.gather(truncated)):
        console.warn(
            f"{cut:,} of {teacher.rows:,} rows are too long for the teacher to read whole."
        )

    def check() -> None:
        if bad := int((~np.isfinite(logits)).any(axis=1).sum()):
            raise UsageError(
                f"the outputs of --teacher {name} are not finite for {console.count(bad, 'row')}. "
                "Check its weights, or use --precision fp32."
            )

    ranks.together(check)
    return logits


def _chunks(job: Compute, teacher: Teacher) -> Iterator[range]:
    size = chunk_size(job.ranks)
    return (range(teacher.rows)[first : first + size] for first in range(0, teacher.rows, size))


def _read(folder: RunFolder, teacher: Teacher) -> np.ndarray | None:
    try:
        data = folder.read(TEACHER)
    except storage.NotFound:
        return None
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:  # It has checksums.
            return arrays["logits"] if str(arrays["key"]) == _key(teacher) else None
    except Exception:  # NumPy and zipfile have many errors for a damaged file.
        console.warn(f"{folder.locate(TEACHER)} is damaged, so it is computed again.")
        return None


def _write(folder: RunFolder, teacher: Teacher, logits: np.ndarray) -> None:
    file = io.BytesIO()
    np.savez(file, logits=logits, key=_key(teacher))
    try:
        folder.write(TEACHER, file.getvalue())
    except Superseded:
        raise
    except TrainerError as error:
        console.warn(f"{str(error).rstrip('.')}. If the run resumes, it runs the teacher again.")


def _key(teacher: Teacher) -> str:
    """A later release may read other rows from the same files."""
    digest = hashlib.sha256(ascii((teacher.fingerprints, teacher.corpus.labels)).encode())
    for split in teacher.splits.values():
        digest.update(split.text_hashes.tobytes())
    return digest.hexdigest()
