"""What a GPU needs of the code around the step, shown with stand-in cards."""

import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import runs
from tests.tagging import made_up
from trainer.distributed import ranks, session, start, watchdog
from trainer.doctor import quick
from trainer.errors import TrainerError
from trainer.machine import hardware
from trainer.machine.device import Device
from trainer.machine.gpus import Gpu
from trainer.machine.quiet import tf
from trainer.machine.settings import MachineSettings
from trainer.models.bert import Bert
from trainer.nn import tuning
from trainer.nn.compiled import choice

GPU, BASE = Device("gpu", "A100", 1), Bert(30522, 768, 12, 12, 3072)


def with_stand_in_cards(folder, *arguments, ranks=None):
    launch = ["horovodrun", "-np", str(ranks)] if ranks else []
    script = Path(__file__).with_name("stand_in_cards.py")
    command = [*launch, sys.executable, script, folder, *map(str, arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=300)
    assert list(folder.glob("*.json")), done.stderr.decode()
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def test_each_rank_pins_its_gpu_before_tensorflow_starts_on_it(small_flags, tmp_path):
    found = with_stand_in_cards(
        tmp_path, *small_flags, "--xla", "--output", tmp_path / "run", ranks=2
    )
    assert found == [{"first": "session", "visible": n, "growth": True} for n in "01"]


def test_load_pins_a_gpu_before_a_crf_starts_the_eager_context(small_inputs, tmp_path):
    rows = runs.write_rows(tmp_path / "rows.jsonl", made_up.sentences(8, 0))
    flags = "--task", "tag", "--train", rows, "--dev-fraction", 0, "--max-steps", 1
    flags += "--max-unknown", 1
    runs.here(*flags, "--model", small_inputs / "bert", "--output", tmp_path / "run")
    found = with_stand_in_cards(tmp_path, "load", tmp_path / "run")
    assert found == [{"first": "eager context", "visible": "0", "growth": True}]


@pytest.mark.parametrize(
    ("capability", "best"),
    [((6, 0), "fp32"), ((7, 5), "fp16"), ((8, 0), "bf16"), ((10, 0), "bf16")],
)
def test_auto_is_the_best_precision_that_a_card_has(capability, best):
    card = Gpu("card", capability)
    assert dataclasses.replace(GPU, native=card.native).precision("auto") == best
    assert start._is_too_new(capability) == (capability > (9, 9))


def test_mixed_cards_go_by_the_least_capable():
    new, old = (dataclasses.replace(GPU, native=Gpu("", c).native) for c in ((9, 0), (7, 5)))
    old = dataclasses.replace(old, xla_problem="no ptxas")
    common = start._in_common(new, [new, old])
    assert (common.precision("auto"), common.xla_problem) == ("fp16", "no ptxas")


def test_a_resumed_run_keeps_the_precision_that_auto_picked(small_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Without --output, the run must also be found again.
    flags = *small_flags, "--kernels", "plain"  # The fused ones would use the pretended bf16.
    flags += "--max-steps", 4, "--checkpoint-every", 2, "--precision", "auto"
    monkeypatch.setattr(hardware, "has_native_bf16", lambda: True)
    assert "--precision auto would use bf16" in runs.here(*flags[:-2], "--output", "fp32")
    runs.here(*flags)
    (run,) = tmp_path.glob("runs/*")
    unbroken = runs.losses(run)
    assert unbroken != runs.losses(tmp_path / "fp32")
    runs.rewind(run, 2)

    monkeypatch.setattr(hardware, "has_native_bf16", lambda: False)
    assert "This run began with --precision set to bf16" in runs.here(*flags)
    assert (runs.losses(run), runs.summary(run)["precision"]) == (unbroken, "bf16")
    assert json.loads((run / "config.json").read_text())["settings"]["precision"] == "bf16"
    assert "would use" not in runs.here(*flags[:-2], "--output", "fp32")


@pytest.mark.parametrize(
    ("device", "flag", "steps", "said"),
    [
        (GPU, None, 10_000, "compiled by XLA (the default on a GPU"),
        (GPU, None, 100, "plain graph (the run is too short"),
        (GPU, True, 1, "compiled by XLA (--xla)"),
        (GPU, False, 10_000, "plain graph (--no-xla)"),
        (dataclasses.replace(GPU, xla_problem="old ptxas"), None, 10_000, "here: old ptxas)"),
        (Device("cpu", "", 1), None, 10_000, "plain graph (the default on a CPU)"),
    ],
)
def test_the_choice_to_compile_gives_its_reason(device, flag, steps, said):
    found = choice.for_training(MachineSettings(xla=flag), device, steps, tokens=1500)
    assert said in str(found)
    assert found.on == said.startswith("compiled")


class TestWatchdog:
    """A call takes four times the limit. The process is not ended: the alarm is recorded."""

    @pytest.fixture
    def slow(self, monkeypatch):
        alarms = []
        monkeypatch.setattr(watchdog, "_give_up", lambda *wait: alarms.append(wait))
        with tf.Graph().as_default() as graph:
            op = tf.compat.v1.py_func(lambda: time.sleep(0.4), [], [])

        def opened(device):
            opened = session.Session(graph, device, ranks.Ranks(watchdog.Watchdog(0.1)))
            return opened, lambda: (opened.run("a step", op), bool(alarms))[1]

        return opened

    def test_compiling_does_not_trip_it(self, slow):
        opened, trips = slow(Device("cpu", "", 1))
        with opened.compiling():
            assert not trips()
        assert opened.compile_seconds >= 0.4
        assert trips()

    def test_only_the_first_call_may_be_slow_on_a_card_that_compiles_its_kernels(self, slow):
        _, trips = slow(Device("cpu", "", 1, compiles_kernels=True))
        assert not trips()
        assert trips()


def test_an_nccl_error_keeps_its_first_line():
    message = (
        "2 root error(s) found.\n  (0) UNKNOWN: ncclCommInitRank failed: unhandled system error "
        "(run with NCCL_DEBUG=INFO for details)\n\t [[{{node HorovodAllreduce_0}}]]"
    )
    with pytest.raises(TrainerError) as caught, session.explained():
        raise tf.errors.UnknownError(None, None, message)
    assert "ncclCommInitRank failed: unhandled system error" in str(caught.value)
    assert "another rank" not in str(caught.value)
    assert "node" not in str(caught.value)


def test_horovod_is_built_with_the_nccl_that_pip_installed(tmp_path, monkeypatch):
    from trainer.distributed import horovod_build

    wheel, cuda = tmp_path / "site-packages/nvidia/nccl", tmp_path / "cuda"
    for path in (wheel / "include/nccl.h", wheel / "lib/libnccl.so.2", cuda / "bin/nvcc"):
        path.parent.mkdir(parents=True)
        path.touch()
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setenv("HOROVOD_CUDA_HOME", str(cuda))
    monkeypatch.delenv("HOROVOD_NCCL_HOME", raising=False)
    settings = horovod_build.plan(require_nccl=True).environment()
    home = Path(settings["HOROVOD_NCCL_HOME"])
    assert os.path.samefile(home / "lib/libnccl.so", wheel / "lib/libnccl.so.2")
    assert os.path.samefile(home / "include/nccl.h", wheel / "include/nccl.h")
    assert f"-rpath,{wheel / 'lib'}" in settings["LDFLAGS"]


@pytest.mark.parametrize(
    ("flag", "training", "precision"),
    [(None, True, "bf16"), (None, False, "fp32"), ("fp32", True, "fp32")],
)
def test_only_training_on_a_gpu_defaults_to_half_precision(monkeypatch, flag, training, precision):
    card = dataclasses.replace(GPU, native=("bf16", "fp32"), capability=80)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(start, "_wants_gpu", lambda choice: True)
    monkeypatch.setattr(start, "_pin_gpu", lambda *given: card)
    monkeypatch.setattr(quick, "before_gpu_use", lambda: None)
    machine = MachineSettings(precision=flag)
    _, device = start.start(machine, training=training)
    tuned = tuning.for_training(machine, device, xla=True)
    assert (tuned.precision, tuned.triton, tuned.cudnn) == (precision, 80, True)
    assert tuned.covers_attention(BASE) == (tuned.token_cap == 16384) == (precision == "bf16")
    assert "--xla_gpu_enable_triton_gemm=false" in os.environ["XLA_FLAGS"]
