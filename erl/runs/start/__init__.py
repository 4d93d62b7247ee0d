"""The policy that a run starts from: one of ours, or someone else's."""
