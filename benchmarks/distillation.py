"""A job's student with and without its teacher: `python -m benchmarks.distillation JOB`.

Other flags go to `trainer train`. Finished runs in --output are used again.
"""

from __future__ import annotations

import argparse
import json
import statistics
from pathlib import Path

from trainer import settings
from trainer.cli import train
from trainer.distributed.start import start
from trainer.training.settings import DistillationSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("job")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("runs/distillation"))
    chosen, flags = parser.parse_known_args()
    taught = train.resolve(["--config", chosen.job, *flags])
    alone = settings.changed(taught, **settings.flatten(DistillationSettings()))
    ranks, device = start(taught.machine)
    from trainer.training import run

    scores: dict[str, list[float]] = {"alone": [], "distilled": []}
    for seed in range(chosen.seeds):
        for name, job in zip(scores, (alone, taught), strict=True):
            output = chosen.output / f"{name}-{seed}"
            run.train(settings.changed(job, seed=seed, output=str(output)), ranks, device)
            summary = json.loads((output / "summary.json").read_text())
            scores[name].append(summary["dev"][summary["best_metric"]])
    for name, found in scores.items():
        each = ", ".join(f"{score:.4f}" for score in found)
        print(f"{name}: dev {summary['best_metric']} {statistics.mean(found):.4f} ({each})")


if __name__ == "__main__":
    main()
