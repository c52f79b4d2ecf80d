"""Triton kernels for tokens that lie end to end. No padding, no atomics.

XLA's call passes only pointers, so every other argument is a constant. The token count is a
multiple of each block, and is read from the grid, so one compilation serves all shapes. A pointer
that a kernel compares with None may be left out.

SITE is int32 [4]: the row of PICKS for this place in the model, and where its bias, gain and shift
begin in VECTORS. PICKS names each token's row of the step's dropout masks.

Only the child process of `ptx.py` imports the kernels' modules.
"""
