"""Play batches of jobs on one env. Each worker has a runner, or else the main process has one."""

import logging
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from erl.collect.acting import Actors, CompiledActors
from erl.collect.bounds import BoundsCheck
from erl.collect.cap import Cap
from erl.collect.config import ExplorationConfig, RolloutConfig
from erl.collect.fleet import Fleet
from erl.collect.noise import Noise
from erl.collect.recorder import Recorder, Solo
from erl.envs.adapters.copies import Gathered
from erl.envs.adapters.single import SingleEnv
from erl.envs.arrays import Arrays
from erl.envs.codec.team import TeamCodec
from erl.envs.goals import Judge, Verdicts
from erl.envs.interface import ArrayEnv, SlotEnv, Step
from erl.envs.layers import running_statistics
from erl.envs.source import EnvSource
from erl.envs.values import are_equal, set_values
from erl.envs.wrappers.opposed import Opponent, Opposed
from erl.envs.wrappers.repeat import Repeated
from erl.errors import EnvClosed, EnvCrashed, EnvError, ErlError
from erl.kernels.compiler import announcing
from erl.nets.blueprint import ActorConfig, Blueprint
from erl.play import Batch, Episode, Job, unbundled
from erl.seeds import keeping_global_state, seed_globally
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
    opponents: dict[str, Opponent | None] = field(default_factory=dict)
    """By side. None plays at random."""


class EnvFacts(NamedTuple):
    spec: EnvSpec
    slots: int
    time_limit: int | None
    can_pause: bool = False
    """Whether a second copy can be opened, and its only episode left waiting."""
    takes_turns: bool = False
    """Whether it is played as a fleet, even with one slot."""
    device: str = "cpu"
    """Where its observations lie."""
    running_statistics: str = ""
    """The names of its wrappers that normalise by statistics of their own."""
    reward_threshold: float | None = None
    """The return at which its author calls it solved."""


