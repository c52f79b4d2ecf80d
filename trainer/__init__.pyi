from trainer.api import Model, load
from trainer.errors import TrainerError
from trainer.python.train import TrainResult, train

__version__: str
__all__ = ["Model", "TrainResult", "TrainerError", "load", "train"]
