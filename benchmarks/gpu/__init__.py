"""The compiled step, checked for GPUs without one and replayed on one without TensorFlow."""