class Runner:
    def __init__(self, setup: Setup, worker: int = 0, env: SlotEnv | ArrayEnv | None = None) -> None:
        self.setup, self.worker = setup, worker
        self.env = env or setup.source.open(setup.seed, worker)
        self._exchanges = 0
        self._solo: Solo | None = None
        self._judge: Judge | None = None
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
        self._recorder: Recorder | None = None
        self.actors: Actors | None = None
        self.fleet: Fleet | None = None
        self._values: dict[str, Any] = {}

    @property
    def progress(self) -> int:
        """Changes with every exchange, so that a hang can be told from a long episode."""
        return self._exchanges + (max(0, solo.steps) if (solo := self._solo) else 0)

    @cached_property
    def blueprint(self) -> Blueprint:
        spec, setup = self.env.spec, self.setup
        return replace(Blueprint.of(spec, setup.actor, setup.sides, setup.opponents), frozen=setup.frozen)

    @cached_property
    def _played(self) -> SlotEnv | ArrayEnv:
        """The env with its fixed opponents."""
        seats = self.blueprint.seats
        opponents = {i: own for side, own in self.setup.opponents.items() if own is not None for i in seats[side]}
        return Opposed(cast(SlotEnv, self.env), opponents) if opponents else self.env

    def facts(self) -> EnvFacts:
        env = self.env
        can_pause = not self._takes_turns and not self.setup.source.is_instance
        device = env.arrays.device if isinstance(env, ArrayEnv) else "cpu"
        normalisers = running_statistics(getattr(env, "env", None))
        facts = EnvFacts(env.spec, env.slots, self.cap.declared, can_pause, self._takes_turns, device, normalisers)
        return facts._replace(reward_threshold=self.setup.source.reward_threshold)

    @cached_property
    def _takes_turns(self) -> bool:
        return isinstance(self.env, ArrayEnv) or self.env.slots > 1 or self.env.spec.unity

    def play(self, batch: Batch) -> list[Episode]:
        """The jobs' episodes in job order, then those of spare slots."""
        for attempt in range(self.setup.rollout.retries):
            try:
                return self._play(batch)
            except EnvCrashed as error:
                log.warning("Restarting the simulator and repeating its jobs: %s", str(error).partition("\n")[0])
                self.env.close()
                self.env = self.setup.source.open(_seed_of(batch) + attempt, self.worker)
                self.fleet, self._values = None, {}
                vars(self).pop("_played", None)
        return self._play(batch)

    def judge(self, achieved: np.ndarray, desired: np.ndarray) -> Verdicts:
        """What a goal env makes of pairs of goals [B, goal]."""
        self._judge = self._judge or Judge(getattr(self.env, "env", None), self.env.spec, self.setup.source.copy)
        return self._judge(achieved, desired)

    def check_values(self, values: dict[str, Any]) -> None:
        set_values(self.env, values, only_check=True)

    def first_vectors(self, count: int) -> list[np.ndarray]:
        """The team's, as so many episodes start. Any trouble is left for a real episode to report."""
        vectors: list[np.ndarray] = []
        with keeping_global_state(), suppress(Exception, SystemExit):
            for seed in range(count):
                if isinstance(self.env, ArrayEnv):
                    vectors.append(self.env.arrays.get(self.env.reset(seed).row.vector[0]))
                else:
                    self.env.reset(seed)
                    vectors += [step.row.vector for step in self.env.recv()[:1] if step.row is not None]
        return [vector for vector in vectors if len(vector) == self.env.spec.vector]

    def close(self) -> None:
        if self._judge is not None:
            self._judge.close()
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
        with keeping_global_state(), announcing("the actor"):
            batch = self._with_values_set(batch)
            episodes = self._play_as_fleet(batch) if self._takes_turns else self._play_one_by_one(batch)
        for episode in episodes:
            self._bounds.inspect(episode)
        for episode in unbundled(episodes):
            self.cap.inspect(episode)
        return episodes

    def _with_values_set(self, batch: Batch) -> Batch:
        """Episodes that go on across turns start again, since half of one would be another task."""
        if not batch.env_values or are_equal(batch.env_values, self._values):
            return batch
        with self._seeded(_seed_of(batch)):
            set_values(self.env, batch.env_values)
        self._values = batch.env_values
        return replace(batch, turn=batch.turn and batch.turn._replace(restart=True))

    def _with_stats(self, episodes: list[Episode]) -> list[Episode]:
        stats = self.env.take_stats()
        return [replace(episodes[0], stats=stats), *episodes[1:]] if stats and episodes else episodes

    def _play_as_fleet(self, batch: Batch) -> list[Episode]:
        if not batch.jobs and batch.turn is None:
            return []
        if self.fleet is None:
            env, setup = self._played if isinstance(self._played, ArrayEnv) else Gathered(self._played), self.setup
            device = batch.device if env.slots > 1 and setup.may_use_gpu else "cpu"
            self.actors = self.actors or actors_for(self.blueprint, setup.seed, device, env.arrays)
            self.fleet = Fleet(env, self.blueprint, self.actors, self.cap, setup.exploration, self._note_exchange)
        with self._seeded(_seed_of(batch)):
            episodes = self.fleet.play(batch)
        return self._with_stats([episode for episode in episodes if episode.job is not None or batch.spare])

    def _play_one_by_one(self, batch: Batch) -> list[Episode]:
        queue, episodes, left = deque(enumerate(batch.jobs)), list[Episode](), batch.limit
        while queue and left > 0:
            with self._seeded(queue[0][1].seed):
                more = self._with_stats(self._play_next(queue, left))
            if not (more[0].complete or more[0].place):  # as if it had been cut afterwards, like another worker's
                more = [replace(more[0], stats={})]
            episodes += more
            left -= sum(episode.steps for episode in more)
        return episodes

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Seed the global generators, for envs that ignore their own, and blame the env for what goes wrong."""
        seed_globally(seed)
        try:
            yield
        except (ErlError, EnvError, EnvClosed, Terminated):
            raise
        except (Exception, SystemExit) as error:
            raise self._blame(error, seed) from None

    def _play_next(self, queue: deque[tuple[int, Job]], left: float) -> list[Episode]:
        return self._play_solo(queue, left) or [self._play_recorded(*queue.popleft(), left)]

    def _play_solo(self, queue: deque[tuple[int, Job]], left: float) -> list[Episode]:
        """The next job's episode by the fast path, or nothing where that doesn't apply."""
        env, actors, self._exchanges, self._solo = self.env, self._actors(), self.progress, None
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

    def _play_recorded(self, index: int, job: Job, left: float) -> Episode:
        recorder, cap = self._new_recorder(index, job, job.seed), self.cap.steps
        step = self._reset(job.seed)
        while (action := recorder.observe(step, step.done or recorder.steps + 1 >= min(cap, left))) is not None:
            step = self._exchange(action)
        is_capped = not step.done and recorder.fault is None and recorder.steps >= cap
        if is_capped:
            self.cap.note_cut()
        return recorder.finish(complete=step.done or is_capped)

    def _reset(self, seed: int) -> Step:
        if isinstance(self.env, Repeated):
            self.env.watcher = self.watcher
        self._played.reset(seed)
        return self._receive()

    def _exchange(self, action: np.ndarray) -> Step:
        cast(SlotEnv, self._played).send({0: action})
        return self._receive()

    def _receive(self) -> Step:
        (step,) = cast(SlotEnv, self._played).recv()
        self._note_exchange()
        return step

    def _note_exchange(self) -> None:
        self._exchanges += 1
        if self.watcher is not None:
            self.watcher()

    def _actors(self) -> Actors:
        self.actors = self.actors or actors_for(self.blueprint, self.setup.seed, "cpu")
        return self.actors

    def _new_recorder(self, index: int, job: Job, seed: int) -> Recorder:
        noise = Noise(self.blueprint, self.setup.exploration, job)
        self._recorder = Recorder(self._codec, self._actors().start(job.players), noise, index, seed)
        return self._recorder

    def _blame(self, error: BaseException, seed: int) -> EnvError:
        report = traceback.TracebackException.from_exception(error)
        theirs = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
        report.stack[:] = theirs or report.stack
        playing = self._solo or self._recorder
        step = playing.steps + 1 if playing else 0
        where = f"{f'at step {step} of' if step else 'in reset (step 0) for'} the episode with seed {seed}"
        what = "called sys.exit" if isinstance(error, SystemExit) else "raised an exception"
        return EnvError(f"the env {what} {'in its slots' if self.fleet else where}.\n{''.join(report.format())}")


def actors_for(blueprint: Blueprint, seed: int, device: str, arrays: Arrays | None = None) -> Actors:
    """`device` is for networks that need PyTorch. An env whose `arrays` are on a device keeps its actors there."""
    on_host = arrays is None or arrays.on_host
    if blueprint.beyond_kernels is None and on_host:
        return CompiledActors(blueprint)
    from erl.collect.torch_acting import TorchActors
    from erl.nets.team import TeamNetwork  # only now: most workers never load PyTorch

    return TorchActors(TeamNetwork(blueprint, seed, device if arrays is None or on_host else arrays.device))


def _seed_of(batch: Batch) -> int:
    return (batch.jobs[0] if batch.jobs or batch.spare is None else batch.spare).seed
