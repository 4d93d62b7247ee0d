"""What a run shows to people: its progress, its curve and its archive."""
