# ERL's published settings for Walker2d.
extends: erl
env: Walker2d-v5
evolution: {episodes: 3, elite_fraction: 0.2, inject_period: 10}
