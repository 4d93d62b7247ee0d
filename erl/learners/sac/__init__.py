"""SAC. Read `reference.py` first: `kernel/` is the same update, compiled."""
