from trainer.api import Model, load
from trainer.errors import TrainerError

__version__: str
__all__ = ["Model", "TrainerError", "load"]
