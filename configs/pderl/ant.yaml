# PDERL's published settings for Ant.
extends: pderl
env: Ant-v5
evolution: {episodes: 1, elite_fraction: 0.2, inject_period: 1}
