"""What erl needs of the operating system: signals, child processes, cores and memory."""
