"""The fused CPU kernels: their C++ sources, and building and finding them. No TensorFlow."""
