"""The device is chosen out loud. No test here has a GPU: TensorFlow's list of them is made up."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests import runs, support
from trainer.distributed import rendezvous, session
from trainer.distributed.start import start
from trainer.doctor import quick
from trainer.errors import TrainerError, UsageError
from trainer.machine import hardware
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.machine.settings import MachineSettings
from trainer.training import announce


@pytest.fixture
def machine(monkeypatch):
    """Call with the GPUs that TensorFlow sees and the local ranks. This process is the last."""
    monkeypatch.setattr(os, "environ", os.environ.copy())
    del os.environ["CUDA_VISIBLE_DEVICES"]
    monkeypatch.setattr(hardware, "nvidia_cards", lambda: ["Tesla T4"])
    monkeypatch.setattr(quick, "before_gpu_use", lambda: None)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda gpu: {"device_name": gpu}
    )

    monkeypatch.setattr(tf.config, "set_visible_devices", lambda gpu, kind: None)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda gpu, on: None)

    def arrange(gpus, local_ranks):
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["T4"] * gpus)
        monkeypatch.setattr(rendezvous.join(), "local_size", local_ranks)
        monkeypatch.setattr(rendezvous.join(), "local_rank", local_ranks - 1)

    return arrange


def test_each_local_rank_gets_its_own_gpu(machine, capsys):
    machine(gpus=4, local_ranks=3)
    _, chosen = start(MachineSettings())
    assert (chosen.kind, chosen.visible) == ("gpu", "2")
    assert "Device: GPU (T4)" in capsys.readouterr().err


@pytest.mark.parametrize("demo", [False, True])
def test_a_card_that_tensorflow_cannot_use_is_no_reason_to_use_the_cpu(machine, demo):
    machine(gpus=0, local_ranks=1)
    with pytest.raises(TrainerError, match="TensorFlow cannot use it"):
        start(MachineSettings(), demo=demo)


def test_too_few_gpus_fail_before_data_is_read_except_in_the_demo(machine, capsys, tmp_path):
    machine(gpus=1, local_ranks=4)
    bad_row = runs.write_rows(tmp_path / "rows", [{"text": None, "labels": ["a"]}])
    assert "4 ranks run on a machine with 1 GPU" in runs.here("--train", bad_row, status=2)
    with pytest.raises(UsageError):
        start(MachineSettings(device="gpu"), demo=True)
    assert start(MachineSettings(), demo=True)[1].kind == "cpu"
    assert "so the demo uses the CPU" in capsys.readouterr().err


def test_ranks_share_the_cores(machine, monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 14)
    os.environ["HOROVOD_LOCAL_SIZE"] = "4"
    assert start(MachineSettings(device="cpu"))[1].threads == 3
    assert os.environ["TF_NUM_INTRAOP_THREADS"] == "3"


@pytest.mark.parametrize(("rows", "warned"), [(63, True), (64, False)])
def test_a_gpu_with_under_eight_rows_is_warned_of(capsys, rows, warned):
    job = SimpleNamespace(
        settings=SimpleNamespace(optimiser=SimpleNamespace(batch_size=rows)),
        corpus=SimpleNamespace(train=range(1000)),
        ranks=SimpleNamespace(size=8),
        device=SimpleNamespace(kind="gpu"),
    )
    announce._check_batch(job)
    assert ("Use --batch-size 64 or more" in capsys.readouterr().err) == warned


def test_running_out_of_memory_names_the_flag_and_a_value():
    with tf.Graph().as_default() as graph:
        shape = tf.compat.v1.placeholder(tf.int64, [2])
        huge = tf.fill(shape, 1.0)
    opened = session.Session(graph, Device("cpu", "", 1), rendezvous.join())
    with pytest.raises(UsageError, match="--token-cap 2000 "):
        opened.run("a step", huge.op, {shape: [2**24, 2**24]}, tokens=4000)


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["predict", "--help"], ["--bogus"], ["submit", "--cpu-only", "--dry-run"]],
    ids=" ".join,
)
def test_quick_commands_never_import_tensorflow(arguments):
    command = [sys.executable, "-X", "importtime", *support.command(*arguments)[1:]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == (2 if arguments == ["--bogus"] else 0), done.stderr[-500:]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "trainer.settings" in imported
    assert "tensorflow" not in imported
