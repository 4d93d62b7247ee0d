"""Ways to run a learner's update: as it is written, as a CUDA graph, or by a Numba kernel on the same tensors."""
