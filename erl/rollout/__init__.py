"""From jobs to episodes, in this process or in workers."""
