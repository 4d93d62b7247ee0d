import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import erl
from tests.cli.inline import inline
from tests.support import assert_same_run, small, train


class Luck(gymnasium.Env):
    """One step, which pays for matching a sign, and far more for luck that only `critic` shows."""

    observation_space = Dict({"critic": Box(-9, 9, (1,)), "sign": Box(-1, 1, (1,))})

    def __init__(self, discrete=False):
        self.action_space = Discrete(2) if discrete else Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"critic": self.np_random.uniform(-5, 5, 1), "sign": self.np_random.choice([-1.0, 1.0], 1)}
        return self.seen, {}

    def step(self, action):
        return self.seen, (self.seen["critic"] + self.seen["sign"] * action).item(), True, False, {}


@pytest.mark.parametrize("method", ["sac", "td3", "dqn", "ppo"])
def test_both_engines_show_the_critic_the_key_and_the_actor_never(method):
    settings = {"learner.method": method, "evolution.pop_size": 0, "actor.history": 2}
    settings |= {"learner.batch_steps": 128} if method == "ppo" else {"learner.updates_per_step": 0.03}
    moved = []
    for engine in "numba", "torch":
        options = small(Luck, env_kwargs={"discrete": method == "dqn"}, steps=700, set=settings, out=engine)
        with erl.Trainer(**options, learner={"engine": engine}) as trainer:
            weights = trainer.learner.nets.weights
            start = {name: own.params.clone() for name, own in weights.items() if name == "actor"}
            trainer.run()
        moved.append(weights["actor"].params - start["actor"])
        assert trainer.learner.blueprint.widths(trainer.learner.spec.agents[0])[0] == 2
    assert (moved[0] - moved[1]).norm() < 0.05 * moved[1].norm()


def test_the_critic_explains_what_only_it_sees_and_the_policy_never_asks_for_it(caplog):
    caplog.set_level("INFO", "erl")
    hidden = train(Luck, steps=2000, config="ppo", set={"learner.batch_steps": 128, "learner.lr": 3e-3}, out="run")
    assert "Only the critics see critic" in caplog.text
    assert hidden.metrics["explained_variance"][-1] > 0.8
    policy, sign = erl.load_policy("run"), np.ones(1, np.float32)
    assert policy.act({"sign": sign}) == policy.act({"sign": sign, "critic": 5 * sign}) > 0.5
    assert inline("export", "run").returncode == 0
    assert len(onnxruntime.InferenceSession("run/policy.onnx").get_inputs()) == 1
    assert len(erl.evaluate(policy, Luck, 2)) == 2


@pytest.mark.parametrize("options", [{}, {"config": "map-elites"}])
def test_it_resumes_exactly_and_can_start_another_run(options):
    train(Luck, steps=900, out="whole", **options)
    for steps in 600, 900:
        train(Luck, steps=steps, out="parts", resume=True, **options)
    assert_same_run("whole", "parts")
    assert train(Luck, steps=600, init_from="whole", num_envs=3, **options).summary["steps"] == 600


def test_an_empty_list_gives_the_actor_every_key():
    assert list(train(Luck, steps=100, critic_only=[]).policy.observation_space) == ["critic", "sign"]


@pytest.mark.parametrize(("keys", "message"), [("critics", "Did you mean critic"), (["critic", "sign"], "see nothing")])
def test_wrong_keys_are_refused(keys, message):
    with pytest.raises(erl.ErlError, match=message):
        train(Luck, critic_only=keys)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Luck, {"wrappers": ["FlattenObservation"]}),
        (lambda: gymnasium.wrappers.FlattenObservation(Luck()), {"num_envs": 2}),
        (lambda: gymnasium.vector.SyncVectorEnv([lambda: gymnasium.wrappers.FlattenObservation(Luck())] * 2), {}),
    ],
)
def test_a_wrapper_may_show_the_actor_the_key_only_if_that_is_asked_for(env, options):
    with pytest.raises(erl.ErlError, match="FlattenObservation mixes the key critic"):
        train(env, **options)
    assert train(env, steps=50, critic_only=[], **options).policy.observation_space.shape == (2,)


def test_a_wrapper_may_drop_the_key():
    def make():
        return gymnasium.wrappers.TransformObservation(Luck(), lambda seen: seen["sign"], Box(-1, 1, (1,)))

    assert train(make, steps=50).policy.observation_space.shape == (1,)
