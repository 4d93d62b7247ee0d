"""Environments of every kind behind one slot-based interface. Importing this registers `erl/Maze-v0`."""

import gymnasium

gymnasium.register("erl/Maze-v0", entry_point="erl.envs.maze:Maze", max_episode_steps=100)
