"""PPO, A2C and IMPALA, which share one update. Read `reference.py` first: `kernel.py` is the same, compiled."""
