"""Play batches of jobs on one env. Each worker has a collector, or else the main process has one."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from erl.collect.acting import Actors, CompiledActors, CompiledNetworks, EncodedActors
from erl.collect.bounds import BoundsCheck
from erl.collect.cap import Cap
from erl.collect.config import ExplorationConfig, RolloutConfig
from erl.collect.faults import blame_env, is_from_env
from erl.collect.fleet import Fleet
from erl.collect.noise import NoiseTables
from erl.collect.solo import Solo
from erl.envs.adapters.copies import Copies
from erl.envs.adapters.single import Single
from erl.envs.arrays import Arrays
from erl.envs.codec import privileged
from erl.envs.goals import Judge, Verdicts
from erl.envs.interface import Slots, is_lone
from erl.envs.layers import layers, merged_keys, running_statistics
from erl.envs.source import EnvSource
from erl.envs.values import are_equal
from erl.envs.wrappers.opposed import Opponent, Opposed
from erl.envs.wrappers.repeat import Repeated
from erl.errors import EnvClosed, EnvCrashed, EnvError, ErlError
from erl.kernels.compiler import announcing
from erl.nets.blueprint import ActorConfig, Blueprint
from erl.play import Batch, Job, Place, Played
from erl.seeds import keeping_global_state, seed_globally
from erl.specs import EnvSpec
from erl.system.interrupts import Terminated

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """What a collector is built from."""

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
    """Whether its episodes go on from round to round, as those of many slots do."""
    device: str = "cpu"
    """Where its observations lie."""
    running_statistics: str = ""
    """The names of its wrappers that normalise by statistics of their own."""
    reward_threshold: float | None = None
    """The return at which its author calls it solved."""
    pays_a_sum: bool = False
    """Whether its metadata say that an episode's last reward is the sum of what all its steps earned."""
    merged_keys: Mapping[str, str] = {}
    """The keys that erl would look for, and that a wrapper has mixed in with the rest. Each has that wrapper's name."""


