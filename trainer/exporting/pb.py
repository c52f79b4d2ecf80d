"""A frozen graph: one GraphDef with the weights as constants."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from trainer.errors import UsageError
from trainer.exporting import graph
from trainer.exporting.base import Format
from trainer.machine.quiet import tf
from trainer.tasks.signature import Padded

MOST_BYTES = 2**31 - 1  # of any protocol buffer


class Export(Format):
    def write(self, folder: Path) -> None:
        config, weights = self.source.config, self.source.snapshot.weights
        built = graph.build(config, self.head(), weights, self.signature)
        size = built.definition.ByteSize() + sum(w.nbytes + 64 for w in built.weights.values())
        if size > MOST_BYTES:
            raise UsageError(
                f"--model {self.source.name} needs {size / 2**30:.1f} GiB, and a frozen graph "
                "holds at most 2 GiB. Use --format savedmodel."
            )
        for node in built.definition.node:
            if node.name in built.weights:
                node.op = "Const"
                del node.attr["shape"]
                value = tf.make_tensor_proto(built.weights.pop(node.name))
                node.attr["value"].tensor.CopyFrom(value)
        (folder / "model.pb").write_bytes(built.definition.SerializeToString(deterministic=True))

    def run(self, folder: Path, inputs: Padded) -> np.ndarray:
        with tf.Graph().as_default() as imported:
            definition = tf.compat.v1.GraphDef.FromString((folder / "model.pb").read_bytes())
            tf.import_graph_def(definition, name="")
        del definition
        with graph.session(imported) as session:
            fetches = {name: f"{name}:0" for name in self.signature.outputs}
            return self.signature.inferred(session.run(fetches, graph.feed(inputs)), inputs)
