import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from trainer.cli import doctor
from trainer.distributed.ranks import Ranks
from trainer.distributed.watchdog import Watchdog
from trainer.doctor import allreduce, finding, full, job
from trainer.doctor.report import RankReport, Report
from trainer.machine.device import Device

PROVIDER = "NET/OFI Selected Provider is {} (found 4 nics)"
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
    assert allreduce.judge_speed([0.01, slowest], "cpu", "MPI").status == status


def test_an_allreduce_that_sums_wrongly_fails():
    ranks = Ranks(Watchdog(60))
    ranks.size = 2  # Though no other rank adds to the sum.
    result = allreduce.measure(ranks, Device("cpu", "any", threads=1))
    found = allreduce.judge_speed([result], "cpu", "MPI")
    assert (found.status, found.found) == ("failed", "on the CPU: 2 ones summed to 1.0")


@pytest.mark.parametrize(
    ("lines", "status", "words"),
    [
        (["NET/IB : No device found.", "Using network Socket"], "warning", "plain TCP"),
        (["Using network IB"], "ok", "uses IB between"),
        ([PROVIDER.format("efa"), "Using network Libfabric"], "ok", "Libfabric (efa)"),
        ([PROVIDER.format("tcp"), "Using network AWS Libfabric"], "warning", "plain TCP"),
    ],
)
def test_the_network_that_nccl_chose(lines, status, words):
    network = allreduce.nccl_network("".join(f"a:7:9 [0] NCCL INFO {line}\n" for line in lines))
    (found,) = allreduce.judge_network([network] * 4, four_ranks())
    assert found.status == status
    assert words in found.found
    assert not list(allreduce.judge_network([network] * 2, four_ranks()[:2]))  # One machine.


def test_healthy_cards_do_the_allreduce_and_nccls_log_is_read(made_up, monkeypatch, capsys):
    """This process stands in for two machines, and for NCCL."""
    ranks = Ranks(Watchdog(60))
    ranks.size = 2
    ranks.gather = lambda own: [own, replace(own, host="b") if hasattr(own, "host") else own]

    def measure(ranks, device):
        assert os.environ.get("CUDA_VISIBLE_DEVICES") != "-1"
        Path(os.environ["NCCL_DEBUG_FILE"]).write_text("a:7:9 [0] NCCL INFO Using network Socket")
        return 0.05

    monkeypatch.setattr(full, "join", lambda patience: ranks)
    monkeypatch.setattr(full, "start", lambda machine: (ranks, Device(machine.device, "card", 1)))
    monkeypatch.setattr(allreduce, "measure", measure)
    assert doctor.run([]) == 0
    report = capsys.readouterr().out
    assert "128 MB on the GPU in 50 ms over NCCL" in report
    assert "warning  nccl-network     NCCL uses plain TCP" in report
    assert "NCCL_DEBUG_FILE" not in os.environ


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
