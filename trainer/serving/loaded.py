"""A model in a session, on every rank."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from trainer.distributed.ranks import Ranks
from trainer.distributed.session import Session
from trainer.machine.device import Device
from trainer.machine.quiet import tf
from trainer.models import weights
from trainer.models.config import BertConfig
from trainer.models.encoder import Encoder
from trainer.nn import tuning
from trainer.nn.parameters import Parameters
from trainer.serving.forward import Forward
from trainer.serving.settings import InferenceSettings


@dataclass(frozen=True)
class Loaded:
    session: Session
    forward: Forward


def load(
    settings: InferenceSettings,
    config: BertConfig,
    head: Callable[[Encoder], tf.Tensor],
    ranks: Ranks,
    device: Device,
) -> Loaded:
    """Only rank 0 reads the weights; it sends them to the others."""
    rows = settings.batch_size and math.ceil(settings.batch_size / ranks.size)
    with tf.Graph().as_default() as graph:
        parameters = Parameters(config)
        tuned = tuning.for_inference(settings.machine, device, config, rows)
        forward = Forward(config, parameters, head, tuned)

    def read() -> list[object]:
        found = weights.load(settings.model, config)
        weights.check(found, parameters.used(), f"--model {settings.model}")
        return [parameter.join(found) for parameter in parameters]

    session = Session(graph, device, ranks)
    session.load([parameter.variable for parameter in parameters], ranks.on_first(read))
    return Loaded(session, forward)
