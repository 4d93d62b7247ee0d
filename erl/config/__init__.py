"""The whole config, from presets, files and flags. Each part of erl owns the class of its own section."""
