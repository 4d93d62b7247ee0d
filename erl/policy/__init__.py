"""A trained policy outside training: save, load, act, evaluate."""
