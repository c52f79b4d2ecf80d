"""`make gpu-bundle`: records the compiled programs and real batches for `replay.py`."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workload
from benchmarks.gpu import comparisons
from benchmarks.gpu import step as steps
from benchmarks.gpu.recording import Recording
from benchmarks.gpu.step import Step
from trainer import console, demo
from trainer.distributed.session import Session
from trainer.machine import xla_flags
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.models import weights
from trainer.nn import kernel_check
from trainer.nn.batch import MicroBatch, Shape
from trainer.nn.compiled.buffers import placeholders
from trainer.nn.compiled.plan import Plan
from trainer.nn.compiled.shapes import InferenceShape, Padding
from trainer.nn.crf.chains import Allowed
from trainer.nn.crf.head import over_words
from trainer.nn.encoder import Encoder
from trainer.nn.inputs import Inputs
from trainer.nn.parameters import Parameters
from trainer.nn.tuning import Tuning
from trainer.text.tokens import Tokens, Words
from trainer.training.variables import Variables

MOST_BYTES = 50_000_000
_SCRIPTS = {"replay.py": "__main__.py", "peer.py": "peer.py", "expert.py": "expert.py"}
Flags = Mapping[str, Any]


def for_kernels(comparison: kernel_check.Comparison) -> Recording:
    """The check that a run makes before its first step."""
    found = Recording("kernels", names=comparison.names, tolerance=kernel_check.TOLERANCE)
    found.hold(comparison.parameters, kernel_check.deviation)
    found.run["calls"] = [found.call(comparison.call())]
    return found


def for_losses(cpu_losses: list[float], flags: Flags) -> Recording:
    """A whole run, from the real weights."""
    step = Step.of(steps.job_for_gpu(**flags))
    job, graph, exact = step.job, step.graph, flags["precision"] == "fp32"
    with console.redirected(lambda line: None):
        session = Session(graph.graph, Device("cpu", "", 1), job.ranks)
        pretrained = weights.load(job.pretrained.location, job.config)
        start = Variables(job, graph, session).start(pretrained)["weights"]
    start[job.config.word_embeddings.name] = start[job.config.word_embeddings.name][job.words.ids]
    found = Recording("losses", cpu_losses=cpu_losses, tolerance=1e-4 if exact else 1e-2)
    found.training(step, job.steps, start)
    if exact:  # Without TF32, as under --deterministic, so that the check is tight.
        texts = found.programs.items()
        found.programs = {
            k: v.replace("[DEFAULT, DEFAULT]", "[HIGHEST, HIGHEST]") for k, v in texts
        }
        assert all("HIGHEST" in text for text in found.programs.values())
    return found


def for_training(flags: Flags, count: int) -> Recording:
    step = Step.of(steps.job_for_gpu(**flags))
    found = Recording("training", config=step.job.config.to_json())
    found.training(step, count)
    _add_peers_batches(found, step, count)
    shards = (step.batching.global_batch(number + 1).lengths for number in range(count))
    found.run["typical_lengths"] = sorted(shards, key=sum)[count // 2].tolist()
    return found


def for_prediction(flags: Flags, count: int) -> Recording:
    """As `predict --batch-size` cuts the rows."""
    step = Step.of(steps.job_for_gpu(**flags))
    job, rows = step.job, flags["batch_size"]
    tokens = job.corpus.train.take(np.arange(min(count * rows, len(job.corpus.train))))
    shape = InferenceShape(job.tuning.token_cap, rows, Padding.of(job.config, job.tuning))
    found = Recording("prediction", config=job.config.to_json(), tokens=len(tokens.ids))
    found.hold(step.graph.parameters)
    calls = (step.graph.forward.call(tokens.take(at), size) for at, size in shape.cut(tokens))
    found.run["calls"] = list(map(found.call, calls))
    _add_peers_batches(found, step, count)
    return found


def for_crf(longest: int, tags: int, heads: int) -> Recording:
    """Its loss, gradients and best paths for 32 sentences, with those of the plain graph."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, longest + 1, 32)
    words = int(lengths.sum())
    ids, size = np.zeros(words, np.int64), -(-words // 8) * 8
    tokens = Tokens(ids, ids, lengths, lengths * 0 + 1, words=Words(lengths, ids, ids[:, None]))
    batch = MicroBatch(tokens, shape=Shape(size, 32, size, 0, 0))
    shapes = (size, heads, tags), (heads, tags, tags), (heads, tags), (heads, tags)
    scores = [random.standard_normal(shape, np.float32) for shape in shapes]
    truth, weight = random.integers(tags, size=(size, heads)), np.arange(size)[:, None] < words
    arrays: list[np.ndarray] = [*scores, truth]
    with tf.Graph().as_default() as graph:
        given = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in arrays]
        feed, results = dict(zip(given, arrays, strict=True)), []
        for capability in (0, 90):
            net = Encoder(comparisons.BASE, Parameters(), Inputs(), Tuning(triton=capability))
            crf = over_words(net, given[:4], [tags] * heads)
            loss = tf.reduce_sum(crf.terms(given[4]) * weight.astype(np.float32))
            path = crf.decode([Allowed.everything(tags)] * heads)[:words]
            results.append({"loss": [loss, *tf.gradients(loss, given[:4])], "decoding": [path]})
            feed |= net.inputs.feed(batch)
        packed = placeholders()
    expected = tf.compat.v1.Session(graph=graph).run(results[0], feed)
    found = Recording("crf", lengths=lengths.tolist(), tags=tags, heads=heads, calls={})
    for name, fetches in results[1].items():
        found.arrays |= {f"{name}_{n}": x for n, x in enumerate(expected[name])}
        found.run["calls"][name] = found.call(Plan(packed, 90, fetches).pack(feed))
    return found


