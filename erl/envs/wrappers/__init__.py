"""What can be put around an env: the setting `wrappers`, action repeat and fixed opponents."""
