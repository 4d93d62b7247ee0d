"""What TD3 and SAC share: an actor, twin critics and their targets, trained from the replay memory by an engine."""
