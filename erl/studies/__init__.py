"""Train many runs: a grid of envs, arms and seeds."""
