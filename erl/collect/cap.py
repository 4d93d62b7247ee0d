"""Where episodes are cut: at the steps that were asked for, at the env's own limit, or at a default."""

from erl.collect.config import EPISODE_CAP
from erl.envs.interface import Slots
from erl.play import Result
from erl.system.notices import Notices


class Cap:
    """Counts decisions. It raises the env's limit if more are `wanted`, until `restore`."""

    def __init__(self, env: Slots, repeat: int, wanted: int | None, setting: str, may_raise: bool) -> None:
        self._env, self._setting, self._notices = env, setting, Notices()
        self.repeat, self._wanted, self._may_raise = repeat, wanted, may_raise
        self.cuts = 0
        """How many episodes were ended here and not by the env."""
        self.follow_env()

    def follow_env(self) -> None:
        """Take the limit that the env declares now."""
        env, wanted = self._env, self._wanted
        self._first_limit = env.time_limit
        self.declared = env.time_limit and -(-env.time_limit // self.repeat)
        """The env's own limit."""
        if wanted and self.declared and wanted > self.declared and not self._may_raise:
            wanted = None
        self.limit = wanted or self.declared
        """The limit that applies, as far as episodes have shown."""
        # A decision may end early, so only the simulator's steps bound their number.
        self.steps = wanted or env.time_limit or EPISODE_CAP
        self._raised = bool(wanted and self.declared and wanted > self.declared)
        self._in_doubt = self._raised
        if self._raised:
            env.set_time_limit(self.steps * self.repeat)

    @property
    def simulator_limit(self) -> int | None:
        """In the simulator's steps, as it stands."""
        return self._env.time_limit

    def note_cut(self) -> None:
        self.cuts += 1
        if self.limit is None:
            self._notices.warn(
                "no time limit",
                f"The env declares no time limit, so episodes are capped at {self.steps:,} steps. "
                f"Set {self._setting} to change that.",
            )

    def inspect(self, episode: Result) -> None:
        """An env may count its steps by itself, whatever its wrappers allow."""
        if not self._in_doubt or not episode.complete or episode.steps < (self.declared or 0):
            return
        if episode.steps > (self.declared or 0):
            self._in_doubt = False
        elif not episode.terminated_at:
            self.limit = self.declared
            self._notices.warn(
                "fixed time limit",
                f"{self._setting} is {self.steps:,}, but the env itself ends its episodes at {self.declared:,} steps. "
                "Raise its own limit, in its code or through env_kwargs.",
            )

    def restore(self) -> None:
        if self._raised and self._first_limit:
            self._env.set_time_limit(self._first_limit)
