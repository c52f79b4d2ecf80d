"""Time the trainer beside transformers on PyTorch. Run it on a quiet machine."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import table, trials, workload
from benchmarks.sides import Bench
from trainer import console, demo
from trainer.errors import TrainerError
from trainer.machine import hardware

SUITES = ("peer", "architectures", "scaling", "options")  # The first two are timed in rounds.
ARCHITECTURES = {
    "distilroberta": "distilbert/distilroberta-base",
    "modernbert": "answerdotai/ModernBERT-base",
}
_DATA = Path(os.environ.get("TRAINER_TEST_DATA", "../shared/data"))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--data", default=str(_DATA / "cail2019/divorce/train.json"), help="a labelled file")
    add("--model", default="google-bert/bert-base-chinese", help="the larger model")
    add("--english", default=str(_DATA / "banking77/train.csv"), help="for the architectures")
    add("--device", default="cpu", choices=("cpu", "gpu"), help="for both sides")
    add("--ranks", default=2, type=int, help="for the trials on several ranks; 1 leaves them out")
    add("--batch-size", default=32, type=int, help="over all ranks")
    add("--steps", default=4, type=int, help="timed steps; BERT-Tiny takes 50 times as many")
    add("--rounds", default=3, type=int, help="of the suites `peer` and `architectures`")
    add("--suites", default=list(SUITES), nargs="*", choices=SUITES, help="which to run")
    add("--only", default="", metavar="REGEX", help="run only the trials whose names match")
    add("--peer-python", default=sys.executable, help="if PyTorch is in another environment")
    add("--output", default="runs/bench", type=Path, help="for the results and the plot")
    add("--keep", action="store_true", help="keep the results in --output, and run what they lack")
    return parser.parse_args()


def run(chosen: argparse.Namespace, scratch: Path) -> None:
    bench, stored = (
        Bench(scratch, chosen.device, chosen.peer_python),
        chosen.output / "results.json",
    )

    def load(name: str, model: str, data: str = chosen.data) -> workload.Workload:
        return workload.load(data, model, chosen.batch_size, scratch / f"{name}.jsonl")

    def trials_of(suite: str) -> trials.Trials:
        if suite == "architectures":
            others = {name: load(name, m, chosen.english) for name, m in ARCHITECTURES.items()}
            return trials.architectures(bench, others, chosen.steps)
        make = {"peer": trials.repeated, "scaling": trials.scaling, "options": trials.options}
        return make[suite](bench, base, tiny, chosen.steps, chosen.ranks)

    base, tiny = load("base", chosen.model), load("tiny", demo.MODEL)
    chosen.output.mkdir(parents=True, exist_ok=True)
    results: table.Results = (
        json.loads(stored.read_text()) if chosen.keep and stored.exists() else {}
    )
    for suite in chosen.suites:
        planned = trials_of(suite)
        for number in range(chosen.rounds if suite in SUITES[:2] else 1):
            for name, trial in planned.items():
                if re.search(chosen.only, name) and len(results.get(name, ())) <= number:
                    found = trial()
                    console.say(f"{name}: " + ", ".join(f"{k} {v:.4g}" for k, v in found.items()))
                    results.setdefault(name, []).append(found)
                    stored.write_text(json.dumps(results, indent=1))

    machine = f"{hardware.processor_name()}, {console.count(hardware.usable_cores(), 'core')}"
    machine = ", ".join([*(hardware.nvidia_cards() if chosen.device == "gpu" else []), machine])
    report = table.markdown(results, 6 * base.encoder_weights * base.mean_length)
    report = f"{machine}; {base.mean_length:.1f} tokens a row\n\n{report}\n"
    (chosen.output / "results.md").write_text(report)
    table.plot(results, machine, chosen.output / "speed.png")
    print(report)


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory(prefix="trainer-bench-") as folder:
            run(arguments(), Path(folder))
    except TrainerError as error:
        console.say(f"error: {error}")
        sys.exit(error.exit_code)
