"""Networks. `blueprint` loads no PyTorch, so that a worker which acts through Numba need not either."""
