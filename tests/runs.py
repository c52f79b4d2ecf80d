"""Small real runs: in this process, which is quick, or launched and watched from outside."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import safetensors.numpy

from tests import support
from trainer import demo
from trainer.cli.main import main
from trainer.models.bert import Bert

WORDS = "bert.embeddings.word_embeddings.weight"
ROWS = [json.loads(line) for line in Path(demo.FILES["train"]).read_text().splitlines()]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def pieces_of(rows):
    texts = (row["text"].lower().replace(".", " ").replace("?", " ") for row in rows)
    words = sorted({word for text in texts for word in text.split()})
    return ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "?", ",", "'", "idle", *words]


def write_model(folder, rows=ROWS, hidden=16, change=lambda weights, pieces: None):
    """A random two-layer BERT without a pooler, whose vocabulary is the words of `rows`."""
    pieces = pieces_of(rows)
    config, random = (
        Bert(len(pieces), hidden, 2, 2, 2 * hidden, 128),
        np.random.default_rng(0),
    )
    weights = {
        name: (0.2 * random.standard_normal(shape) + name.endswith("Norm.weight")).astype("f4")
        for name, shape in config.shapes().items()
    }
    change(weights, pieces)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config.to_json()))
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder


def here(*arguments, status=0):
    """Run the command in this process, and return what it said."""
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            main([str(word) for word in arguments])
    except SystemExit as end:
        found = end.code
    assert found == status, said.getvalue()
    return said.getvalue()


def lines(path):
    """The whole lines of a JSON Lines file, which may be growing."""
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def steps(run):
    return [line for line in lines(run / "metrics.jsonl") if "loss" in line]


def losses(run):
    return [line["loss"] for line in steps(run)]


def summary(run):
    return json.loads((run / "summary.json").read_text())


def weights(run):
    return safetensors.numpy.load_file(run / "model" / "model.safetensors")


def rewind(run, step):
    """Make a finished run look as if it had been killed after the checkpoint of `step`."""
    (run / "summary.json").unlink()
    for checkpoint in (run / "checkpoints").iterdir():
        if int(checkpoint.name.removeprefix("step-")) > step:
            shutil.rmtree(checkpoint)


class Launched:
    """A job in the background. Leaving the block kills whatever is left of it."""

    def __init__(self, log, *arguments, ranks=None, controller=None):
        self._log, self._known = log, set()
        with log.open("w") as sink:
            self.process = subprocess.Popen(
                support.command(*arguments, ranks=ranks, controller=controller),
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.kill()
        self.process.wait()

    @property
    def said(self):
        return self._log.read_text()

    def family(self):
        """All descendants seen so far, orphans included."""
        if self.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                self._known |= set(psutil.Process(self.process.pid).children(recursive=True))
        return self._known

    def rank(self, number):
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                env = process.environ()
                its = env.get("HOROVOD_RANK", env.get("OMPI_COMM_WORLD_RANK"))
                if its == str(number) and process.cmdline()[1:3] == ["-m", "trainer"]:
                    return process
        raise AssertionError(f"rank {number} is not running:\n{self.said}")

    def until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None or condition(), self.said
            assert time.monotonic() < deadline, self.said
            time.sleep(0.01)

    def end(self):
        status = self.process.wait(timeout=240)
        assert "Traceback" not in self.said, self.said
        return status


def mpi():
    """The name of the Open MPI controller, where it is installed."""
    support.program("mpirun")
    return "mpi"


def files(folder):
    return {
        os.path.relpath(path, folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
