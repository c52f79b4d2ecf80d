"""`make gpu-bundle`: records the compiled step and real batches for `replay.py`."""

from __future__ import annotations

import argparse
import io
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu import step as steps
from benchmarks.gpu.lowering import Lowering
from benchmarks.gpu.step import Step
from benchmarks.workload import MAX_LENGTH, Workload
from trainer import console, demo
from trainer.distributed.session import Session
from trainer.machine.device import Device
from trainer.models import weights
from trainer.nn.batch import Shape
from trainer.nn.dropout import kinds
from trainer.training.optimiser import learning_rate
from trainer.training.variables import Variables

MOST_BYTES = 50_000_000
_TIMED_STEPS = {32: 24, 256: 6}  # by rows
Arrays = dict[str, np.ndarray]


def record(step: Step, count: int) -> tuple[dict[str, Any], Arrays]:
    """The programs and the batches of the first `count` steps."""
    job, graph, lowering = step.job, step.graph, Lowering(step)
    passes: dict[Shape | None, Any] = {}
    arrays: Arrays = {}
    recorded = []
    for number in range(count):
        batches = step.micro_batches(number + 1)
        for at, batch in enumerate(batches):
            if batch.shape not in passes:
                passes[batch.shape] = lowering.passes(batch)
            integers, floats, _ = graph.model.buffers.pack(batch)  # type: ignore[union-attr]
            given = {
                "integers": integers,
                "floats": floats,
                "ids": batch.per_token(batch.tokens.ids),
            }
            arrays |= {f"{number}_{at}_{key}": array for key, array in given.items()}
        rate = learning_rate(job.settings.optimiser, number + 1, job.steps)
        (schedule,) = graph.optimiser.feed(rate, number + 1, 1.0).values()
        recorded.append(
            {
                "shapes": [list(passes).index(batch.shape) for batch in batches],
                "tokens": sum(len(batch.tokens.ids) for batch in batches),
                "terms": step.batching.examples(number + 1).count,
                "schedule": schedule,
            }
        )
    dropped = kinds(job.config, job.task.card.max_length)
    run = {
        "steps": recorded,
        "passes": list(passes.values()),
        "update": lowering.update(),
        "outputs": lowering.outputs(),
        "programs": lowering.texts,
        "constants": lowering.constants,
        "masks": {
            f"{name}_masks": (x.shape.as_list(), dropped[name].rate)
            for name, x in graph.tables.named().items()
        },
        "word_table": lowering.places[graph.word_table],
        "variables": [
            {
                "shape": p.value.shape.as_list(),
                "weights": [(w.size, w.start.name) for w in p.weights],
            }
            for p in graph.parameters
        ],
    }
    return run, arrays


def for_losses(
    precision: str, cpu_losses: list[float], flags: Mapping[str, Any]
) -> dict[str, bytes]:
    """With the real weights, and the dropout masks that TensorFlow draws."""
    step = Step.of(steps.job_for_gpu(**flags, precision=precision))
    job, graph = step.job, step.graph
    run, arrays = record(step, job.steps)
    session = Session(graph.graph, Device("cpu", "", 1), job.ranks)
    with console.redirected(lambda line: None):
        pretrained = weights.load(job.pretrained.location, job.config)
        start = Variables(job, graph, session).start(pretrained)["weights"]
    start[job.config.word_embeddings.name] = start[job.config.word_embeddings.name][job.words.ids]
    arrays |= {
        f"weights_{n}": parameter.join(start) for n, parameter in enumerate(graph.parameters)
    }
    for number in range(job.steps):
        seed = {graph.seed: [job.settings.optimiser.seed, number + 1]}
        drawn = session.run("masks", list(graph.tables.named().values()), seed)
        tables = zip(run["masks"], drawn, strict=True)
        arrays |= {f"{number}_{name}": np.packbits(table > 0) for name, table in tables}
    if precision == "fp32":  # Without TF32, as under --deterministic, so that the check is tight.
        exact = {
            k: v.replace("[DEFAULT, DEFAULT]", "[HIGHEST, HIGHEST]")
            for k, v in run["programs"].items()
        }
        assert exact != run["programs"]
        run["programs"] = exact
    run |= {"cpu_losses": cpu_losses, "tolerance": 1e-4 if precision == "fp32" else 1e-2}
    return {"run.json": json.dumps(run).encode(), "arrays.npz": _npz(arrays)}


def for_speed(model: str, rows: int, count: int, data: Mapping[str, str]) -> dict[str, bytes]:
    step = Step.of(steps.job_for_gpu(**data, model=model, batch_size=rows, precision="bf16"))
    run, arrays = record(step, count)
    train = step.job.corpus.train
    workload = Workload(model, Path(), np.array(train.row_lengths), 0, rows, MAX_LENGTH)
    peer: Arrays = {}
    for number, batch in enumerate(workload.grouped_batches(1, count)[1:]):
        examples = step.job.examples(batch, 0)
        mask = np.arange(examples.tokens.lengths.max()) < examples.tokens.lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = examples.tokens.ids
        labels = (examples.targets["signs"] < 0).astype(np.float32)
        given: Arrays = {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "labels": labels,
        }
        peer |= {f"{number}_{key}": array for key, array in given.items()}
    run |= {"config": step.job.config.to_json(), "mean_length": workload.mean_length}
    return {
        "run.json": json.dumps(run).encode(),
        "arrays.npz": _npz(arrays),
        "peer.npz": _npz(peer),
    }


def plain_cpu_losses(flags: Mapping[str, Any]) -> list[float]:
    """From the real command, with the plain graph in fp32."""
    with tempfile.TemporaryDirectory() as folder:
        given = {**flags, "device": "cpu", "log_every": 1, "output": folder}
        words = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
        subprocess.run(
            [sys.executable, "-m", "trainer", "--no-xla", *words], check=True, capture_output=True
        )
        lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        return [line["loss"] for line in lines if "loss" in line]


def _npz(arrays: Arrays) -> bytes:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("output", type=Path)
    parser.add_argument("--small", action="store_true", help="time BERT-Tiny, to test on a CPU")
    options = parser.parse_args()
    flags = demo.FILES | {"model": steps.TINY, "max_steps": 40}
    losses = plain_cpu_losses(flags)
    if options.small:  # The low token cap tests gradient accumulation too.
        checked = {"tiny-fp32": for_losses("fp32", losses, flags | {"token_cap": 400})}
        timed = {"tiny-32": for_speed(steps.TINY, 32, 1, demo.FILES)}
    else:
        data = steps.cail_or_demo()
        checked = {f"tiny-{each}": for_losses(each, losses, flags) for each in ("fp32", "bf16")}
        timed = {f"base-{n}": for_speed(steps.BASE, n, c, data) for n, c in _TIMED_STEPS.items()}

    options.output.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(options.output, "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.write(Path(__file__).with_name("replay.py"), "__main__.py")
        bundle.write(Path(__file__).with_name("peer.py"), "peer.py")
        kinds = dict.fromkeys(checked, "losses") | dict.fromkeys(timed, "speed")
        bundle.writestr("runs.json", json.dumps(kinds))
        for run, files in (checked | timed).items():
            for name, content in files.items():
                bundle.writestr(f"{run}/{name}", content)
    size = options.output.stat().st_size
    console.say(
        f"Wrote {options.output}, {size / 1e6:.0f} MB. On the card: python {options.output.name}"
    )
    if size > MOST_BYTES:
        sys.exit(f"That is over {MOST_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
