"""The weights with which a run begins: the model's own where they fit, and new ones elsewhere."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from trainer import console
from trainer.data.labels import listed
from trainer.errors import UsageError
from trainer.models import weights as weight_files
from trainer.models.weights import Weights
from trainer.nn.weight import Weight
from trainer.tasks.head_match import NEW, Origin
from trainer.training.job import Job


def first_weights(job: Job, needed: Iterable[Weight], pretrained: Weights) -> Weights:
    """Says which of the model's weights are dropped, and which of the `needed` ones are new."""
    name, config, encoder = job.settings.model.model, job.config, job.config.shapes()
    pretrained = job.pretrained.dense_weights | pretrained
    added = [weight for weight in needed if weight.name not in encoder]
    brought = {w.name for w in (*config.optional_weights(), *added) if w.pretrained_as}
    found = {k: v for k, v in pretrained.items() if k in encoder or k in brought}
    origins = {k: v for k, v in _head_origins(job, added).items() if v.name in pretrained}
    used = found.keys() | {origin.name for origin in origins.values()}
    new = [w for w in added if w.name not in found and w.name not in origins]

    prior = job.task.training.output_bias
    for weight in (w for w in added if w.name not in found):
        values = weight.initial(job.settings.optimiser.seed, config.initializer_range, prior)
        if origin := origins.get(weight.name):
            values = _filled(values, pretrained[origin.name], origin, name)
        found[weight.name] = values
    weight_files.check(found, {w.name: w.shape for w in added}, f"--model {name}")

    for what in dict.fromkeys(weight.pretrained_as for weight in new if weight.pretrained_as):
        console.say(f"{name} has no {what}, so a new one is created and trained.")
    if names := {weight.name for weight in new if not weight.pretrained_as}:
        console.say(f"New weights: {weight_files.parts(names, found.keys() - names)}.")
    if job.pretrained.dense_weights.keys() - used:
        console.say(f"The dense layers after the pooling of {name} are not used in this task.")
    weight_files.say_unused(job.pretrained.location, config, used)
    return found


def _head_origins(job: Job, head: list[Weight]) -> dict[str, Origin]:
    """Empty unless the model has a head that the task can go on from."""
    name, earlier = job.settings.model.model, job.earlier
    if earlier is None:
        return {}
    if (match := job.task.head_match(earlier, head)) is None:
        labels = f", labels {listed(earlier.labels, 3)}" if earlier.labels else ""
        console.say(
            f"The head of {name} (--task {earlier.task}, --head {earlier.head}{labels}) does not "
            "fit this run, so it starts anew."
        )
        return {}
    console.say(" ".join([f"The head of {name} is kept.", *match.remarks]))
    return {w.name: match.origins.get(w.name, Origin(w.name)) for w in head}


def _filled(new: np.ndarray, earlier: np.ndarray, origin: Origin, model: str) -> np.ndarray:
    if (places := origin.places) is None:
        return earlier
    entries = earlier.reshape(-1, *earlier.shape[places.ndim :])
    if entries.shape[1:] != new.shape[places.ndim :] or places.max() >= len(entries):
        raise UsageError(
            f"--model {model} has {origin.name} of shape {list(earlier.shape)}, which does not "
            "fit its labels. Copy the model again."
        )
    new[places != NEW] = entries[places[places != NEW]]
    return new
