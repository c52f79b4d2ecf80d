"""Checks that a machine can train. `quick` runs before any use of a GPU, `full` on request.

Whatever can hang or crash (the driver, CUDA's libraries, a training step) runs in a child process.
"""
