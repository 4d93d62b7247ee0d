"""Unity ML-Agents scenes, through the trainer's side of their gRPC protocol. Needs the `unity` extra."""
