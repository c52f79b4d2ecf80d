"""Our safetensors writer, against the library's reader."""

import numpy as np
import safetensors.numpy

from trainer.storage.tensors import safetensors_pieces


def test_the_library_reads_every_type_and_shape():
    values = np.arange(6).reshape(2, 3)
    arrays = {kind: values.astype(kind) for kind in ("f2", "f4", "f8", "i4", "i8", "u1", "?")}
    arrays |= {"scalar": np.array(1.5), "empty": np.zeros((0, 3), "f4"), "列": values.T}
    found = safetensors.numpy.load(b"".join(safetensors_pieces(arrays)))
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
