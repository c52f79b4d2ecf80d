"""`trainer.train`, from this process and from a script that is interrupted or killed."""

import io
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import trainer
from tests import runs, support

CALLER = """
import json, multiprocessing, os, signal, sys, threading
import psutil, trainer

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    method = multiprocessing.get_start_method(allow_none=True)
    me = psutil.Process()
    return dict(os.environ), handlers, threading.enumerate(), os.getcwd(), method, me.num_fds()

signal.signal(signal.SIGINT, signal.default_int_handler)
before = state()
try:
    trainer.train(**json.loads(sys.argv[1]))
except KeyboardInterrupt:
    assert state() == before and not {"tensorflow", "horovod"} & sys.modules.keys()
    assert not psutil.Process().children()
    sys.exit(7)
"""


class NotebookStream(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def arguments(small_inputs):
    rows = {"train": runs.ROWS[:67], "dev": runs.ROWS[67:100]}
    return rows | {"model": str(small_inputs / "bert"), "learning_rate": 3e-3, "log_every": 1}


def test_it_trains_what_the_command_trains(arguments, small_flags, tmp_path, monkeypatch):
    runs.here(*small_flags, "--max-steps", 4, "--output", tmp_path / "command")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text("max-steps: 9\noverwrite: true\n")
    monkeypatch.setattr(sys, "stderr", NotebookStream())
    result = trainer.train(
        **arguments | {"train": pd.DataFrame(arguments["train"])},
        config=tmp_path / "job.yaml",
        max_steps=np.int64(4),
        test=None,
    )
    said = sys.stderr.getvalue()
    assert "<train>: JSON Lines" in said
    assert "\rstep 4/4 |█" in said
    monkeypatch.chdir("/")
    (folder,) = tmp_path.glob("runs/train-*")
    assert (result.output, result.summary) == (str(folder), runs.summary(folder))
    np.testing.assert_allclose(runs.losses(folder), runs.losses(tmp_path / "command"), atol=1e-6)
    texts = [row["text"] for row in runs.ROWS[:3]]
    assert result.model.predict(texts) == trainer.load(folder).predict(texts)

    replaced = trainer.TrainResult(result.output, {"weights_sha256": ["0"]}, "cpu")
    with pytest.raises(trainer.TrainerError, match="another run has replaced"):
        _ = replaced.model


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_error_is_raised_with_the_commands_message(arguments, tmp_path, capsys, ranks):
    with pytest.raises(trainer.TrainerError, match=r"^<train> has no column 'body'") as raised:
        trainer.train(**arguments, text_column="body", ranks=ranks, output=tmp_path)
    assert "Horovod" not in str(raised.value)
    assert capsys.readouterr().err == ""


def stopped_while_training(arguments, tmp_path, stop):
    """The calling script's exit status and messages, and the processes that it had started."""
    log, scratch = tmp_path / "log", tmp_path / "scratch"
    scratch.mkdir()
    with log.open("w") as sink:
        caller = subprocess.Popen(
            [sys.executable, "-c", CALLER, json.dumps(arguments)],
            cwd=support.ROOT,
            env=os.environ | {"TMPDIR": str(scratch)},
            stderr=sink,
            start_new_session=True,
        )
    try:
        while "step 1/" not in log.read_text():
            assert caller.poll() is None, log.read_text()
            time.sleep(0.01)
        family = psutil.Process(caller.pid).children(recursive=True)
        stop(caller, family)
        return caller.wait(), log.read_text(), family
    finally:
        caller.kill()


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_interrupt_saves_and_the_same_call_resumes(arguments, tmp_path, capsys, ranks):
    arguments |= {"max_steps": 150, "eval_every": 150, "output": str(tmp_path / "run")}
    status, said, family = stopped_while_training(
        arguments | {"ranks": ranks},
        tmp_path,
        lambda caller, _: os.killpg(caller.pid, signal.SIGINT),
    )
    assert status == 7, said
    assert f"{ranks} rank" in said
    assert "<stderr>" not in said
    assert not list(filter(is_running, family))
    assert not list((tmp_path / "scratch").glob("trainer-*"))
    step = int(said.partition("interrupted after step ")[2].split()[0])

    assert trainer.train(**arguments).summary["steps"] == 150
    assert f"Resuming from the checkpoint of step {step}." in capsys.readouterr().err
    assert [line["step"] for line in runs.steps(tmp_path / "run")] == list(range(1, 151))


def test_the_run_saves_and_ends_if_its_caller_is_killed(arguments, tmp_path):
    arguments |= {"max_steps": 10**6, "output": str(tmp_path / "run")}
    *_, family = stopped_while_training(arguments, tmp_path, lambda caller, _: caller.kill())
    while any(map(is_running, family)):
        time.sleep(0.05)
    assert list(tmp_path.glob("run/checkpoints/*/manifest.json"))
