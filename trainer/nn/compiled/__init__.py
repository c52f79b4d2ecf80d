"""The model as XLA programs over a few fixed shapes: embeddings, one layer, and the head."""
