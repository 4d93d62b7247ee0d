# ERL's published settings for Hopper.
extends: erl
env: Hopper-v5
evolution: {episodes: 5, elite_fraction: 0.3, inject_period: 1}
