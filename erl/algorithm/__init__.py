"""The round, its sources, the allocator, the champion and the scales. Nothing here does input or output."""
