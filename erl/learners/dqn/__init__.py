"""DQN. Read `reference.py` first: `kernel.py` is the same update, compiled."""
