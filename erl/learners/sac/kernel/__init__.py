"""SAC's update in Numba. `engine.py` hands it the learner's tensors, and `burst.py` is where it starts."""
