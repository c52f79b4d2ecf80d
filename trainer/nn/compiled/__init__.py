"""The graph as XLA programs over a few fixed shapes, with the Triton kernels inside them."""
