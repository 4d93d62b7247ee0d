"""No reward and no mask is lost between turns, and an opponent plays by the rules."""

import shutil

import numpy as np
import onnxruntime
import pytest

import erl
from tests.cli.inline import command_status
from tests.support import small, stored_rows, toy, train
from tests.toys.turns import Masked, Turns

NIM = toy("games.Nim")


@pytest.mark.parametrize("way", ["info", "method", "list", "dict"])
def test_no_forbidden_move_is_played_however_the_mask_arrives(way):
    policy = train(Masked, env_kwargs={"way": way}, steps=500).policy
    assert len(erl.evaluate(policy, Masked(way), 5, opponents={"b": "random"})) == 5


def test_a_policy_and_its_model_take_the_movers_mask():
    run, seen = train(Masked, env_kwargs={"way": "info"}, steps=20, out="run"), np.zeros(2, "f")
    command_status("export", "run")
    model = onnxruntime.InferenceSession("run/policy.onnx")
    for move, mask in enumerate(np.eye(3, dtype=bool)):
        for info in {"action_mask": mask}, {"a": {"action_mask": mask}}:
            assert run.policy.act({"a": seen}, info) == {"a": move}
        assert run.policy.predict({"a": seen}, action_masks=mask)[0] == {"a": move}
        assert model.run(None, {"obs_0": seen[None], "action_masks": np.float32([mask])})[0] == move


class Paying(Turns):
    """Each of four moves pays its mover 1 and the other 10, in one of the ways that envs have."""

    def __init__(self, way):
        self.way = way

    def step(self, action):
        before = dict(self._cumulative_rewards)
        super().step(action)
        if self.way == "never set back" and action is not None:
            self._cumulative_rewards = {agent: before[agent] + self.rewards[agent] for agent in "ab"}

    def move(self, mover, action):
        for agent in "ab":
            is_direct = self.way == "last" or (self.way == "both" and agent == mover)
            (self._cumulative_rewards if is_direct else self.rewards)[agent] += 1 if agent == mover else 10
        self.truncations = self.each(self.moves == 4)

    def _accumulate_rewards(self):
        self.way == "rewards" or super()._accumulate_rewards()


@pytest.mark.parametrize("way", ["usual", "last", "rewards", "both", "never set back"])
def test_every_reward_counts_once_up_to_the_move_limit(way):
    with erl.Trainer(**small(Paying, env_kwargs={"way": way}, steps=40)) as trainer:
        assert trainer.run().summary["test_return"] == 44
        stored = stored_rows(trainer)["reward"]
    assert stored[:, 0].sum() == 22 * 10 and stored[:, 1].sum() >= 12 * 10


def test_an_opponents_illegal_move_is_refused():
    with pytest.raises(erl.ErlError, match="the opponent for b gave 1, which its action mask forbids"):
        train(Masked, env_kwargs={"way": "info"}, opponents={"b": lambda seen: 1})


def test_an_opponent_with_a_second_argument_gets_its_mask():
    opponents = {"b": lambda _, info: info["action_mask"].argmax()}
    run = train(Masked, env_kwargs={"way": "method"}, steps=20, opponents=opponents)
    assert run.summary["test_return"] == 1


def test_an_opponent_with_a_second_argument_gets_its_info():
    run = train(NIM, steps=20, opponents={"x": lambda stones, info: int(info["stones"] < 4)})
    assert run.summary["games"]["opponents"]


def test_an_opponent_that_is_a_run_is_fixed_as_the_run_begins():
    train(NIM, steps=20, out="theirs")
    train(NIM, steps=400, out="ours", opponents={"o": "theirs"})
    before = erl.evaluate("ours", episodes=30)
    shutil.rmtree("theirs")
    assert erl.evaluate("ours", episodes=30) == before
    assert erl.train(resume="ours", steps=500, workers=0).summary["steps"] == 500


def test_a_fixed_opponents_side_is_neither_played_nor_exported():
    run = train(NIM, steps=20, out="run", opponents={"x": "random"})
    for ask in run.policy.act, run.policy.predict, run.policy.module:
        with pytest.raises(erl.ErlError, match="never learned to play x"):
            ask({"x": np.array(5)})
    command_status("export", "run")
    assert [model.name for model in run.path.glob("*.onnx")] == ["policy.onnx"]
