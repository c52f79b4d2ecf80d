"""A SavedModel. Its weights are variables, which load faster than constants and have no limit."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from trainer.exporting import graph
from trainer.exporting.base import Format
from trainer.machine.quiet import tf
from trainer.tasks.signature import Padded

_TAGS, _SIGNATURE = ["serve"], "serving_default"


class Export(Format):
    def write(self, folder: Path) -> None:
        config, names, v1 = self.source.config, self.signature, tf.compat.v1
        built = graph.build(config, self.head(), self.source.snapshot.weights, names)
        with tf.Graph().as_default() as whole:
            variables = {name: _variable(name, value) for name, value in built.weights.items()}
            reads = {f"{name}:0": each.read_value() for name, each in variables.items()}
            tf.import_graph_def(built.definition, reads, name="")
            inputs, outputs = (
                {name: whole.get_tensor_by_name(f"{name}:0") for name in side}
                for side in (names.inputs, names.outputs)
            )
            signature = v1.saved_model.predict_signature_def(inputs, outputs)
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
            fetches = {name: tensor.name for name, tensor in signature.outputs.items()}
            return self.signature.inferred(session.run(fetches, feed), inputs)


def _variable(name: str, value: np.ndarray) -> tf.Variable:
    start = tf.fill(value.shape, 0.0)
    name = name.replace("weights/", "variables/", 1)
    return tf.compat.v1.Variable(start, name=name, trainable=False, use_resource=True)
