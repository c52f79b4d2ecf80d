import os

import pytest

from trainer.machine import hardware

V1 = "5:memory:/pod\n4:cpu,cpuacct:/pod\n3:cpuset:/other\n"


def quota_v1(folder, quota):
    return {f"cpu/{folder}cpu.cfs_quota_us": quota, f"cpu/{folder}cpu.cfs_period_us": "100000"}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a:b/c", {"a:b/cpu.max": "150000 50000", "a:b/c/cpu.max": "800000 100000"}, 3),
        (V1, quota_v1("pod/", "-1"), 16),
        (V1, quota_v1("pod/", "600000") | quota_v1("other/", "100000"), 6),
        (V1, quota_v1("", "200000"), 2),  # Docker mounts the container's own group as the root.
    ],
)
def test_cores_are_capped_by_the_tightest_quota(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    if groups:
        write(tmp_path / "proc/self/cgroup", groups.strip())
    for name, text in files.items():
        write(tmp_path / "sys/fs/cgroup" / name, text)
    assert hardware.usable_cores(tmp_path) == cores


def test_cards_come_from_nvidia_smi_or_else_from_device_files(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    write(tmp_path / "dev/nvidiactl", "")
    write(tmp_path / "dev/nvidia-uvm", "")
    assert hardware.nvidia_cards(tmp_path) == []
    write(tmp_path / "dev/nvidia3", "")
    assert hardware.nvidia_cards(tmp_path) == ["NVIDIA card"]
    write(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'Failed to initialize NVML'; exit 18")
    assert hardware.nvidia_cards(tmp_path) == ["NVIDIA card"]
    write(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'NVIDIA H200'; echo 'NVIDIA L4'")
    assert hardware.nvidia_cards(tmp_path) == ["NVIDIA H200", "NVIDIA L4"]


@pytest.mark.parametrize(
    ("value", "hidden"), [(None, False), ("0", False), ("", True), ("-1", True)]
)
def test_hidden_cards(monkeypatch, value, hidden):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if value is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert hardware.gpus_hidden() is hidden
