"""A champion that acts in its env's own spaces."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike

from erl.envs.codec.spaces import rebuild, stack
from erl.envs.codec.team import Codec
from erl.envs.interface import Flaw, Row
from erl.envs.wrappers.configured import Entry
from erl.errors import ErlError, did_you_mean
from erl.nets.team import TeamNetwork
from erl.play import Sampling
from erl.policy.acting import act_on_batch, acting_for
from erl.policy.module import PolicyModule, untrained
from erl.policy.policy_file import ActionDistribution, Factory, read_distribution, read_policy, write_policy
from erl.policy.repertoire import load_elite

_SAMPLING_NOISE = 0.1


class Policy:
    """Observations and actions are the env's own: for a team, a dict by agent or a list, as the env has them."""

    def __init__(
        self,
        network: TeamNetwork,
        env: dict[str, Any],
        trusted_wrappers: tuple[Entry, ...] = (),
        distribution: ActionDistribution | None = None,
    ) -> None:
        self._distribution = distribution or ActionDistribution()
        self.is_stochastic = self._distribution.is_default
        """Whether `act` draws its actions. It does where that scored clearly more as the run ended."""
        self._trusted_wrappers = trusted_wrappers  # from a config, which unlike a policy file may name code
        self.network, self._env, self._spec = network, env, network.spec
        self._codec, self._acting = Codec(self._spec), acting_for(network)
        self.agents = [agent.name for agent in self._spec.agents]
        self.trained_agents = [self.agents[i] for i in network.blueprint.trained_agents]
        """All but those that `opponents` played."""
        self._untrained = [i for i, name in enumerate(self.agents) if name not in self.trained_agents]
        self._opponents: Mapping[str, Any] = {}  # from a config, as the wrappers are
        self._observed = [rebuild(agent.observation_space) for agent in self._spec.agents]
        self._acted = [rebuild(agent.action_space) for agent in self._spec.agents]
        self.observation_space, self.action_space = self._pack(self._observed), self._pack(self._acted)
        self.action_repeat: int = env["action_repeat"]
        """For how many of the env's steps each action was held in training."""
        self.wrappers: list[Entry] = env["wrappers_in_play"]
        """Those of its training that change observations or actions. A loop of your own has to repeat them."""
        self._rng = np.random.default_rng()

    @cached_property
    def module(self) -> PolicyModule:
        """A torch module from batches of raw observations to the env's actions. It shares this policy's weights."""
        return PolicyModule(self.network, self._env, self._sampling).eval()

    def reset(self) -> None:
        """Forget the episode so far. Call it as each one starts."""
        self._acting.reset()

    def act(self, observation: Any, info: Any = None) -> Any:
        """The action for one observation. Pass the env's `info` if it holds the action mask."""
        self._refuse_whole_result(observation)
        return self._pack(self._act(self._unpack(observation), self._infos(info)), observation)

    def _act(self, seen: list[Any], infos: list[Any]) -> list[Any]:
        present = [own is not None for own in seen]
        action = self._acting.act(self._encode(seen, infos), self._noise(1, self.is_stochastic), present)
        return [self._codec.decode(action, i) for i in range(len(seen))]

    def predict(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
    ) -> tuple[Any, np.ndarray | None]:
        """As in Stable-Baselines3: actions for one observation or a batch, and the memory to pass back.

        Unless `deterministic` says otherwise, it draws its actions if the policy `is_stochastic`.
        """
        samples = self.is_stochastic if deterministic is None else not deterministic
        self._refuse_whole_result(observation)
        if self._spec.turn_based and not isinstance(action_masks, Mapping):
            action_masks = dict.fromkeys(self.agents, action_masks)
        seen, masks = self._unpack(observation), self._unpack(action_masks, required=False)
        batched = self._is_batch(seen)
        split = [self._split(own, space) if batched else [own] for own, space in zip(seen, self._observed, strict=True)]
        count, rows = max(map(len, split)), []
        for b in range(count):
            infos = [{"action_mask": mask[b] if batched and mask is not None else mask} for mask in masks]
            rows.append(self._encode([own[min(b, len(own) - 1)] for own in split], infos))
        memory = torch.zeros(count, self.network.memory_size)
        if state is not None:
            memory[:] = torch.as_tensor(state)
        if episode_start is not None:
            memory[torch.tensor(np.asarray(episode_start, bool).reshape(-1)).expand(count)] = 0
        present = [own is not None for own in seen]
        actions, memory = act_on_batch(self.network, rows, memory, self._noise(count, samples), present)
        each = [[self._codec.decode(action, i) for action in actions] for i in range(len(seen))]
        joined = [stack(space, own) if batched else own[0] for own, space in zip(each, self._acted, strict=True)]
        return self._pack(joined, observation), memory.numpy() if memory.shape[1] else None

    def save(self, path: str | os.PathLike[str]) -> None:
        write_policy(Path(path), self.network, self._env, self._distribution)

    def _encode(self, seen: list[Any], infos: list[Any]) -> Row:
        for agent in self._untrained:
            if seen[agent] is not None:
                raise untrained(self.agents[agent])
        row, has_flawed_image = self._codec.encode(seen, infos)
        if has_flawed_image or not np.isfinite(row.vector).all():
            flaw = Flaw.IMAGE.describe() if has_flawed_image else self._codec.flaw(row.vector)
            raise ErlError(f"{flaw}. A policy needs finite observations.")
        return row

    def _noise(self, count: int, samples: bool) -> np.ndarray:
        """[count, action]. The largest of logits with Gumbel noise is a draw from their softmax."""
        if not samples:
            return np.zeros((count, self._spec.action), np.float32)
        noise = self._rng.standard_normal((count, self._spec.action), np.float32)
        scale = np.full(self._spec.action, _SAMPLING_NOISE, np.float32)
        for branch in self._spec.branch_columns:
            noise[:, branch], scale[branch] = self._rng.gumbel(size=noise[:, branch].shape), 1
        noise *= scale if self._distribution.scale is None else self._distribution.scale
        return noise

    @property
    def _sampling(self) -> Sampling | None:
        """How it plays in `evaluate`."""
        return Sampling(np.array(self._distribution.scale, np.float32)) if self.is_stochastic else None

    def _refuse_whole_result(self, given: Any) -> None:
        """What `reset` and `step` return ends in an info. So may an observation, if its space ends in a Dict."""
        if not (isinstance(given, tuple) and len(given) in (2, 4, 5) and isinstance(given[-1], Mapping)):
            return
        space = self.observation_space
        parts = space if isinstance(space, spaces.Tuple | list) else []
        if len(parts) == len(given) and isinstance(parts[-1], spaces.Dict) and parts[-1].keys() <= given[-1].keys():
            return
        whole = "the pair (observation, info) from reset" if len(given) == 2 else "all that step returned"
        raise ErlError(f"this is {whole}. Pass the observation alone, as in: observation, info = env.reset()")

    def _is_batch(self, seen: list[Any]) -> bool:
        """What can't be read is taken for one observation, of which the codec then says what is wrong."""
        for value, codec in zip(seen, self._codec.observations, strict=True):
            with suppress(LookupError, TypeError, ValueError):
                for key in codec.leaves[0].path:
                    value = value[key]
                if value is not None:
                    return np.ndim(value) > len(codec.leaves[0].space["shape"])
        return False

    def _split(self, batch: Any, space: spaces.Space[Any]) -> list[Any]:
        try:
            return [None] if batch is None else list(iterate(batch_space(space, 1), batch))
        except (LookupError, TypeError, ValueError) as error:
            raise ErlError(f"the batch can't be read ({error!r}). Make it agree with observation_space.") from None

    def _infos(self, info: Any) -> list[Any]:
        if self._spec.packing == "list" and isinstance(info, Mapping):
            return [{"action_mask": mask} for mask in self._unpack(info.get("action_mask"), required=False)]
        if self._spec.turn_based and isinstance(info, Mapping) and "action_mask" in info:  # the mover's, as from `last`
            return [info] * len(self.agents)
        return self._unpack(info, required=False)

    def _unpack(self, given: Any, required: bool = True) -> list[Any]:
        """A value for each agent, None for an absent one."""
        if self._spec.packing == "single" or (given is None and not required):
            return [given] * len(self.agents)
        if self._spec.packing == "list" and isinstance(given, Collection) and len(given) == len(self.agents):
            return list(given)
        if self._spec.packing == "list" or not isinstance(given, Mapping):
            raise ErlError(f"this policy plays a team. Give it a {self._spec.packing} for {', '.join(self.agents)}.")
        by_name = {str(key): value for key, value in given.items()}
        for name in by_name.keys() - self.agents if required else ():
            raise ErlError(f"{name} is not one of this policy's agents.{did_you_mean(name, self.agents)}")
        return [by_name.get(name) for name in self.agents]

    def _pack(self, values: list[Any], like: Any = None) -> Any:
        """The env's form of a value for each agent; in a dict, for the keys of `like`."""
        if self._spec.packing != "dict":
            return values[0] if self._spec.packing == "single" else values
        by_name = dict(zip(self.agents, values, strict=True))
        return by_name if like is None else {key: by_name[str(key)] for key in like}


def load_policy(
    path: str | os.PathLike[str], actor: Factory = None, encoder: Factory = None, *, behavior: ArrayLike | None = None
) -> Policy:
    """Load a run's folder or a policy file. No code that the file names is run.

    A policy trained with `actor.factory` or `actor.encoder_factory` needs that factory as `actor` or `encoder`.
    With a `behavior`, it is the nearest elite of a MAP-Elites run, and not the champion.
    """
    if not isinstance(path, str | os.PathLike):
        raise ErlError(f"a {type(path).__name__} is not a path. Give a run's folder or a policy file.")
    return read_run(Path(os.path.expanduser(path)), actor, encoder, behavior)


def read_run(
    path: Path, actor: Factory, encoder: Factory, behavior: ArrayLike | None, wrappers: tuple[Entry, ...] = ()
) -> Policy:
    network, env = read_policy(path, actor, encoder)
    distribution = read_distribution(path, network.spec.action)
    if behavior is not None:
        load_elite(network, path, behavior)
        distribution = distribution._replace(is_default=False)
    return Policy(network, env, wrappers, distribution)
