"""Asks the teacher about every row, once. The run folder keeps its answers.

So does this machine's cache, for the other runs of a sweep that would compute the very same.
"""

from __future__ import annotations

import hashlib
import io
import os
from contextlib import closing, suppress

import numpy as np

from trainer import __version__, console, storage
from trainer.cache import cache_folder
from trainer.errors import TrainerError, UsageError, naming_model
from trainer.inference.forward import chunk_size
from trainer.inference.predictor import LOGITS, Predictor
from trainer.progress import row_progress
from trainer.slices import ranges
from trainer.training.job import Compute
from trainer.training.run_folder import TEACHER, RunFolder, Superseded
from trainer.training.teacher import Teacher

_CACHE, _MOST_CACHED = "teachers", 10  # With dev held out, each seed or fold has its own rows.


def obtain(job: Compute, teacher: Teacher, folder: RunFolder | None) -> np.ndarray:
    """[rows, labels] on every rank. Only rank 0 has a `folder`."""
    ranks, key = job.ranks, _key(teacher)
    how = __version__, key, job.settings.machine, job.device, ranks.size
    cached = f"{hashlib.sha256(ascii(how).encode()).hexdigest()[:32]}.npz"

    def look() -> np.ndarray | None:
        assert folder is not None
        found = _read(folder.locate(TEACHER), key)
        if found is None and (found := _read(str(cache_folder(_CACHE) / cached), key)) is not None:
            _write(folder, key, found, cached)
        return found

    stored = ranks.on_first(look)
    if not ranks.from_first(lambda: stored is not None):
        logits = _compute(job, teacher)
        ranks.together(lambda: _write(folder, key, logits, cached) if folder else None)
        return logits
    console.say("Using the teacher's outputs that were computed before.")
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


def _chunks(job: Compute, teacher: Teacher) -> list[range]:
    return ranges(teacher.rows, chunk_size(job.ranks))


def _read(path: str, key: str) -> np.ndarray | None:
    try:
        data = storage.read_bytes(path)
    except storage.NotFound:
        return None
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:  # It has checksums.
            return arrays["logits"] if str(arrays["key"]) == key else None
    except Exception:  # NumPy and zipfile have many errors for a damaged file.
        console.warn(f"{path} is damaged, so it is made again.")
        return None


def _write(folder: RunFolder, key: str, logits: np.ndarray, cached: str) -> None:
    file = io.BytesIO()
    np.savez(file, logits=logits, key=key)
    with suppress(OSError, TrainerError):
        (home := cache_folder(_CACHE)).chmod(0o700)
        storage.write_bytes(str(home / cached), file.getvalue())
        for old in sorted(home.glob("*.npz"), key=os.path.getmtime)[:-_MOST_CACHED]:
            old.unlink()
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
