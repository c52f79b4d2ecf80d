"""Running the trainer on Kubernetes as an MPIJob. Nothing here imports TensorFlow."""
