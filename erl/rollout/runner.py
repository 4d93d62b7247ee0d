"""Play batches of jobs on one env. Each worker has a runner, or else the main process has one."""

import logging
import math
import random
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from erl.envs.base import SlotEnv, Step
from erl.envs.bounds import BoundsCheck
from erl.envs.codec import TeamCodec
from erl.envs.goals import Judge
from erl.envs.repeat import Repeated
from erl.envs.single import SingleEnv
from erl.envs.source import EnvSource
from erl.episode import Episode, Job
from erl.errors import EnvClosed, EnvCrashed, EnvError, ErlError
from erl.kernels.compiler import announcing
from erl.nets.blueprint import ActorConfig, Blueprint, assign_sides
from erl.rollout.acting import CompiledActors, actors_for
from erl.rollout.actors import Actors
from erl.rollout.cap import Cap
from erl.rollout.config import ExplorationConfig, RolloutConfig
from erl.rollout.noise import Noise
from erl.rollout.recorder import Recorder
from erl.rollout.solo import Solo
from erl.specs import EnvSpec
from erl.system.interrupts import Terminated

log = logging.getLogger(__name__)
_PACKAGE = str(Path(__file__).parents[1])


@dataclass(frozen=True)
class Setup:
    """What a runner is built from."""

    source: EnvSource
    actor: ActorConfig = field(default_factory=ActorConfig)
    sides: dict[str, tuple[str, ...]] = field(default_factory=dict)
    seed: int = 0
    exploration: ExplorationConfig = field(default_factory=ExplorationConfig)
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    frozen: dict[str, np.ndarray] = field(default_factory=dict)
    """See `Blueprint`."""
    cap_setting: str = "rollout.max_episode_steps"
    """What messages call the cap on an episode's steps."""
    may_raise_limit: bool = True
    """Whether it can also make episodes longer than the env's own limit."""
    may_use_gpu: bool = True
    """False on a cluster's node, where no GPU is reserved for playing."""


@dataclass(frozen=True)
class Batch:
    jobs: list[Job]
    spare: Job | None = None
    """What slots with no job play. Without it they copy the first job, and their episodes are dropped."""
    limit: float = math.inf
    """Stop after this many steps."""
    device: str = "cpu"
    """Where many slots act, if they need PyTorch. One slot always acts on the CPU, next to the simulator."""


class EnvFacts(NamedTuple):
    spec: EnvSpec
    slots: int
    time_limit: int | None
    can_pause: bool = False
    """Whether a second copy can be opened, and its only episode left waiting."""


