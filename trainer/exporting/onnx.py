"""An ONNX model: the graph of the other formats, translated, and checked in ONNX Runtime."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from trainer.exporting import graph
from trainer.exporting.base import Format
from trainer.exporting.settings import ONNX_DATA
from trainer.inference.onnx import MOST_BYTES, runtime
from trainer.inference.onnx.translate import translatable_graph, translate
from trainer.tasks.signature import Padded

_FILE = "model.onnx"
_EXACT = "fp32"  # a folder beside an int8 model, which serves the check and is not stored


class Export(Format):
    def write(self, folder: Path) -> None:
        source = self.source
        with translatable_graph():
            traced = graph.trace(source.config, self.head(), self.signature)
        for int8, place in self._folders(folder).items():
            weights = source.snapshot.weights
            _save(translate(*traced, weights, int8=int8, axes=("batch", "length")), place)

    def run(self, folder: Path, inputs: Padded, *, int8: bool = False) -> np.ndarray:
        session = runtime.session(self._folders(folder)[int8] / _FILE, self.source.device.threads)
        names = self.signature.outputs
        outputs = dict(zip(names, session.run(names, inputs), strict=True))
        return self.signature.inferred(outputs, inputs)

    def run_int8(self, folder: Path, inputs: Padded) -> np.ndarray | None:
        return self.run(folder, inputs, int8=True) if self.source.int8 else None

    def _folders(self, folder: Path) -> dict[bool, Path]:
        """By whether the model there is in int8."""
        return {True: folder, False: folder / _EXACT} if self.source.int8 else {False: folder}


def _save(model: onnx.ModelProto, folder: Path) -> None:
    sizes = [tensor.ByteSize() for tensor in model.graph.initializer]
    if sum(sizes) > MOST_BYTES:
        for tensor, size in zip(model.graph.initializer, sizes, strict=True):
            if size > 1024:  # Shapes and axes must stay in the graph.
                onnx.external_data_helper.set_external_data(tensor, ONNX_DATA)
    folder.mkdir(exist_ok=True)
    onnx.save_model(model, folder / _FILE)
