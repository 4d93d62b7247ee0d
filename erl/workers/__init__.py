"""Call a service object's methods here, in worker processes or on Ray, through one interface."""

from erl.workers.pool import InlinePool, Pool, Task
from erl.workers.processes import ProcessPool

__all__ = ["InlinePool", "Pool", "ProcessPool", "Task"]
