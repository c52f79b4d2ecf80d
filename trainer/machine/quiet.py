"""TensorFlow, imported without its start-up noise. Set TF_CPP_MIN_LOG_LEVEL=0 to see it all."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

_VERBOSE = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0"
# Off by default on AMD processors, yet faster there too.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


@contextmanager
def muted() -> Iterator[None]:
    """Hold back what native code writes to standard error, unless the block fails."""
    if _VERBOSE:
        yield
        return
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
            held.truncate(0)
        finally:
            os.dup2(original, 2)
            os.close(original)
            held.seek(0)
            sys.stderr.write(held.read().decode(errors="replace"))


with muted():
    import tensorflow as tf

if not _VERBOSE:
    tf.get_logger().setLevel("ERROR")

__all__ = ["muted", "tf"]
