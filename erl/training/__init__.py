"""One run: its config, the loop, the champion, checkpoints and metrics."""
