"""An agent that falls still shares in what its group earns afterwards."""

import numpy as np

from erl.envs.codec.team import Codec
from erl.envs.unity.arena import Arena
from erl.envs.unity.behavior import Behavior, Record
from erl.specs import EnvSpec


def test_a_fallen_agent_gets_its_groups_later_reward_once_and_none_of_its_mates_own():
    role = Behavior("Hero", ((1,),), 1, (), ("eye",))
    arena = Arena(0, [role] * 3, Codec(EnvSpec(tuple(role.agent(name) for name in "abc"), "dict", unity=True)))
    for position in arena.positions:
        position.group = 1

    def exchange(*news):
        """Each is an agent's own reward, its group's, and whether it is done; or None."""
        for k, (position, said) in enumerate(zip(arena.positions, news, strict=True)):
            if said is not None:
                own, shared, done = said
                arena.note(position, Record("Hero", k, [np.zeros(1, "f")], None, own + shared, done, False, 1, shared))
        return sum(step.reward for step in arena.steps())

    for _ in range(2):
        earned = exchange(*[(0, 0, False)] * 3)
        earned += exchange((-1, 2, True), (0, 2, False), (0, 2, False))
        earned += exchange(None, (100, 4, False), None)
        earned += exchange(None, (0, 8, True), (0, 12, True))
        assert earned.tolist() == [13, 114, 14]
