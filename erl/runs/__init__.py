"""One run on disk: the trainer, its folder, checkpoints and tables."""
