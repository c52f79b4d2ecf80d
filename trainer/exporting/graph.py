"""The serving graph: the trainer's own encoder and head, reduced to ordinary ops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainer.machine.quiet import muted, tf
from trainer.models.weights import Weights
from trainer.nn.architecture import Architecture
from trainer.nn.encoder import Encoder
from trainer.nn.parameters import Parameters
from trainer.nn.tuning import Tuning
from trainer.tasks.signature import Signature


@dataclass(frozen=True)
class ServingGraph:
    definition: tf.compat.v1.GraphDef  # in which each weight is a placeholder
    weights: Weights  # by the name of that placeholder


class Endpoints(NamedTuple):
    inputs: dict[str, tf.Tensor]
    outputs: dict[str, tf.Tensor]
    parameters: Parameters


def trace(
    config: Architecture, head: Callable[[Encoder], tf.Tensor], signature: Signature
) -> Endpoints:
    """Add the model to the current graph, between the signature's inputs and outputs."""
    inputs, parameters = signature.placeholders(), Parameters()
    with tf.name_scope("model"):
        inferred = head(Encoder(config, parameters, inputs, Tuning(buckets=1)))
        served = zip(signature.outputs, signature.served(inferred, inputs), strict=True)
    outputs = {name: tf.identity(output, name) for name, output in served}
    return Endpoints(inputs.placeholders, outputs, parameters)


def build(
    config: Architecture,
    head: Callable[[Encoder], tf.Tensor],
    weights: Weights,
    signature: Signature | None = None,
) -> ServingGraph:
    signature, values, bypass = signature or Signature(), {}, {}
    with tf.Graph().as_default() as graph:
        for each in trace(config, head, signature).parameters:
            name = f"weights/{each.weights[0].name}" + "_stacked" * (len(each.weights) > 1)
            slot = tf.compat.v1.placeholder(tf.float32, each.value.shape, name)
            values[slot.op.name], bypass[each.value.name] = each.join(weights), slot.name
    # These only shape the gradient, IdentityN by a function that no other process knows.
    for op in graph.get_operations():
        if op.type in ("IdentityN", "StopGradient"):
            bypass |= {out.name: x.name for out, x in zip(op.outputs, op.inputs, strict=True)}
    whole = graph.as_graph_def()
    for node in whole.node:
        node.input[:] = [_source(name, bypass) for name in node.input]
    needed = tf.compat.v1.graph_util.extract_sub_graph(
        whole, [*signature.outputs, *signature.inputs]
    )
    kept = {node.name for node in needed.node}
    return ServingGraph(needed, {name: value for name, value in values.items() if name in kept})


def _source(name: str, bypass: dict[str, str]) -> str:
    """In a GraphDef, an op's first output goes without its `:0`."""
    while (tensor := name if ":" in name else f"{name}:0") in bypass:
        name = bypass[tensor]
    return name.removesuffix(":0")


def session(graph: tf.Graph) -> tf.compat.v1.Session:
    """On the CPU and without graph rewriting, which copies frozen weights many times over."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with muted():
        return tf.compat.v1.Session(graph=graph, config=config)


def feed(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{name}:0": array for name, array in inputs.items()}
