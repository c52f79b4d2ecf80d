"""From files to token ids, and from token ids to batches. No TensorFlow."""
