"""From what a call to `train` asks for to an open run: its config, its envs, its parts, and whether to trust it."""