class Collector:
    def __init__(self, setup: Setup, worker: int = 0) -> None:
        self.setup, self.worker = setup, worker
        self.watcher: Callable[[], None] | None = None
        """Called after every step of the simulator. It must be set before the first play."""
        self._make_actors: Callable[[int], Actors] | None = None
        self._judge: Judge | None = None
        self._open(setup.seed)
        self._bounds = BoundsCheck(self.env.spec)

    def _open(self, seed: int) -> None:
        setup = self.setup
        self.env = setup.source.open(seed, self.worker)
        repeat, wanted = setup.source.action_repeat, setup.rollout.max_episode_steps
        self.cap = Cap(self.env, repeat, wanted, setup.cap_setting, setup.may_raise_limit)
        self.path: Solo | Fleet | None = None
        self._values: dict[str, Any] = {}
        self._paused: Place | None = None

    @property
    def progress(self) -> int:
        """Changes with every step, so that a hang can be told from a long episode."""
        return self.path.progress if self.path else 0

    @cached_property
    def blueprint(self) -> Blueprint:
        spec, setup = self.env.spec, self.setup
        return replace(Blueprint.of(spec, setup.actor, setup.sides, setup.opponents), frozen=setup.frozen)

    def facts(self) -> EnvFacts:
        env, source = self.env, self.setup.source
        metadata = [getattr(layer, "metadata", None) for layer in layers(env.env)]
        return EnvFacts(
            env.spec,
            env.slots,
            self.cap.declared,
            can_pause=is_lone(env) and not source.is_instance,
            takes_turns=not is_lone(env),
            device=env.arrays.device,
            running_statistics=running_statistics(env.env),
            reward_threshold=source.reward_threshold,
            pays_a_sum=any(isinstance(said, dict) and said.get("delayed_reward") for said in metadata),
            merged_keys=merged_keys(env.env, [*privileged.USUAL, "action_mask"]),
        )

    def play(self, batch: Batch) -> list[Played]:
        """In job order, and then what the spare slots played."""
        for attempt in range(self.setup.rollout.retries):
            try:
                return self._play(batch)
            except EnvCrashed as error:
                log.warning("Restarting the simulator and repeating its jobs: %s", str(error).partition("\n")[0])
                self.env.close()
                self._open(batch.seed + attempt)
        return self._play(batch)

    def play_by(self, make_actors: Callable[[Slots], Actors], batch: Batch) -> list[Played]:
        """With other actors in place of the jobs' players. It ends any episodes that were going on."""
        usual = self.path, self._make_actors
        self.path, self._make_actors = None, lambda _: make_actors(self.env)
        try:
            return self.play(batch)
        finally:
            self.path, self._make_actors = usual

    def judge(self, achieved: np.ndarray, desired: np.ndarray) -> Verdicts:
        """What a goal env makes of pairs of goals [B, goal]."""
        self._judge = self._judge or Judge(self.env.env, self.env.spec, self.setup.source.copy)
        return self._judge(achieved, desired)

    def check_values(self, values: dict[str, Any]) -> None:
        self.env.set_values(values, only_check=True)

    def first_vectors(self, count: int) -> list[np.ndarray]:
        """The team's, as so many episodes start."""
        vectors = []
        for seed in range(count):
            with keeping_global_state(), self._blaming(f"in reset (step 0) for the episode with seed {seed}"):
                vectors.append(self.env.arrays.get(self.env.reset(seed).row.vector[0]))
        return vectors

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

    def _play(self, batch: Batch) -> list[Played]:
        if not batch.jobs and batch.turn is None:
            return []
        path = self.path = self.path or self._choose_path(batch.device)
        with keeping_global_state(), announcing("the actor"), self._blaming():
            batch = self._with_values_set(batch)
            played = self._play_stretch(path, batch) if batch.jobs and batch.jobs[0].stretch else path.play(batch)
        for each in played:
            self._bounds.inspect(each.segment)
            for result in each.results:
                self.cap.inspect(result)
        return [each for each in played if each.job is not None or batch.spare]

    def _choose_path(self, device: str) -> Solo | Fleet:
        env, blueprint, setup = self.env, self.blueprint, self.setup
        noise = NoiseTables(blueprint, setup.exploration)
        is_usual = not (self.watcher or self._make_actors or blueprint.beyond_kernels or blueprint.has_encoder)
        inner = env.inner if isinstance(env, Repeated) and not env.spec.mask else env
        if is_usual and isinstance(inner, Copies) and inner.slots == 1 and isinstance(inner.copies[0], Single):
            return Solo(inner.copies[0], CompiledNetworks(blueprint), noise, self.cap)
        opponents = {i: own for side, own in setup.opponents.items() if own is not None for i in blueprint.seats[side]}
        device = device if env.slots > 1 and setup.may_use_gpu else "cpu"
        make_actors = self._make_actors or partial(actors_for, blueprint, setup.seed, device, env.arrays)
        played: Slots = Opposed(env, opponents) if opponents else env
        return Fleet(played, make_actors, noise, self.cap, self.watcher)

    def _with_values_set(self, batch: Batch) -> Batch:
        """Episodes that go on across turns start again, since half of one would be another task."""
        if not batch.env_values or are_equal(batch.env_values, self._values):
            return batch
        seed_globally(batch.seed)
        self.cap.restore()
        self.env.set_values(batch.env_values)
        self.cap.follow_env()
        self._values, self._paused = batch.env_values, None
        return replace(batch, turn=batch.turn and batch.turn._replace(restart=True))

    def _play_stretch(self, path: Solo | Fleet, batch: Batch) -> list[Played]:
        """A fixed number of steps, through as many episodes as it takes. The last one waits for the next job."""
        (job,), played = batch.jobs, list[Played]()
        left, place = int(min(batch.limit, job.stretch)), self._go_to(path, job.place, len(job.players))
        while left > 0 and not (played and time.time() > batch.deadline):
            part = path.play_part(replace(job, seed=job.seed + len(played)), left, batch.deadline, place is not None)
            before = place or Place(job.seed + len(played), part.segment.action[:0])
            place = None if part.results else Place(before.seed, np.concatenate([before.actions, part.segment.action]))
            played.append(part._replace(place=place))
            left -= part.steps
        self._paused = place
        return played

    def _go_to(self, path: Solo | Fleet, place: Place | None, seats: int) -> Place | None:
        """If the env is elsewhere, as after a resume, its episode is played up to there. None if it ends sooner."""
        paused, self._paused = self._paused, None
        if place is None or (paused and paused.seed == place.seed and np.array_equal(paused.actions, place.actions)):
            return place
        repeated = path.play_part(Job.repeating(place, seats), len(place.actions), deadline=np.inf, goes_on=False)
        return None if repeated.results else place

    @contextmanager
    def _blaming(self, where: str | None = None) -> Iterator[None]:
        try:
            yield
        except (ErlError, EnvError, EnvClosed, Terminated):
            raise
        except (Exception, SystemExit) as error:
            if not is_from_env(error):
                raise
            raise blame_env(error, where or self._whereabouts()) from None

    def _whereabouts(self) -> str:
        if self.path is None or not is_lone(self.env):
            return "in its slots"
        step = self.path.age + 1
        return f"{f'at step {step} of' if step else 'in reset (step 0) for'} the episode with seed {self.path.seed}"


def actors_for(blueprint: Blueprint, seed: int, device: str, arrays: Arrays, slots: int) -> Actors:
    """`device` is for networks that need PyTorch. An env whose `arrays` are on a device keeps its actors there."""
    if blueprint.beyond_kernels is None and arrays.on_host:
        return (EncodedActors if blueprint.has_encoder else CompiledActors)(blueprint, slots)
    from erl.collect.torch_acting import TorchActors  # only now: most workers never load PyTorch
    from erl.nets.team import TeamNetwork

    return TorchActors(TeamNetwork(blueprint, seed, device if arrays.on_host else arrays.device), slots, arrays)
