"""Play jobs in any number of slots. A tick is a few array operations, whatever their number, and never waits for a GPU.

A slot takes the next waiting job as its episode starts, and else plays the spare one. Episodes go on across turns.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from erl import seeds
from erl.collect.acting import Actors
from erl.collect.cap import Cap
from erl.collect.noise import Noise, NoiseTables
from erl.collect.packing import Packer
from erl.collect.tape import SPARE, EpisodeSplitter, Totals, TurnTape
from erl.envs.arrays import Array
from erl.envs.codec.team import Codec
from erl.envs.interface import Slots, Tick, is_lone
from erl.play import Batch, Job, Played, Player, Turn

_FEWEST_TICKS_AT_ONCE, _STEPS_AT_ONCE = 64, 1024
"""Of a batch that is played to its end."""


def _identity(player: Player | None) -> object:
    """Equal for players that are copies of one, as they are after a resume."""
    return player and (id(player.genome), player.deviations is None)


class Fleet:
    _actors: Actors
    _noise: Noise
    _tick: Tick
    _is_after_reset: bool
    # These are arrays of the env's kind.
    _age: Array  # [S]
    _job: Array  # [S]
    _team: Array  # [S]
    _action: Array  # [S, action]
    _team_of: Array  # [jobs + 1]
    _queue: Array  # the jobs that wait, and then SPARE
    _taken: Array  # how many episodes have started in this turn
    _cut_at: np.ndarray | None = None  # [S]: see `_stagger`

    def __init__(
        self,
        env: Slots,
        make_actors: Callable[[int], Actors],
        noise: NoiseTables,
        cap: Cap,
        on_tick: Callable[[], None] | None = None,
    ) -> None:
        """`make_actors` takes the number of slots."""
        self._env, self._arrays, self._is_lone = env, env.arrays, is_lone(env)
        self._make_actors, self._noise_tables, self._cap, self._on_tick = make_actors, noise, cap, on_tick
        self._codec = Codec(env.spec)
        self._packer = Packer(env.spec, env.arrays)
        self._is_running = False
        self._totals = Totals.blank(0, 0)
        self._tickets = np.zeros(0, int)
        """Of the last turn's jobs."""
        self.lost: set[int] = set()
        """The tickets of jobs whose slot vanished. Each gets one more try at a whole episode."""
        self._cut_short: list[Played] = []
        self._longest = self._turns = 0
        self.progress = 0
        """Ticks so far."""
        self.seed, self.age = 0, -1
        """Of a lone slot's episode in progress, as `Solo` has them."""

    def play(self, batch: Batch) -> list[Played]:
        """Without a turn: the jobs' episodes in their order, and then the rest."""
        self._turns = 0
        seeds.seed_globally(batch.seed)
        if batch.turn is None:
            return self._play_to_the_end(batch)
        played = self._take_turn(batch, batch.turn)
        while not played:
            played = self._take_turn(batch, batch.turn._replace(restart=False))
        return played

    def play_part(self, job: Job, steps: int, deadline: float, goes_on: bool) -> Played:
        """Up to so many steps of one episode in a lone slot, which then waits. It has a result only if it is over."""
        turn = Turn([0], steps, restart=not goes_on)
        (played,) = self.play(Batch([job], limit=steps, turn=turn, deadline=deadline))
        return played

    def _play_to_the_end(self, batch: Batch) -> list[Played]:
        """It ends the episodes of earlier turns. Their jobs start again in the next."""
        earlier = self._cut_short + self._release_as_spares()
        self._cut_short, self._is_running, self.lost = [], False, set()
        waiting, played, steps = dict(enumerate(batch.jobs)), list[Played](), 0
        at_once = max(_STEPS_AT_ONCE, _FEWEST_TICKS_AT_ONCE * self._env.slots)
        while waiting and steps < min(batch.limit, batch.enough if self._is_lone else math.inf):
            turn = Turn(list(waiting), at_once, keep_spares=False, whole_jobs=True, whole_spares=True)
            rest = replace(batch, jobs=list(waiting.values()), limit=batch.limit - steps, enough=batch.enough - steps)
            for episode in self._take_turn(rest, turn):
                played.append(episode.renumbered(turn.tickets))
                waiting.pop(played[-1].job, None)  # type: ignore[arg-type]
                steps += episode.steps
            if played and time.time() > batch.deadline:
                break
        played += self._release_as_spares()
        self._cut_short, self._is_running = earlier, False
        return sorted(played, key=lambda episode: math.inf if episode.job is None else episode.job)

    def _release_as_spares(self) -> list[Played]:
        return self._packer.release(replace(self._totals, job=np.full_like(self._totals.job, SPARE)))

    def _take_turn(self, batch: Batch, turn: Turn) -> list[Played]:
        jobs = self._jobs = [*batch.jobs, batch.spare or batch.jobs[0]]  # so that SPARE is an index like any other
        self._follow(np.array(turn.tickets, int))
        if not self._is_running or turn.restart or self._is_stuck(turn):
            self._reset(jobs[0].seed)
            self._stagger(turn)
        played, self._cut_short = self._cut_short, []
        left = batch.limit - self._packer.held_steps - sum(each.steps for each in played)
        if left <= 0:
            return played + self._packer.release(self._totals)
        team_of = self._load(jobs)
        self._turns += 1

        tape = TurnTape(self._codec, self._arrays)
        if self._arrays.on_host:
            self._play_on_host(tape, min(turn.steps, left), batch.enough - self._packer.held_steps, batch.deadline)
        else:
            self._play_on_device(tape, min(turn.steps, left), batch.deadline)
        episodes = EpisodeSplitter(tape, self._totals, self._cap.steps, left)
        team = team_of[episodes.totals.job]
        wanted = (episodes.totals.job != SPARE) | (batch.spare is not None)
        self._retry_lost(episodes)
        results = self._packer.results(episodes, jobs, wanted)
        self._carry_on(episodes)
        is_whole = np.where(episodes.totals.job == SPARE, turn.whole_spares, turn.whole_jobs)
        played += self._packer.whole_episodes(episodes, results, is_whole & wanted)
        played += self._packer.by_team(episodes, results, team, ~is_whole & wanted)
        if turn.flush or episodes.played.sum() >= left or time.time() > batch.deadline:
            played += self._packer.release(self._totals)
            self._totals.whole[is_whole[episodes.last]] = False
        return self._with_numbers(played, tape)

    def _with_numbers(self, played: list[Played], tape: TurnTape) -> list[Played]:
        """A lone slot's episodes each have their own. Those of many slots go with the first."""
        numbers = tape.numbers + ([self._env.take_numbers()] if len(played) > len(tape.numbers) else [])
        return [each._replace(numbers=own) for each, own in zip(played, numbers, strict=False)] + played[len(numbers) :]

    def _play_on_host(self, tape: TurnTape, steps: float, enough: float, deadline: float) -> None:
        """Until that many steps are played, or the last job has ended: the next jobs should get its slot."""
        jobs_left, played = len(self._tickets) or math.inf, 0
        while played < steps and jobs_left and not (played and time.time() > deadline):
            tick = self._tick_once(tape)
            played += int(np.count_nonzero(tick.stepped))
            if self._ticks_to_cut > 0 and tick.lost is None and not np.count_nonzero(tick.done):
                continue
            is_over = tick.stepped & (tick.done | (self._age >= self._cap.steps))
            if tick.lost is not None:
                is_over |= tick.lost
            jobs_left -= int(np.count_nonzero(is_over & (self._job != SPARE)))
            if self._is_lone and is_over[0]:
                tape.numbers.append(self._env.take_numbers())
                jobs_left *= played < enough

    def _play_on_device(self, tape: TurnTape, steps: float, deadline: float) -> None:
        """Likewise, without asking it: every slot is taken to step, and every job to last as long as any has."""
        ticks = math.ceil(steps / self._env.slots)
        if len(self._tickets):
            ages = self._totals.steps[self._totals.job != SPARE]
            youngest = ages.min() if len(ages) == len(self._tickets) else 0
            ticks_left = (self._longest or self._cap.steps) - youngest
            ticks = ticks_left if 0 < ticks_left < ticks else ticks
        for _ in range(ticks):
            self._tick_once(tape)
            if time.time() > deadline:
                break

    def _tick_once(self, tape: TurnTape) -> Tick:
        tick, on_host = self._tick, self._arrays.on_host
        if not on_host or self._ticks_to_cut <= 0 or np.count_nonzero(tick.begins):
            tick = self._hand_out_jobs(tick)
        deciding = np.count_nonzero(tick.deciding) if on_host else None
        if deciding == len(tick.deciding) and tick.held is None:
            self._action = self._actors.act(tick, self._noise.draw(self._team))
        elif deciding != 0:
            is_new = tick.deciding[:, None] if tick.held is None else tick.deciding[:, None] & ~tick.held
            self._action = self._arrays.xp.where(
                is_new, self._actors.act(tick, self._noise.draw(self._team)), self._action
            )
        self._tick = self._env.step(self._action)
        self._age = self._age + self._tick.stepped
        self._ticks_to_cut -= 1
        self.age += 1
        tape.add(tick, self._job, self._action, self._tick)
        self._note_tick()
        return self._tick

    def _note_tick(self) -> None:
        self.progress += 1
        if self._on_tick is not None:
            self._on_tick()

    def _hand_out_jobs(self, tick: Tick) -> Tick:
        """Returns the tick with the episodes that begin because the cap ended the last, and from their jobs' seeds."""
        xp, env = self._arrays.xp, self._env
        is_cut = tick.deciding & ~tick.begins & (self._age >= self._cap.steps)
        if self._cut_at is not None:
            is_due = tick.deciding & ~tick.begins & (self._age == self._cut_at) & (self._job == SPARE)
            self._cut_at[is_due] = -1
            is_cut |= is_due
        begins = tick.begins | is_cut
        first = begins if env.can_restart else tick.first
        place = self._taken + first.cumsum(0)
        self._taken = place[-1]
        waiting = self._queue[xp.minimum(place, self._queue_size) - 1]
        self._job = xp.where(begins, xp.where(first, waiting, SPARE), self._job)
        self._age = xp.where(begins, 0, self._age)
        self._team = self._team_of[self._job]
        self._actors.assign(self._team)
        if self._arrays.on_host:
            self._ticks_to_cut = self._soonest_cut()
        if env.can_restart:
            tick = self._restarted(tick, begins, is_cut)
        return tick._replace(begins=begins, first=first)

    def _restarted(self, tick: Tick, begins: np.ndarray, is_cut: np.ndarray) -> Tick:
        """A job's episode starts from the job's seed, and in a lone slot so does all that is drawn in it."""
        is_after_reset, self._is_after_reset = self._is_after_reset, False
        has_row = self._env.resets_itself or is_after_reset
        again = is_cut | (begins & (self._job != SPARE)) if has_row else begins
        if self._is_lone and begins[0]:
            job = self._jobs[self._job[0]]
            self._noise = Noise(self._noise_tables, [job])
            if is_after_reset:
                return tick
            self.seed, self.age = job.seed, -1
            seeds.seed_globally(job.seed)
        if np.count_nonzero(again):
            tick = self._env.restart(tick, again, [self._seeds[job] for job in self._job.tolist()])
            self.age = 0
            self._note_tick()
        return tick

    def _soonest_cut(self) -> int:
        """How many ticks it is sure to take until an episode has to be cut."""
        soonest = self._cap.steps - int(self._age.max())
        if self._cut_at is None:
            return soonest
        gaps = self._cut_at - self._age
        return int(gaps[(gaps >= 0) & (self._cut_at > 0)].min(initial=soonest))

    def _follow(self, tickets: np.ndarray) -> None:
        """Renumber the slots' jobs for a new list. A job that is no longer on it plays on as a spare."""
        ticket = np.append(self._tickets, SPARE)[self._totals.job]
        places = tickets.searchsorted(ticket)
        is_listed = np.append(tickets, SPARE - 1)[places] == ticket
        self._totals.whole &= is_listed | (ticket == SPARE)
        self._totals.job = np.where(is_listed, places, SPARE)
        self._tickets = tickets

    def _is_stuck(self, turn: Turn) -> bool:
        """Whether a reset is the best way to a slot for the waiting jobs, or for a scene's newcomers."""
        if (self._totals.job != SPARE).any():
            return False
        may_end = self._totals.whole.any() or self._env.can_restart
        return self._env.has_grown or (bool(turn.tickets) and not (turn.keep_spares and may_end))

    def _reset(self, seed: int) -> None:
        self._cut_short += self._release_as_spares()
        if self._is_lone:
            seeds.seed_globally(seed)
        self.seed, self.age = seed, -1
        self._tick = self._env.reset(seed)
        self.age = 0
        self._note_tick()
        slots, spec = self._env.slots, self._env.spec
        if len(self._totals.job) != slots:
            self._actors = self._make_actors(slots)
        self._totals = Totals.blank(slots, len(spec.agents))
        self._age = self._arrays.put(np.zeros(slots), "int64")
        self._action = self._arrays.put(np.zeros((slots, spec.action)), "float32")
        self._is_running = self._is_after_reset = True

    def _stagger(self, turn: Turn) -> None:
        """Cut one spare episode of each slot, each at another age. A simulator that resets by itself is made to.

        Episodes of one length would else keep in step, and a learner's batch would show one part of them only.
        """
        self._cut_at = None
        is_wanted = turn.keep_spares and not (turn.whole_spares or turn.flush or self._is_lone)
        if is_wanted and self._env.can_restart and self._cap.limit:
            self._cut_at = np.linspace(0, self._cap.limit, self._env.slots, endpoint=False).astype(int)
        elif is_wanted and self._env.stagger():  # only the first slot's episode is whole
            self._tick = self._tick._replace(first=self._arrays.put(np.arange(self._env.slots) == 0, "bool"))

    def _load(self, jobs: list[Job]) -> np.ndarray:
        """Put a turn's weights and tables in place. Returns each job's team: those with the same players share."""
        keys = [tuple(map(_identity, job.players)) for job in jobs[:-1]]
        leaders = dict(zip(keys, jobs, strict=False)) | {(): jobs[-1]}
        numbers = {key: number for number, key in enumerate(leaders)}
        team_of = np.array([*(numbers[key] for key in keys), len(leaders) - 1])
        self._actors.load([job.players for job in leaders.values()], int(np.bincount(team_of[:-1]).max(initial=0)))
        if not (self._is_lone and self._turns):  # there an episode's noise goes on from turn to turn
            spare = replace(jobs[-1], seed=jobs[-1].seed + (self._turns << 31))
            teams = [spare] if self._is_lone else [*list(leaders.values())[:-1], spare]
            self._noise = Noise(self._noise_tables, teams, self._env.slots, self._arrays)
        is_waiting = np.ones(len(jobs), bool)
        is_waiting[self._totals.job], is_waiting[SPARE] = False, False
        self._seeds: list[int | None] = [*(job.seed for job in jobs[:-1]), None]
        put = self._arrays.put
        self._team_of = put(team_of, "int64")
        self._queue = put(np.append(np.flatnonzero(is_waiting), SPARE), "int64")
        self._queue_size = put(len(self._queue), "int64")
        self._job = put(self._totals.job, "int64")
        self._taken = self._ticks_to_cut = 0
        return team_of

    def _retry_lost(self, episodes: EpisodeSplitter) -> None:
        totals = episodes.totals
        for number in np.flatnonzero(episodes.lost):
            job = totals.job[number]
            if job == SPARE or self._tickets[job] not in self.lost:
                totals.job[number], totals.whole[number] = SPARE, False
            if job != SPARE:
                self.lost.add(int(self._tickets[job]))

    def _carry_on(self, episodes: EpisodeSplitter) -> None:
        """What follows a fault or the cap in a slot is nobody's episode."""
        for _ in range(np.count_nonzero(episodes.capped & episodes.totals.whole)):
            self._cap.note_cut()
        self._longest = max(self._longest, episodes.totals.steps[episodes.over].max(initial=0))
        self._totals = episodes.totals.select(episodes.last)
        is_over = episodes.over[episodes.last]
        self._totals.job[is_over] = SPARE
        self._totals.steps[is_over] = 0
        self._totals.whole[is_over] = episodes.done[episodes.last][is_over]  # if so, a whole one is about to start
