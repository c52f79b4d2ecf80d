"""Fine-tune BERT on one laptop or a GPU cluster, in TensorFlow session mode under Horovod.

The names in `__all__` are the whole public Python interface (docs/python.md).
They are imported on first use, so that the command line starts at once; `__init__.pyi` shows them
to type checkers.
"""

import importlib

__version__ = "0.3.0"
__all__ = ["Model", "TrainResult", "TrainerError", "evaluate", "export", "load", "train"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'trainer' has no attribute {name!r}")
    in_api = name in ("Model", "TrainerError", "load")
    module = "trainer.api" if in_api else "trainer.python.commands"
    return getattr(importlib.import_module(module), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
