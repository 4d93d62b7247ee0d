"""The warm-up, the round, its sources and the champion. Nothing here does input or output."""
