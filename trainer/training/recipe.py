"""The rates and the length of a run, where the command leaves them open."""

from __future__ import annotations

import math
from typing import Any

from trainer.nn.architecture import Architecture
from trainer.settings import flatten
from trainer.training.settings import TrainSettings

_RATE_TIMES_WIDTH = 5e-5 * 768  # BERT-base's usual rate. A narrower model takes a higher one.
_HIGHEST_RATE = 1e-3
_BASE_LAYERS = 12  # A deeper model diverges sooner, and gets half the rate.
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 20
_FEWEST_TO_CHOOSE = 100  # dev rows. Among many epochs, fewer would pick one by luck.
_TRAINED_RATE = 1 / 3  # for a model that can already do the task, and must not forget it
_STUDENT_RATE, _STUDENT_STEPS, _STUDENT_EPOCHS = 2, 5000, 30  # Logits take longer than labels.


def choose(
    settings: TrainSettings,
    config: Architecture,
    steps_per_epoch: int,
    dev_rows: int,
    *,
    keeps_head: bool,
    is_trained: bool,
) -> dict[str, Any]:
    """`is_trained` says that the model needs nothing new: no head, and no output for a label."""
    spec, given = settings.spec, settings.optimiser
    rate = min(_RATE_TIMES_WIDTH / config.hidden_size, _HIGHEST_RATE) * config.RATE_SHARE
    rate /= 2 if config.num_hidden_layers > _BASE_LAYERS else 1
    steps, most_epochs = spec.steps, _MOST_EPOCHS
    if is_trained:
        rate, steps = rate * _TRAINED_RATE, 0
    elif settings.distillation.teacher:
        rate, steps, most_epochs = rate * _STUDENT_RATE, _STUDENT_STEPS, _STUDENT_EPOCHS
    rate = given.learning_rate or float(f"{rate:.2g}")
    chosen: dict[str, Any] = {"learning_rate": rate, "bias_correction": True}
    chosen["eval_every"] = steps_per_epoch
    if not given.max_steps:
        epochs = min(max(math.ceil(steps / steps_per_epoch), _FEWEST_EPOCHS), most_epochs)
        chosen["epochs"] = epochs
        is_raised = epochs > _FEWEST_EPOCHS and not given.epochs
        if is_raised and dev_rows < _FEWEST_TO_CHOOSE and not settings.run.patience:
            chosen["eval_every"] = steps_per_epoch * epochs
    if spec.head_learning_rate and not keeps_head:
        chosen["head_learning_rate"] = max(spec.head_learning_rate, rate)
    values = flatten(settings)
    return {name: value for name, value in chosen.items() if values[name] is None}
