"""Finding real data and real programs, and running the trainer as a user would."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("TRAINER_TEST_DATA") or ROOT.parent / "shared" / "data")
TINY = "google/bert_uncased_L-2_H-128_A-2"
CHINESE = "google-bert/bert-base-chinese"


def shared(name):
    """A file of the public test data, which is not part of the repository."""
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in the test data folder (set TRAINER_TEST_DATA)")
    return DATA / name


def unavailable(reason):
    """Skip for want of a program or a permission, except under .ci/run, which provides all."""
    (pytest.fail if os.environ.get("TRAINER_TEST_EVERYTHING") else pytest.skip)(reason)


def program(name):
    folders = [str(ROOT / ".tools" / "bin"), os.environ["PATH"], "/usr/sbin", "/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or unavailable(
        f"{name} is not installed (see CONTRIBUTING.md)"
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def command(*arguments, ranks=None, controller=None):
    """`python -m trainer …`, under horovodrun if `ranks` is given."""
    launch = ["horovodrun", "-np", str(ranks)] if ranks else []
    launch += [f"--{controller}"] if controller else []
    return [*launch, sys.executable, "-m", "trainer", *map(str, arguments)]


def trainer(*arguments, ranks=None, controller=None, env=None, cwd=None, status=0):
    """Run the trainer to its end. It must exit with `status` and print no traceback."""
    done = subprocess.run(
        command(*arguments, ranks=ranks, controller=controller),
        env=os.environ | (env or {}),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done
