# PDERL's published settings for Hopper.
extends: pderl
env: Hopper-v5
evolution: {episodes: 3, elite_fraction: 0.2, inject_period: 1}
