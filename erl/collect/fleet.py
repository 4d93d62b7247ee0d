"""Play jobs in many slots at once. A tick is a few array operations, whatever their number, and never waits for a GPU.

A slot takes the next waiting job as its episode starts, and else plays the spare one. Episodes go on across turns.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from erl.collect.acting import Actors, SlotActors
from erl.collect.cap import Cap
from erl.collect.config import ExplorationConfig
from erl.collect.noise import SlotNoise
from erl.collect.tape import SPARE, Harvest, Ledger, Packer, TurnTape
from erl.envs.adapters.copies import Gathered
from erl.envs.arrays import Array
from erl.envs.codec.team import TeamCodec
from erl.envs.interface import ArrayEnv, Tick, merged
from erl.nets.blueprint import Blueprint
from erl.play import Batch, Episode, Job, Turn

_TICKS_AT_ONCE = 64
"""Of a batch that is played to its end."""


def _team(job: Job) -> tuple[float, ...]:
    return job.noise, *map(id, job.players)


class Fleet:
    _actors: SlotActors
    _tick: Tick
    # These are arrays of the env's kind.
    _age: Array  # [S]
    _job: Array  # [S]
    _action: Array  # [S, action]
    _team_of: Array  # [jobs + 1]
    _queue: Array  # the jobs that wait, and then SPARE
    _taken: Array  # how many episodes have started in this turn
    _cut_at: np.ndarray | None = None  # [S]: see `_stagger`

    def __init__(
        self,
        env: ArrayEnv,
        blueprint: Blueprint,
        actors: Actors,
        cap: Cap,
        exploration: ExplorationConfig,
        on_tick: Callable[[], None],
    ) -> None:
        self._env, self._arrays, self._cap, self._on_tick = env, env.arrays, cap, on_tick
        self._single_actors = actors
        self._codec = TeamCodec(env.spec)
        self._noise = SlotNoise(blueprint, exploration, env.arrays)
        self._packer = Packer(env.spec, env.arrays)
        self._is_running = False
        self._ledger = Ledger.blank(0, 0)
        self._tickets = np.zeros(0, int)
        """Of the last turn's jobs."""
        self.lost: set[int] = set()
        """The tickets of jobs whose slot vanished. Each gets one more try at a whole episode."""
        self._cut_short: list[Episode] = []
        self._longest = 0

    def play(self, batch: Batch) -> list[Episode]:
        """Bundles or whole episodes, as the batch's turn says. Without a turn, the jobs' episodes and then the rest."""
        if batch.turn is None:
            return self._play_to_the_end(batch)
        episodes = self._take_turn(batch, batch.turn)
        while not episodes:
            episodes = self._take_turn(batch, batch.turn._replace(restart=False))
        return episodes

    def _play_to_the_end(self, batch: Batch) -> list[Episode]:
        """It ends the episodes of earlier turns. Their jobs start again in the next."""
        earlier = self._cut_short + self._packer.flush(np.full_like(self._ledger.job, SPARE))
        self._cut_short, self._is_running, self.lost = [], False, set()
        waiting, episodes, left = dict(enumerate(batch.jobs)), list[Episode](), batch.limit
        while waiting and left > 0:
            steps = _TICKS_AT_ONCE * self._env.slots
            turn = Turn(list(waiting), steps, keep_spares=False, whole_jobs=True, whole_spares=True)
            for episode in self._take_turn(replace(batch, jobs=list(waiting.values()), limit=left), turn):
                episodes.append(episode if episode.job is None else replace(episode, job=turn.tickets[episode.job]))
                waiting.pop(episodes[-1].job, None)  # type: ignore[arg-type]
                left -= episode.steps
        episodes += self._packer.flush(np.full_like(self._ledger.job, SPARE))
        self._cut_short, self._is_running = earlier, False
        return sorted(episodes, key=lambda episode: math.inf if episode.job is None else episode.job)

    def _take_turn(self, batch: Batch, turn: Turn) -> list[Episode]:
        jobs = [*batch.jobs, batch.spare or batch.jobs[0]]  # so that SPARE is an index like any other
        self._follow(np.array(turn.tickets, int))
        if not self._is_running or turn.restart or self._is_stuck(turn):
            self._reset(jobs[0].seed)
            self._stagger(turn)
        episodes, self._cut_short = self._cut_short, []
        left = batch.limit - self._packer.held_steps - sum(episode.steps for episode in episodes)
        if left <= 0:
            return episodes + self._packer.flush(self._ledger.job)
        team_of = self._load(jobs)

        tape = TurnTape(self._codec, self._arrays)
        play = self._play_on_host if self._arrays.on_host else self._play_on_device
        play(tape, min(turn.steps, left))
        harvest = Harvest(tape, self._ledger, self._cap.steps, left)
        team = team_of[harvest.ledger.job]
        wanted = (harvest.ledger.job != SPARE) | (batch.spare is not None)
        self._retry_lost(harvest)
        endings = self._packer.endings(harvest, jobs, wanted)
        self._carry_on(harvest)
        is_whole = np.where(harvest.ledger.job == SPARE, turn.whole_spares, turn.whole_jobs)
        episodes += self._packer.wholes(harvest, endings, is_whole & wanted)
        episodes += self._packer.bundles(harvest, endings, team, ~is_whole)
        if turn.flush or harvest.played.sum() >= left:
            episodes += self._packer.flush(self._ledger.job)
            self._ledger.whole[is_whole[harvest.last]] = False
        return episodes

    def _play_on_host(self, tape: TurnTape, steps: float) -> None:
        """Until that many steps are played, or the last job has ended: the next jobs should get its slot."""
        jobs_left = len(self._tickets) or math.inf
        while steps > 0 and jobs_left:
            tick = self._tick_once(tape)
            steps -= np.count_nonzero(tick.stepped)
            is_over = tick.stepped & (tick.done | (self._age >= self._cap.steps))
            if tick.lost is not None:
                is_over |= tick.lost
            jobs_left -= int(np.count_nonzero(is_over & (self._job != SPARE)))

    def _play_on_device(self, tape: TurnTape, steps: float) -> None:
        """Likewise, without asking it: every slot is taken to step, and every job to last as long as any has."""
        ticks = math.ceil(steps / self._env.slots)
        if len(self._tickets):
            ages = self._ledger.steps[self._ledger.job != SPARE]
            youngest = ages.min() if len(ages) == len(self._tickets) else 0
            ticks_left = (self._longest or self._cap.steps) - youngest
            ticks = ticks_left if 0 < ticks_left < ticks else ticks
        for _ in range(ticks):
            self._tick_once(tape)

    def _tick_once(self, tape: TurnTape) -> Tick:
        xp, tick = self._arrays.xp, self._hand_out_jobs(self._tick)
        self._age = xp.where(tick.begins, 0, self._age)
        team = self._team_of[self._job]
        actions = self._actors.act(tick, team, self._noise.draw(team))
        is_new = tick.deciding[:, None] if tick.held is None else tick.deciding[:, None] & ~tick.held
        self._action = xp.where(is_new, actions, self._action)
        self._tick = self._env.step(self._action)
        self._age = self._age + self._tick.stepped
        tape.add(tick, self._job, self._action, self._tick)
        self._on_tick()
        return self._tick

    def _hand_out_jobs(self, tick: Tick) -> Tick:
        """Returns the tick with the episodes that begin because the cap ended the last, and from their jobs' seeds."""
        xp, env = self._arrays.xp, self._env
        capped = tick.deciding & ~tick.begins & (self._age >= self._cap.steps)
        if self._cut_at is not None:
            is_due = tick.deciding & ~tick.begins & (self._age == self._cut_at) & (self._job == SPARE)
            self._cut_at[is_due] = -1
            capped |= is_due
        begins = tick.begins | capped
        if self._arrays.on_host and not begins.any():
            return tick
        first = begins if env.can_restart else tick.first
        place = self._taken + first.cumsum(0)
        self._taken = place[-1]
        waiting = self._queue[(place - 1).clip(0, len(self._queue) - 1)]
        self._job = xp.where(begins, xp.where(first, waiting, SPARE), self._job)
        row = tick.row
        if env.can_restart and (again := capped | (begins & (self._job != SPARE))).any():
            row = merged(xp, again, env.restart(again, [self._seeds[job] for job in self._job]), row)
        return tick._replace(row=row, begins=begins, first=first)

    def _follow(self, tickets: np.ndarray) -> None:
        """Renumber the slots' jobs for a new list. A job that is no longer on it plays on as a spare."""
        own = np.append(self._tickets, SPARE)[self._ledger.job]
        is_listed = np.isin(own, tickets)
        self._ledger.whole &= is_listed | (own == SPARE)
        self._ledger.job = np.where(is_listed, tickets.searchsorted(own), SPARE)
        self._tickets = tickets

    def _is_stuck(self, turn: Turn) -> bool:
        """Whether a reset is the best way to a slot for the waiting jobs, or for a scene's newcomers."""
        if (self._ledger.job != SPARE).any():
            return False
        if isinstance(self._env, Gathered) and self._env.is_too_narrow:
            return True
        may_end = self._ledger.whole.any() or self._env.can_restart
        return bool(turn.tickets) and not (turn.keep_spares and may_end)

    def _reset(self, seed: int) -> None:
        self._cut_short += self._packer.flush(np.full_like(self._ledger.job, SPARE))
        self._tick = self._env.reset(seed)
        self._on_tick()
        slots, spec = self._env.slots, self._env.spec
        if len(self._ledger.job) != slots:
            self._actors = self._single_actors.in_slots(slots, self._arrays)
        self._ledger = Ledger.blank(slots, len(spec.agents))
        self._age = self._arrays.put(np.zeros(slots), "int64")
        self._action = self._arrays.put(np.zeros((slots, spec.action)), "float32")
        self._is_running = True

    def _stagger(self, turn: Turn) -> None:
        """Cut one spare episode of each slot, each at another age, where single slots can be reset.

        Episodes of one length would else keep in step, and a learner's batch would show one part of them only.
        """
        self._cut_at = None
        if self._env.can_restart and self._cap.limit and turn.keep_spares and not (turn.whole_spares or turn.flush):
            self._cut_at = np.linspace(0, self._cap.limit, self._env.slots, endpoint=False).astype(int)

    def _load(self, jobs: list[Job]) -> np.ndarray:
        """Put a turn's weights and tables in place. Returns each job's team: those with the same players share."""
        leaders = {_team(job): job for job in jobs[:-1]} | {(): jobs[-1]}
        numbers = {key: number for number, key in enumerate(leaders)}
        team_of = np.array([*(numbers[_team(job)] for job in jobs[:-1]), len(leaders) - 1])
        self._actors.load([job.players for job in leaders.values()])
        self._noise.load(list(leaders.values()), self._env.slots)
        waiting = np.setdiff1d(np.arange(len(jobs) - 1), self._ledger.job)
        self._seeds: list[int | None] = [*(job.seed for job in jobs[:-1]), None]
        put = self._arrays.put
        self._team_of = put(team_of, "int64")
        self._queue = put(np.append(waiting, SPARE), "int64")
        self._job = put(self._ledger.job, "int64")
        self._taken = 0
        return team_of

    def _retry_lost(self, harvest: Harvest) -> None:
        ledger = harvest.ledger
        for number in np.flatnonzero(harvest.lost):
            job = ledger.job[number]
            if job == SPARE or self._tickets[job] not in self.lost:
                ledger.job[number], ledger.whole[number] = SPARE, False
            if job != SPARE:
                self.lost.add(int(self._tickets[job]))

    def _carry_on(self, harvest: Harvest) -> None:
        """What follows a fault or the cap in a slot is nobody's episode."""
        for _ in range(np.count_nonzero(harvest.capped & harvest.ledger.whole)):
            self._cap.note_cut()
        self._longest = max(self._longest, harvest.ledger.steps[harvest.over].max(initial=0))
        self._ledger = harvest.ledger.select(harvest.last)
        is_over = harvest.over[harvest.last]
        self._ledger.job[is_over] = SPARE
        self._ledger.steps[is_over] = 0
        self._ledger.whole[is_over] = harvest.done[harvest.last][is_over]  # if so, a whole one is about to start
