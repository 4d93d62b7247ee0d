"""Each kind of env that people bring, behind the interface in `erl.envs.interface`."""