def _add_peers_batches(found: Recording, step: Step, count: int) -> None:
    job, lengths = step.job, np.array(step.job.corpus.train.row_lengths)
    rows, width = job.settings.optimiser.batch_size, job.task.card.max_length
    grouped = workload.Workload("", Path(), lengths, 0, rows, width).grouped_batches(1, count)[1:]
    for number, batch in enumerate(grouped):
        examples = job.examples(batch, 0)
        mask = np.arange(examples.tokens.lengths.max()) < examples.tokens.lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = examples.tokens.ids
        found.arrays |= {
            f"peer_{number}_input_ids": ids,
            f"peer_{number}_attention_mask": mask.astype(np.int64),
            f"peer_{number}_labels": job.corpus.train.targets(batch).astype(np.float32),
        }
    found.run |= {"peer_batches": count, "mean_length": float(lengths.mean()), "width": width}


def plain_cpu_losses(flags: Flags) -> list[float]:
    """From the real command, with the plain graph in fp32."""
    with tempfile.TemporaryDirectory() as folder:
        given = {**flags, "device": "cpu", "log_every": 1, "output": folder}
        words = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
        subprocess.run(
            [sys.executable, "-m", "trainer", "--no-xla", *words], check=True, capture_output=True
        )
        lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        return [line["loss"] for line in lines if "loss" in line]


def runs(small: bool, scratch: Path) -> dict[str, Callable[[], Recording]]:
    """The small ones have no Triton kernels, so that a CPU can replay them."""
    tiny = steps.RECIPE | demo.FILES | {"model": steps.TINY}
    checked = tiny | {"max_steps": 40, "learning_rate": 5e-5}
    losses = partial(for_losses, plain_cpu_losses(checked))
    if small:  # The low token cap tests gradient accumulation too.
        plain = tiny | {"kernels": "plain", "batch_size": 32}
        needs, tuning = kernel_check.Needs(True, None, False), Tuning("bf16", xla=True)
        comparison = kernel_check.Comparison(comparisons.SMALL, tuning, needs, 128)
        return {
            "kernels": partial(for_kernels, comparison),
            "tiny-fp32": partial(losses, checked | {"precision": "fp32", "token_cap": 400}),
            "tiny-32": partial(for_training, plain, 1),
            "predict-32": partial(for_prediction, plain, 2),
        }
    base = steps.cail_or_demo() | {"model": steps.BASE}
    rows = workload.load(base["train"], steps.BASE, 32, scratch / "rows.jsonl").filled(512, 32).path
    long = base | {"train": str(rows), "dev": None, "dev_fraction": 0, "max_length": 512}
    every = comparisons.every([True], crfs=False).items()
    return {
        **{f"kernels-{n}": partial(for_kernels, each) for n, (_, each) in enumerate(every)},
        **{f"tiny-{x}": partial(losses, checked | {"precision": x}) for x in ("fp32", "bf16")},
        "base-32": partial(for_training, base | {"batch_size": 32}, 24),
        "base-256": partial(for_training, base | {"batch_size": 256}, 6),
        "base-512": partial(for_training, long | {"batch_size": 32}, 6),
        "predict-256": partial(for_prediction, base | {"batch_size": 256}, 8),
        "crf-13": partial(for_crf, 64, 13, 1),
        "crf-110": partial(for_crf, 256, 110, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("output", type=Path)
    parser.add_argument("--small", action="store_true", help="a small one, to test on a CPU")
    options = parser.parse_args()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(options.output, "w", zipfile.ZIP_DEFLATED) as bundle,
    ):
        for source, name in _SCRIPTS.items():
            bundle.write(Path(__file__).with_name(source), name)
        if (peer := find_spec("torchcrf")) and peer.origin:  # A machine with a card may lack it.
            bundle.write(peer.origin, "torchcrf.py")
        bundle.writestr("xla_flags", xla_flags.GPU_FLAGS)
        wanted = runs(options.small, Path(scratch))
        bundle.writestr("runs.json", json.dumps(list(wanted)))
        for run, record in wanted.items():
            for name, content in record().files().items():
                bundle.writestr(f"{run}/{name}", content)
    size = options.output.stat().st_size
    console.say(
        f"Wrote {options.output}, {size / 1e6:.0f} MB. On the card: python {options.output.name}"
    )
    if size > MOST_BYTES:
        sys.exit(f"That is over {MOST_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
