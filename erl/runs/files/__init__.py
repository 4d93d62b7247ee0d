"""A run's files: its folder, its checkpoints and its tables."""
