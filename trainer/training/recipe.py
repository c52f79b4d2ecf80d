"""The optimiser's settings where the command leaves them open. docs/training.md has the results."""

from __future__ import annotations

import math
from typing import Any

from trainer.nn.architecture import Architecture
from trainer.training.settings import TrainSettings

_RATE_TIMES_WIDTH = 5e-5 * 768  # BERT-base's usual rate. A narrower model takes a higher one.
_HIGHEST_RATE = 1e-3
_BASE_LAYERS = 12  # A deeper model diverges sooner, and gets half the rate.
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 20
_TRAINED_RATE = 1 / 3  # for a model that can already do the task, and must not forget it
_STUDENT_RATE, _STUDENT_STEPS, _STUDENT_EPOCHS = 2, 5000, 30  # Logits take longer than labels.


def choose(
    settings: TrainSettings,
    config: Architecture,
    steps_per_epoch: int,
    *,
    keeps_head: bool,
    is_trained: bool,
) -> dict[str, Any]:
    """`is_trained` says that the model needs nothing new: no head, and no output for a label."""
    spec, given = settings.spec, settings.optimiser
    rate = min(_RATE_TIMES_WIDTH / config.hidden_size, _HIGHEST_RATE)
    rate /= 2 if config.num_hidden_layers > _BASE_LAYERS else 1
    steps, most_epochs = spec.steps, _MOST_EPOCHS
    if is_trained:
        rate, steps = rate * _TRAINED_RATE, 0
    elif settings.distillation.teacher:
        rate, steps, most_epochs = rate * _STUDENT_RATE, _STUDENT_STEPS, _STUDENT_EPOCHS
    rate = given.learning_rate or float(f"{rate:.2g}")
    chosen: dict[str, Any] = {"learning_rate": rate, "bias_correction": True}
    if not given.max_steps:
        chosen["epochs"] = min(max(math.ceil(steps / steps_per_epoch), _FEWEST_EPOCHS), most_epochs)
    if spec.head_learning_rate and not keeps_head:
        chosen["head_learning_rate"] = max(spec.head_learning_rate, rate)
    return {name: value for name, value in chosen.items() if getattr(given, name) is None}
