"""`trainer export`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trainer import launcher
from trainer.cli import flags
from trainer.distributed.start import start
from trainer.errors import FlagError
from trainer.exporting.settings import ExportSettings
from trainer.machine.settings import MachineSettings
from trainer.settings import build

ABOUT = "Write a trained model in a form that runs without the trainer, and check it."
EXAMPLES = (
    "trainer export --model runs/reviews --format savedmodel --output serving/reviews/1",
    "trainer export --model runs/reviews --format pb --output reviews.pb",
    "trainer export --model runs/reviews --format onnx --int8 --output serving/reviews-int8",
    "trainer export --model runs/reviews --format huggingface --output s3://models/reviews",
)


def resolve(argv: Sequence[str]) -> ExportSettings:
    return flags.parse("export", ExportSettings, argv, ABOUT, EXAMPLES)


def run(argv: Sequence[str]) -> None:
    _write(resolve(argv))


def execute(given: dict[str, Any]) -> None:
    _write(build(ExportSettings, given))


def _write(settings: ExportSettings) -> None:
    if (launcher.launched_size() or 1) > 1:
        raise FlagError("export is work for one process. Run it without horovodrun or mpirun.")
    from trainer.exporting.destination import Destination
    from trainer.inference import onnx, saved
    from trainer.inference.saved import with_length

    if settings.format == "onnx":
        onnx.require("--format onnx")
    model = saved.read_trained(settings.model, to_predict=settings.format != "huggingface")
    model = with_length(model)
    destination = Destination(settings)
    ranks, cpu = start(MachineSettings(device="cpu"))
    from trainer.exporting.run import export

    export(settings, model, destination, ranks, cpu)
