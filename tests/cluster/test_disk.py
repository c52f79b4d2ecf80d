"""The disk that `submit` asks for, and `prepare` as a job."""

import os

import pytest

from tests.cluster.support import container, value_after
from tests.data.test_prepared import RELEASED
from tests.support import TINY
from trainer import storage
from trainer.cluster import disk, uploads


def requested(job):
    resources = container(job, "Worker")["resources"]
    return tuple(resources[kind].get("ephemeral-storage") for kind in ("requests", "limits"))


def test_the_request_follows_the_data(render_job, cluster_command, bucket, monkeypatch):
    for number in range(3):
        storage.write_bytes(f"{bucket}/rows/{number}.jsonl", bytes(1000))
    storage.write_bytes(f"{bucket}/rows/other.txt", bytes(50_000))
    monkeypatch.setattr(disk, "_CACHED", 2**30 / 1000)  # so that each file counts as a GiB
    rows, output = f"'{bucket}/rows/*.jsonl'", f"--output {bucket}/out"
    train = f"-- --train {rows} {output}"
    assert requested(render_job(f"--cpu-only {train}")) == ("8Gi", None)
    assert requested(render_job(f"--cpu-only {train} --test {bucket}/rows/1.jsonl"))[0] == "9Gi"
    assert requested(render_job(f"--cpu-only --ephemeral-storage 2Gi {train}")) == ("2Gi", "2Gi")
    assert requested(render_job(f"--cpu-only -- --train {bucket}/unseen {output}")) == (None, None)
    assert requested(render_job(f"--cpu-only -- prepare --train {rows} {output}"))[0] == "5Gi"

    assert "prepare" not in cluster_command(f"submit --dry-run --cpu-only {train}").err
    monkeypatch.setattr(disk, "_LARGE", 2000)
    assert "-- prepare`" in cluster_command(f"submit --dry-run --cpu-only {train}").err


def test_a_prepared_folder_is_uploaded_whole_and_needs_only_the_cache(render_job, monkeypatch):
    folder = RELEASED / "folder"
    files = {path for path in folder.rglob("*") if path.is_file()}
    assert {*uploads.plan(str(folder), "s3://b/inputs").files.values()} == files
    monkeypatch.setattr(os.path, "getsize", lambda path: 100 << 30)
    train = f"-- --train {folder} --output s3://b/run"
    assert requested(render_job(f"--cpu-only {train}"))[0] == "8Gi"
    assert requested(render_job(f"--cpu-only --env TRAINER_CACHE_MB=1024 {train}"))[0] == "5Gi"


@pytest.mark.parametrize(
    ("flags", "more", "words"),
    [("--gpus-per-worker 1", "", "uses no GPU"), ("--cpu-only", "--overwrite", "finished parts")],
)
def test_prepare_is_an_elastic_cpu_job(render_job, cluster_command, flags, more, words):
    command = f"-- prepare --train {RELEASED}/rows.jsonl --output s3://b/data/prepared/"
    job = render_job(f"--cpu-only --workers 4 --min-workers 1 --ranks-per-worker 2 {command}")
    assert value_after("-np", job) == "8"
    assert value_after("--train", job).startswith("s3://b/data/inputs/")
    assert words in cluster_command(f"submit --dry-run {flags} {command} {more}", 2).err


@pytest.mark.parametrize("name", ["mine", "suspects"])
def test_other_commands_that_write_a_file_are_jobs_too(render_job, name):
    flags = f"--model {TINY} --data {RELEASED}/rows.jsonl --output s3://b/found/rows.jsonl"
    job = render_job(f"--cpu-only -- {name} {flags}")
    assert value_after("--data", job).startswith("s3://b/found/inputs/")
    assert requested(job)[0] == "5Gi"
