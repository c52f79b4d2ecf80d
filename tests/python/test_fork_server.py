"""Calls share a fork server, and still run as a new child of the caller would."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import trainer
from tests import runs, support
from trainer.training import supervisor


@pytest.fixture(scope="module")
def folder(small_inputs, tmp_path_factory):
    made = tmp_path_factory.mktemp("forks")
    rows = runs.write_rows(made / "rows.jsonl", runs.ROWS[:67])
    runs.here(
        "--model",
        small_inputs / "bert",
        "--train",
        rows,
        "--max-steps",
        2,
        "--output",
        made / "run",
    )
    return made


def servers():
    found = (child for child in psutil.Process().children() if child.status() != "zombie")
    return [child for child in found if supervisor.SERVE in child.cmdline()]


def evaluate(folder):
    return trainer.evaluate(folder / "run", folder / "rows.jsonl")


def export(folder, output):
    trainer.export(folder / "run", output, format="huggingface", lossy=True)


def test_one_server_serves_until_it_dies(folder, tmp_path, monkeypatch):
    first = evaluate(folder)
    (server,) = servers()
    with pytest.raises(trainer.TrainerError, match="no-such"):
        trainer.evaluate(folder / "run", "no-such.jsonl")
    shutil.copy(folder / "rows.jsonl", tmp_path / "here.jsonl")
    monkeypatch.setattr(sys, "path", list(map(os.path.abspath, sys.path)))
    monkeypatch.chdir(tmp_path)
    assert trainer.evaluate(folder / "run", "here.jsonl") == first
    assert (servers(), server.children()) == ([server], [])

    server.kill()
    os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(evaluate, [folder] * 2)) == [first] * 2
    assert len(servers()) == 1


def test_a_call_has_the_environment_and_the_umask_of_its_time(folder, tmp_path, monkeypatch):
    export(folder, tmp_path / "shared")
    usual = os.umask(0o077)
    try:
        export(folder, tmp_path / "private")
    finally:
        os.umask(usual)
    modes = [(tmp_path / name / "export.json").stat().st_mode for name in ("shared", "private")]
    assert [mode & 0o777 for mode in modes] == [0o666 & ~usual, 0o600]

    evaluate(folder)
    monkeypatch.setenv("TRAINER_CACHE", str(tmp_path / "cache"))
    evaluate(folder)
    assert list((tmp_path / "cache").iterdir())


def test_a_call_imports_an_installed_task_anew(folder, tmp_path, monkeypatch, capsys):
    (about := tmp_path / "edited-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: edited\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[trainer.tasks]\nedited = edited:SPEC\n")
    trainer.evaluate  # noqa: B018  This process lists its tasks before there is one more.
    monkeypatch.syspath_prepend(tmp_path)
    for version in ("first", "the second"):
        (tmp_path / "edited.py").write_text(f"import sys; print({version!r}, file=sys.stderr)")
        trainer.train(
            train=runs.ROWS[:67], model=folder / "run", max_steps=1, output=tmp_path / version
        )
        assert f"{version}\n" in capsys.readouterr().err


DRIVER = (
    '#include <stdio.h>\nint cuInit(int flags) { puts("started"); fflush(stdout); return 100; }'
)
SERVER = """
import importlib
from trainer.training import supervisor
for name in supervisor._IMPORTS + supervisor._TRAINING_IMPORTS:
    importlib.import_module(name)
print("imported", flush=True)
importlib.import_module("tensorflow").config.list_physical_devices()
"""


def test_the_server_does_not_start_cuda(tmp_path):
    """No fork could use a GPU after that."""
    compiler = [support.program("cc"), "-shared", "-fPIC", "-xc", "-"]
    subprocess.run([*compiler, "-o", tmp_path / "libcuda.so.1"], input=DRIVER.encode(), check=True)
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    said = subprocess.check_output([sys.executable, "-c", SERVER], env=env, cwd=support.ROOT)
    assert said.split()[:2] == [b"imported", b"started"]
