"""From jobs to segments and results, in this process or in workers."""
