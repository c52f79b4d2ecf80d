"""A SavedModel. Its weights are variables, which load faster than constants and have no limit."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from trainer.export import graph
from trainer.export.base import Format, Padded
from trainer.export.padded import NAMES
from trainer.machine.quiet import tf
from trainer.model import weights

_TAGS, _SIGNATURE = ["serve"], "serving_default"


class Export(Format):
    def write(self, folder: Path) -> None:
        config, v1 = self.source.config, tf.compat.v1
        built = graph.build(config, self.head(), weights.load(self.source.name, config))
        with tf.Graph().as_default() as whole:
            variables = {name: _variable(name, value) for name, value in built.weights.items()}
            reads = {f"{name}:0": each.read_value() for name, each in variables.items()}
            *inputs, output = tf.import_graph_def(
                built.definition, reads, [f"{name}:0" for name in (*NAMES, graph.OUTPUT)], name=""
            )
            signature = v1.saved_model.predict_signature_def(
                dict(zip(NAMES, inputs, strict=True)), {graph.OUTPUT: output}
            )
            with graph.session(whole) as session:
                starts = {v.initializer.inputs[1]: built.weights[k] for k, v in variables.items()}
                session.run([each.initializer for each in variables.values()], starts)
                builder = v1.saved_model.Builder(str(folder))
                builder.add_meta_graph_and_variables(
                    session, _TAGS, {_SIGNATURE: signature}, strip_default_attrs=True
                )
                builder.save()

    def run(self, folder: Path, inputs: Padded) -> np.ndarray:
        with graph.session(tf.Graph()) as session:
            meta_graph = tf.compat.v1.saved_model.load(session, _TAGS, str(folder))
            signature = meta_graph.signature_def[_SIGNATURE]
            feed = {signature.inputs[name].name: array for name, array in inputs.items()}
            return session.run(signature.outputs[graph.OUTPUT].name, feed)


def _variable(name: str, value: np.ndarray) -> tf.Variable:
    start = tf.fill(value.shape, 0.0)
    name = name.replace("weights/", "variables/", 1)
    return tf.compat.v1.Variable(start, name=name, trainable=False, use_resource=True)
