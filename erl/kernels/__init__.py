"""The Numba code. Batches are feature-major, [features, B], so every inner loop runs along the batch."""