class Runner:
    def __init__(self, setup: Setup, worker: int = 0, env: SlotEnv | None = None) -> None:
        self.setup, self.worker = setup, worker
        self.env = env or setup.source.open(setup.seed, worker)
        self._exchanges = 0
        self._solo: Solo | None = None
        self.watcher: Callable[[], None] | None = None
        """Called after every exchange."""
        self._codec = TeamCodec(self.env.spec)
        self.cap = Cap(
            self.env,
            setup.source.action_repeat,
            setup.rollout.max_episode_steps,
            setup.cap_setting,
            setup.may_raise_limit,
        )
        self._bounds = BoundsCheck(self.env.spec)
        self._playing: dict[Hashable, Recorder] = {}
        self.actors: Actors | None = None
        self._lost: set[int] = set()

    @property
    def progress(self) -> int:
        """Changes with every exchange, so that a hang can be told from a long episode."""
        return self._exchanges + (max(0, solo.steps) if (solo := self._solo) else 0)

    @cached_property
    def blueprint(self) -> Blueprint:
        spec, setup = self.env.spec, self.setup
        return Blueprint(spec, setup.actor, assign_sides(spec, setup.sides), setup.frozen)

    def facts(self) -> EnvFacts:
        can_pause = self.env.slots == 1 and not self.env.spec.unity and not self.setup.source.is_instance
        return EnvFacts(self.env.spec, self.env.slots, self.cap.declared, can_pause)

    def play(self, batch: Batch) -> list[Episode]:
        """The jobs' episodes in job order, then those of spare slots."""
        for attempt in range(self.setup.rollout.retries):
            try:
                return self._play(batch)
            except EnvCrashed as error:
                log.warning("Restarting the simulator and repeating its jobs: %s", str(error).partition("\n")[0])
                self.env.close()
                self.env = self.setup.source.open(batch.jobs[0].seed + attempt, self.worker)
        return self._play(batch)

    def judge(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A goal env's rewards [B] and terminations [B] for pairs of goals [B, goal]."""
        return Judge(getattr(self.env, "env", None), self.env.spec)(achieved, desired)

    def close(self) -> None:
        if self.setup.source.is_instance:
            self.cap.restore()
            return
        try:
            self.env.close()
        except Terminated:
            raise
        except SystemExit:  # as games do after `pygame.quit()`
            log.debug("The env called sys.exit as it closed.")

    def _play(self, batch: Batch) -> list[Episode]:
        queue, episodes, left = deque(enumerate(batch.jobs)), list[Episode](), batch.limit
        self._lost.clear()
        with _own_random_state(), announcing("the actor"):
            while queue and left > 0:
                seed = queue[0][1].seed
                random.seed(seed)  # for envs that ignore their own generator
                np.random.seed(seed % 2**32)  # noqa: NPY002
                try:
                    more = self._play_next(batch, queue, left)
                except (ErlError, EnvError, EnvClosed, Terminated):
                    raise
                except (Exception, SystemExit) as error:
                    raise self._blame(error, seed) from None
                for episode in more:
                    self._bounds.inspect(episode)
                    self.cap.inspect(episode)
                episodes += more
                left -= sum(episode.steps for episode in more)
        episodes = [episode for episode in episodes if episode.job is not None or batch.spare]
        episodes.sort(key=lambda episode: math.inf if episode.job is None else episode.job)
        if episodes and (stats := getattr(self.env, "take_stats", dict[str, float])()):
            episodes[0] = replace(episodes[0], stats=stats)
        return episodes

    def _play_next(self, batch: Batch, queue: deque[tuple[int, Job]], left: float) -> list[Episode]:
        return self._play_solo(batch, queue, left) or self._play_from_reset(batch, queue, left)

    def _play_solo(self, batch: Batch, queue: deque[tuple[int, Job]], left: float) -> list[Episode]:
        """The next job's episode by the fast path, or nothing where that doesn't apply."""
        env, actors, self._exchanges, self._solo = self.env, self._actors(batch), self.progress, None
        if not (isinstance(env, SingleEnv) and env.plain and isinstance(actors, CompiledActors)) or self.watcher:
            return []
        (index, job), self._solo = queue.popleft(), Solo(env)
        act, noise = actors.bind(job.players), Noise(self.blueprint, self.setup.exploration, job)
        episode = self._solo.play(act, noise, index, job.seed, int(min(self.cap.steps, left)))
        if self._solo.capped and left < self.cap.steps:
            return [replace(episode, complete=False)]
        if self._solo.capped:
            self.cap.note_cut()
        return [episode]

    def _play_from_reset(self, batch: Batch, queue: deque[tuple[int, Job]], left: float) -> list[Episode]:
        """Hand out jobs as slots start episodes, until no job is being played."""
        env, playing, cap, seed = self.env, self._playing, self.cap.steps, queue[0][1].seed
        episodes: list[Episode] = []
        playing.clear()
        if isinstance(env, Repeated):
            env.watcher = self.watcher
        env.reset(seed)
        busy, spares, flush = 0, 0, self._actors(batch).flush
        while True:
            actions = {}
            for step in env.recv():
                recorder = playing.get(step.slot)
                if recorder is not None and (step.first or step.row is None):  # it ended with no last word
                    busy -= recorder.job is not None
                    if recorder.job is not None and recorder.job not in self._lost:  # one more try at a whole episode
                        self._lost.add(recorder.job)
                        queue.appendleft((recorder.job, batch.jobs[recorder.job]))
                        recorder.job = None
                    episodes.append(playing.pop(step.slot).finish(complete=recorder.job is not None))
                    recorder = None
                if recorder is not None:
                    left -= 1
                elif step.done or step.row is None:
                    continue
                elif step.first and queue:
                    recorder, busy = self._start(batch, *queue.popleft(), step), busy + 1
                else:
                    spare, spares = batch.spare or batch.jobs[0], spares + 1
                    recorder = self._start(batch, None, replace(spare, seed=seed + spares), step)
                action = recorder.observe(step, step.done or recorder.steps + 1 >= cap)
                if action is not None:
                    actions[step.slot] = action
                    continue
                episodes.append(playing.pop(step.slot).finish(complete=True))
                busy -= recorder.job is not None
                if not step.done:
                    actions[step.slot] = self._cut_short(recorder, step)
            flush()
            self._exchanges += 1
            if self.watcher is not None:
                self.watcher()
            if not busy or left <= 0:
                return episodes + [r.finish(complete=False) for r in playing.values() if r.steps or r.job is not None]
            env.send(actions)

    def _actors(self, batch: Batch) -> Actors:
        if self.actors is None:
            device = batch.device if self.env.slots > 1 and self.setup.may_use_gpu else "cpu"
            self.actors = actors_for(self.blueprint, self.setup.seed, device)
        return self.actors

    def _start(self, batch: Batch, index: int | None, job: Job, step: Step) -> Recorder:
        act, noise = (
            self._actors(batch).start(job.players),
            Noise(self.blueprint, self.setup.exploration, job),
        )
        recorder = self._playing[step.slot] = Recorder(self._codec, act, noise, index, job.seed)
        return recorder

    def _cut_short(self, recorder: Recorder, step: Step) -> np.ndarray:
        """A harmless action for a slot that goes on after we ended its episode."""
        if recorder.fault is None:
            self.cap.note_cut()
        assert step.row is not None
        action = np.zeros(self.env.spec.action, np.float32)
        for branch in self.env.spec.branch_columns:
            action[branch.start + step.row.mask[branch].argmax()] = 1
        return action

    def _blame(self, error: BaseException, seed: int) -> EnvError:
        report = traceback.TracebackException.from_exception(error)
        theirs = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
        report.stack[:] = theirs or report.stack
        playing: list[Solo | Recorder] = [self._solo] if self._solo else [*self._playing.values()]
        step = max((each.steps + 1 for each in playing), default=0)
        where = f"at step {step} of" if step else "in reset (step 0) for"
        what = "called sys.exit" if isinstance(error, SystemExit) else "raised an exception"
        return EnvError(f"the env {what} {where} the episode with seed {seed}.\n{''.join(report.format())}")


@contextmanager
def _own_random_state() -> Iterator[None]:
    """Episodes seed the global generators, so put them back as the caller had them."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
