import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from trainer.cli import doctor
from trainer.doctor import finding, job
from trainer.doctor.report import RankReport, Report

GPU_CHECKS = """tensorflow driver stubs visible-devices cuinit cards capability cuda cudnn nccl
ptxas libdevice horovod horovodrun processor shared-memory disk output training-step"""


def test_a_healthy_gpu_machine(made_up, capsys):
    assert doctor.run(["--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["ok"] is True
    assert [(c["check"], c["status"]) for c in report["checks"]] == [
        (name, "ok") for name in GPU_CHECKS.split()
    ]
    (rank,) = report["ranks"]
    expected = {"driver": "570.86.15", "cuda": "12.9", "cudnn": "9.10.2", "nccl": "2.30.7"}
    assert rank["device"] == "gpu"
    assert rank["versions"].items() >= expected.items()
    assert not (made_up.root / "runs").exists()


def test_a_failure_is_printed_with_its_fix_and_exits_1(made_up, capsys):
    made_up.remove("site/nvidia/cuda_nvcc/nvvm")
    assert doctor.run([]) == 1
    lines = capsys.readouterr().out.splitlines()
    (at,) = [index for index, line in enumerate(lines) if line.startswith("FAILED   libdevice")]
    assert "pip install" in lines[at + 1]
    assert lines[-1] == "1 check failed."
    assert doctor.run(["--device", "cpu"]) == 0
    assert capsys.readouterr().out.endswith("This machine can train on the CPU.\n")


def four_ranks(device="gpu", findings=(), **versions):
    """The last two are on another host, and differ as told."""
    usual, fine = {"tensorflow": "2.22.0", "driver": "570"}, [finding.ok("disk", "roomy")]
    return [
        *(RankReport(rank, "a", "gpu", usual, fine) for rank in (0, 1)),
        *(RankReport(rank, "b", device, usual | versions, [*fine, *findings]) for rank in (2, 3)),
    ]


@pytest.mark.parametrize(
    ("difference", "status", "words"),
    [
        ({}, "ok", "the same on 4 ranks on 2 hosts"),
        ({"driver": "580"}, "warning", "driver: 570 (ranks 0, 1 on a); 580 (ranks 2, 3 on b)"),
        ({"tensorflow": "2.22.1"}, "failed", "differ in tensorflow"),
        ({"device": "cpu"}, "failed", "differ in device"),
    ],
)
def test_ranks_are_compared(difference, status, words):
    (found,) = job.alike(four_ranks(**difference))
    assert found.status == status
    assert words in found.found


def test_what_ranks_share_is_said_once():
    text = Report(four_ranks(findings=[finding.failed("ptxas", "lost", "Get it.")]), []).text()
    assert text.count("roomy") == text.count("lost") == 1
    assert "ranks 2, 3 on b: lost" in text


@pytest.mark.parametrize(("slowest", "status"), [(0.03, "ok"), (3, "warning")])
def test_the_slowest_rank_sets_the_allreduce(slowest, status):
    ranks = SimpleNamespace(
        transport="MPI", time_allreduce=lambda size: 0.01, gather=lambda own: [own, slowest]
    )
    assert job.allreduce(ranks).status == status


def test_two_real_ranks_take_real_steps_and_find_that_they_differ(tmp_path):
    (tmp_path / "tokenizers-0.1.dist-info").mkdir()
    (tmp_path / "tokenizers-0.1.dist-info/METADATA").write_text("Name: tokenizers\nVersion: 0.1")
    odd_one = '[ "$HOROVOD_RANK" = 1 ] && export PYTHONPATH="$0"; exec "$@"'
    own = [sys.executable, "-m", "trainer", "doctor", "--json", "--output", tmp_path / "run"]
    command = ["horovodrun", "-np", "2", "--gloo", "sh", "-c", odd_one, tmp_path, *own]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    (line,) = [line for line in done.stdout.splitlines() if "<stdout>" in line]
    checks = json.loads(line.removeprefix("[0]<stdout>:"))["checks"]
    (failure,) = [check for check in checks if check["status"] == "failed"]
    assert "tokenizers" in failure["found"]
    assert "0.1 (rank 1 on" in failure["found"]
    passed = {(check["check"], check["rank"]) for check in checks if check["status"] == "ok"}
    assert passed >= {("training-step", 0), ("training-step", 1), ("horovod", 1), ("output", 0)}
    assert " ms over Gloo" in checks[-1]["found"]
