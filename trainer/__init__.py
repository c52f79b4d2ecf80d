"""Fine-tune BERT on one laptop or a GPU cluster, in TensorFlow session mode under Horovod."""

__version__ = "0.1.0"
