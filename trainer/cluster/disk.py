"""The local disk that a job's workers need, judged by the size of its data.

It is requested, so that the workers land on nodes that have it, and not made a limit, so that a
wrong estimate evicts nothing.
"""

from __future__ import annotations

import functools
import math
import os
import posixpath
from collections.abc import Iterable

from trainer import storage
from trainer.cluster import mpijob
from trainer.cluster.plan import Plan
from trainer.data import pages, prepared
from trainer.errors import TrainerError
from trainer.storage import paths

_RESOURCE = "ephemeral-storage"
_BESIDES = 4 << 30  # bytes, for the model and for a checkpoint on its way to S3
_CACHED = 4  # times the text: its arrays, which exist twice while they are written
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".parquet", ".xlsx")  # They hold about 4 times their size.
_LARGE = 1 << 30  # bytes of text, which take some minutes to tokenise


def request(plans: Iterable[Plan]) -> None:
    """Add it to each job whose data this machine can see, unless the user has set the disk."""
    sizes = functools.cache(_sizes)
    for plan in plans:
        worker = mpijob.container(plan.job, mpijob.WORKER)
        variables = {each["name"]: each.get("value") for each in worker.get("env", ())}
        cache, needed = pages.cache_bytes(variables.get(pages.SIZE_VARIABLE)), 0
        for flag, path in plan.data.items():
            files = sizes(path)
            texts = [size * (4 if name.endswith(_PACKED) else 1) for name, size in files.items()]
            if any(name.endswith(f"/{prepared.FILE}") for name in files):
                needed += min(sum(texts), cache)
            elif plan.command.name == "prepare":
                # A rank holds one piece, or one packed file. Rank 0 then reads through the cache.
                whole = max(
                    (4 * n for name, n in files.items() if name.endswith(_PACKED)), default=0
                )
                pieces = plan.job["spec"]["slotsPerWorker"] * max(whole, sum(texts) // 1024)
                needed += _CACHED * pieces + min(2 * sum(texts), cache) + sum(texts) // 8
            elif plan.command.name in (
                "predict",
                "embed",
            ):  # They stream, but one file waits to be sent.
                needed += 0 if plan.command.writes_parts else _CACHED * sum(texts)
            else:
                needed += sum(files.values()) + _CACHED * sum(texts)
                if flag == "--train" and sum(texts) > _LARGE:
                    plan.warnings.append(_on_raw(path, sum(files.values())))
        if needed and "TRAINER_CACHE" not in variables:
            resources = worker.setdefault("resources", {})
            if _RESOURCE not in resources.get("limits", {}):
                amount = f"{math.ceil((needed + _BESIDES) / 2**30)}Gi"
                resources.setdefault("requests", {}).setdefault(_RESOURCE, amount)


def _on_raw(path: str, size: int) -> str:
    return (
        f"every worker will download and tokenise all {size / 1e9:,.1f} GB of {path} before the "
        "first step, and again when it is replaced. Do that once: `trainer submit --cpu-only "
        "--workers 8 -- prepare` with the same data flags, --model and an --output in S3. Then "
        "give that folder as --train."
    )


def _sizes(path: str) -> dict[str, int]:
    """By file. Nothing if this machine may not read them, since only the pods have to."""
    try:
        if not storage.is_remote(path):
            return {
                name: os.path.getsize(os.path.expanduser(name)) for name in prepared.files(path)
            }
        from trainer.storage import s3, s3_client

        bucket, key = paths.split(path)
        listing = {"Bucket": bucket, "Prefix": key, "MaxKeys": 1}
        s3_client.call("list", path, lambda client: client.list_objects_v2(**listing), attempts=1)
        names = set(prepared.files(path))
        if len(names) == 1:
            return {name: storage.entry(name).size for name in names}
        found = s3.entries(
            paths.SCHEME + posixpath.commonpath([name.removeprefix(paths.SCHEME) for name in names])
        )
        return {each.path: each.size for each in found if each.path in names}
    except (TrainerError, OSError):
        return {}
