"""What erl needs of the operating system: files, locks, signals, child processes, cores and memory."""
