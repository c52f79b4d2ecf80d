"""The tasks: one folder for each, and what they share. docs/python.md says how to add one.

Importing this package loads neither NumPy nor TensorFlow, so flags can be checked at once.
"""

from trainer.errors import UsageError
from trainer.settings import setting
from trainer.tasks.spec import TaskSpec

__all__ = ["TaskSpec", "UsageError", "setting"]
