"""Horovod, its launcher, the processor, memory, disks and the output."""

import os
import subprocess
import sys

import pytest

from trainer.doctor import horovod_setup, host


@pytest.mark.parametrize(
    ("file", "text", "status", "words"),
    [
        ("metadata.json", '{"tensorflow": "2.15.0"}', "failed", "2.15.0, and 2.22.0 is installed"),
        ("metadata.json", '{"pytorch": "2.1"}', "failed", "built without TensorFlow"),
        ("tensorflow/__init__.py", "raise OSError('undefined symbol: x')", "failed", "symbol: x"),
        (
            "tensorflow/__init__.py",
            "raise OSError('libmpi.so.40: cannot open shared object file')",
            "failed",
            "folder of libmpi.so.40",
        ),
        ("tensorflow/mpi_lib.so", "gloo", "warning", "without NCCL"),
    ],
)
def test_a_horovod_that_does_not_fit(made_up, file, text, status, words):
    made_up.write(f"site/horovod/{file}", text)
    made_up.finds(status, "horovod", words, "install-horovod", findings=made_up.examine())


def test_no_horovod(made_up, monkeypatch):
    monkeypatch.setattr(horovod_setup, "package_folder", lambda name: None)
    made_up.finds("warning", "horovod", "only one process", findings=made_up.examine("cpu"))


def test_programs_of_another_environment(made_up):
    other = made_up.root / "other env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", other], check=True)
    made_up.set(PATH=f"{made_up.root}/bin:{other}/bin")
    made_up.finds(
        "warning",
        "horovodrun",
        f"`python` of another environment, {other}",
        findings=made_up.examine("cpu"),
    )
    for start in (f"#!{other}/bin/python3", f"#!/bin/sh\n'''exec' \"{other}/bin/python\" \"$0\""):
        made_up.write("bin/horovodrun", start)
        made_up.finds("failed", "horovodrun", f"{other}. Activate", findings=made_up.examine("cpu"))
    made_up.remove("bin/horovodrun")
    made_up.finds("warning", "horovodrun", "not on PATH", findings=made_up.examine("cpu"))


def test_more_ranks_than_cores(made_up, monkeypatch):
    made_up.write("proc/self/cgroup", "0::/\n")
    made_up.write("sys/fs/cgroup/cpu.max", "100000 100000\n")
    made_up.set(HOROVOD_LOCAL_SIZE=4)
    made_up.finds("warning", "processor", "4 ranks share 1 usable", findings=made_up.examine("cpu"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3} if pid else {0})
    assert next(host.processor(made_up.machine())).status == "ok"


def test_shared_memory(made_up):
    made_up.free_space(64 << 20)
    findings = [finding for finding in made_up.examine() if finding.check != "disk"]
    made_up.finds("warning", "shared-memory", "64 MiB", "--shm-size", findings=findings)
    assert next(host.shared_memory(made_up.machine(), for_nccl=False)).status == "ok"
    made_up.free_space(100 << 30)
    made_up.remove("dev/shm")
    made_up.finds("warning", "shared-memory", "missing", findings=made_up.examine("cpu"))


@pytest.mark.parametrize(("free", "status"), [(100 << 20, "failed"), (2 << 30, "warning")])
def test_a_disk_short_of_space(made_up, free, status):
    made_up.free_space(free)
    made_up.finds(status, "disk", "TRAINER_CACHE", "--output", findings=made_up.examine("cpu"))


def test_a_cache_that_cannot_be_written(made_up):
    made_up.write("cache")
    made_up.finds("failed", "disk", "Set TRAINER_CACHE", findings=made_up.examine("cpu"))


def test_an_output_that_cannot_be_written_matters_on_rank_0_alone(made_up):
    made_up.write("runs")
    made_up.finds("warning", "output", "need --output", findings=made_up.examine("cpu"))
    made_up.finds("failed", "output", "A file stands", findings=made_up.examine("cpu", "runs/a"))
    made_up.set(HOROVOD_RANK=1)
    assert {finding.status for finding in made_up.examine("cpu", "runs/a")} == {"ok"}


def test_an_output_in_s3(bucket, made_up):
    assert {finding.status for finding in made_up.examine("cpu", f"{bucket}/run")} == {"ok"}
    made_up.finds("failed", "output", "no bucket", findings=made_up.examine("cpu", "s3://absent/a"))
