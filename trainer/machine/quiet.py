"""TensorFlow, imported without its start-up noise. Set TF_CPP_MIN_LOG_LEVEL=0 to see it all."""

from __future__ import annotations

import gc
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


@contextmanager
def replaced(name: str, stand_in: object) -> Iterator[None]:
    """Keep a module from being imported within the block, unless it already is."""
    real = sys.modules.setdefault(name, stand_in) is not stand_in  # type: ignore[arg-type]
    try:
        yield
    finally:
        if not real:
            del sys.modules[name]


@contextmanager
def _uncollected() -> Iterator[None]:
    """For objects that live as long as the process. Searching them for garbage, then and at the
    exit, would take over a second."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        if was_on:
            gc.enable()


# The trainer has no use for Keras, which takes a third of the import. `tf.keras` still loads it.
with muted(), _uncollected(), replaced("keras", None):
    import tensorflow as tf

if not _VERBOSE:
    tf.get_logger().setLevel("ERROR")

__all__ = ["muted", "replaced", "tf"]
