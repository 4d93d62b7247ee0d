"""What the command `check` tries: an env, and the learners on a device."""
