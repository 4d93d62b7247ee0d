# ERL's published settings for Ant.
extends: erl
env: Ant-v5
evolution: {episodes: 1, elite_fraction: 0.3, inject_period: 1}
