# PDERL's published settings for Walker2d.
extends: pderl
env: Walker2d-v5
evolution: {episodes: 5, elite_fraction: 0.2, inject_period: 1}
