"""Each kind of space, network and team learns, and works with evolution, priorities, resume and load_policy."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import erl
from erl.envs.codec.actions import ActionCodec
from erl.envs.codec.spaces import describe
from erl.replay import Replay, ReplayConfig
from tests.support import (
    assert_same_run,
    blueprint_of,
    learner_of,
    random_episode,
    small,
    stored_rows,
    table,
    toy,
    train,
)
from tests.toys import modules
from tests.toys.awkward import Spaces
from tests.toys.simple import Match
from tests.toys.teams import Lists, Shifts

OWN = {"actor.factory": toy("modules.own_actor"), "learner.critic_factory": modules.OwnCritic}
OWN |= {"learner.method": "td3"}
CAMERAS = Dict(a=Box(0, 255, (8, 8, 3), np.uint8), b=Box(0, 1, (1, 8, 8)), c=Box(-1, 1, (2,)))
LSTM = {"actor.memory": "lstm", "actor.sequence_length": 5, "actor.memory_size": 16}
CASES = {
    "masks": ("erl/Masked-v0", {}),
    "mixed actions": ("erl/Mixed-v0", {}),
    "cameras": (lambda: Spaces(CAMERAS), {}),
    "own encoder": ("erl/Catch-v0", {"actor.encoder_factory": modules.own_encoder}),
    "history": ("erl/Cue-v0", {"actor.history": 3}),
    "gru": ("erl/Cue-v0", {"actor.memory": "gru", "actor.sequence_length": 5, "actor.memory_size": 8}),
    "own networks": (Match, OWN),
    "own actor under SAC": (Match, {"actor.factory": toy("modules.own_actor")}),
    "sub-policies": ("erl/Regimes-v0", {"actor.sub_policies": 2}),
    "team": (Shifts, {"actor.share": False}),
    "sides": (
        lambda: Lists(zero_sum=True),
        {"sides": ["agent_0", "agent_1"], "actor.memory": "lstm", "actor.sequence_length": 2},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_works_with_everything_else(case):
    env, settings = CASES[case]
    options = {
        "per": True,
        "set": settings | {"evolution.step_share": 0.6, "evolution.island": False, "learner.updates_per_step": 0.05},
    }
    whole = train(env, steps=900, **options)
    train(env, steps=600, out="pieces", **options)
    assert_same_run(
        whole.path,
        train(env, steps=900, out="pieces", resume=True, workers=int(case == "own networks"), **options).path,
    )
    assert any(row["injected"] for row in table(whole.path, "generations"))
    loaded = erl.load_policy(whole.path, settings.get("actor.factory"), settings.get("actor.encoder_factory"))
    seed = erl.seeds.episode_seed(0, "test", 0)
    expected = erl.evaluate(whole.policy, env, 1, seed) if case == "sides" else whole.summary["test_returns"][:1]
    assert erl.evaluate(loaded, env, 1, seed) == pytest.approx(expected, abs=1e-4)


def score(env, steps, **settings):
    wider = {"actor.hidden": [32, 32], "learner.batch_size": 64, "test.episodes": 60}
    return train(env, steps=steps, set=wider | {"evolution.episodes": "auto"} | settings)


@pytest.mark.slow
def test_cartpole_is_balanced_with_the_defaults():
    run = erl.train("CartPole-v1", steps=100_000, workers=0, test={"every": 0})
    assert run.summary["test_return"] >= 475 and run.summary["engine"] == "numba"


@pytest.mark.slow
@pytest.mark.parametrize("env", ["erl/Masked-v0", "erl/Mixed-v0"])
def test_a_discrete_task_nears_its_optimum(env):
    assert score(env, 20_000).summary["test_return"] > 9


@pytest.mark.slow
def test_a_task_seen_only_as_pixels_is_learned():
    assert score("erl/Catch-v0", 8000).summary["test_return"] > 0.5  # chance is 0.125


@pytest.mark.parametrize(
    "memory",
    [{}, {"actor.history": 5}, pytest.param(LSTM, marks=pytest.mark.slow)],
    ids=str,
)
def test_a_cue_is_recalled_only_with_memory(memory):
    assert score("erl/Cue-v0", 3500, **memory).summary["test_return"] == pytest.approx(
        float(bool(memory)), abs=0.05 if memory else 0.35
    )


@pytest.mark.slow
def test_two_regimes_are_solved_with_both_sub_policies():
    run = score("erl/Regimes-v0", 5000, **{"actor.sub_policies": 2, "learner.gamma": 0.5})
    states = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    assert run.summary["test_return"] > 26
    assert 0.15 < run.policy.network.actor(0).logits(states).argmax(dim=1).float().mean() < 0.85


@pytest.mark.parametrize("still", ["master", "actor"])
def test_the_master_and_the_subs_have_their_own_learning_rates(still):
    blueprint = blueprint_of(sub_policies=2)
    learner, replay = learner_of(blueprint, **{f"{still}_lr": 0}), Replay(blueprint.spec, ReplayConfig())
    replay.add([random_episode(blueprint.spec, 50, np.random.default_rng(0))], [True])
    actor = learner.nets.team.actor(0)
    before = [part[0].weight.clone() for part in (actor.master, actor.subs[0])]
    learner.train(replay, 4, 0)
    same = [torch.equal(part[0].weight, old) for part, old in zip((actor.master, actor.subs[0]), before, strict=True)]
    assert same == [still == "master", still == "actor"]


@pytest.mark.parametrize("factory", [modules.own_actor, modules.unbounded_actor])
def test_a_users_own_networks_learn_and_load(factory):
    quick = {"learner.gamma": 0, "learner.actor_lr": 0.01, "learner.critic_lr": 0.003, "learner.updates_per_step": 0.25}
    run = train(Match, steps=3000, pop_size=0, set=OWN | quick | {"actor.factory": factory})
    assert run.summary["test_return"] > -0.7
    with pytest.raises(erl.ErlError, match="actor=factory"):
        erl.load_policy(run.path)
    assert np.mean(erl.evaluate(erl.load_policy(run.path, actor=factory), Match)) > -0.7


def test_a_users_module_of_the_wrong_shape_is_explained():
    with pytest.raises(erl.ErlError, match=r"returns \[B, 5\]. It should map \[B, 2\] to \[B, 2\]"):
        train(Match, set={"actor.factory": lambda seen, done: torch.nn.Linear(2, 5)})


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        (MultiDiscrete([2, 3]), [1, 0, 0, 1, 1], [1, 0, 0, 1, 1]),
        (MultiDiscrete([2, 3]), (np.array([0, 1]), np.array([0, 0, 0])), [0, 1, 1, 1, 1]),
        (MultiBinary(3), np.array([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (Tuple([Discrete(2), Box(0, 1, (1,))]), ([0, 1], None), [1, 0, 1]),
        (Dict(a=Discrete(2), b=Discrete(2)), {"b": [1, 0]}, [1, 1, 1, 0]),
    ],
)
def test_masks_are_read_flat_or_nested(space, given, expected):
    codec = ActionCodec(describe(space))
    assert codec.mask(codec.flags(given)).tolist() == expected


def test_a_mask_in_the_observation_or_in_info_is_obeyed_by_the_policy():
    policy = train("erl/Masked-v0", steps=400).policy
    observation, _ = gymnasium.make("erl/Masked-v0").reset(seed=0)
    assert [policy.act(observation, {"action_mask": mask}) for mask in np.eye(5)] == [1, 2, 3, 4, 5]
    assert policy.predict(np.tile(observation, (5, 1)), action_masks=np.eye(5), deterministic=False)[0].tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]
    policy = train(Spaces(Dict(action_mask=MultiBinary(3)), Discrete(3)), steps=400).policy
    assert [policy.act({"action_mask": mask}) for mask in np.eye(3)] == [0, 1, 2]


@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_a_target_never_uses_a_forbidden_action(engine):
    """Option 1 pays 1 and is allowed only at the first step, so a target that used it would double its value."""

    class Once(gymnasium.Env):
        observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

        def reset(self, *, seed=None, options=None):
            return [0], {}

        def step(self, action):
            return [0], float(action), False, True, {"action_mask": [1, 0]}

    trainer = erl.Trainer(
        **small(Once, pop_size=0, set={"learner.engine": engine, "learner.gamma": 0.5, "learner.tau": 0.1})
    )
    trainer.run()
    assert trainer.critic(torch.zeros(2, 3), torch.eye(2)).tolist() == pytest.approx([0, 1], abs=0.1)


@pytest.mark.parametrize("view", ["central", "local"])
def test_unlike_agents_that_come_and_go_each_learn_their_part(view):
    trainer = erl.Trainer(**small(Shifts, steps=4000, set={"learner.critic_view": view}))
    run, rows = trainer.run(), stored_rows(trainer)
    assert run.summary["test_return"] > 10.5  # of 12
    assert rows["remaining"][:7].T.tolist() == [[3, 2, 1, 0, 0, 0, 0], [6, 5, 4, 3, 2, 1, 0], [0, 0, 0, 3, 2, 1, 0]]
    assert rows["terminal"][[0, 3]].tolist() == [[True, False, False], [False, False, False]]
    actions = run.policy.act({"late": [-1], "steady": [1]}, {"steady": {"action_mask": [1, 0, 1]}})
    assert actions.keys() == {"late", "steady"} and actions["steady"] == 2 and actions["late"] < -0.7
    assert trainer._run.training.blueprint.actor_of == [0, 1, 0]


def test_a_pettingzoo_module_is_named_on_the_command_line():
    run = train("pettingzoo:mpe2.simple_speaker_listener_v4", steps=600, env_kwargs={"max_cycles": 10}, workers=1)
    assert run.policy.agents == ["speaker_0", "listener_0"] and run.summary["engine"] == "numba"


def test_a_zero_sum_game_trains_each_of_two_sides(caplog):
    assert train(Lists, steps=3000).summary["test_return"] > 8 and not caplog.text
    run = train(lambda: Lists(zero_sum=True), steps=4000, sides={"a": "*0", "b": "agent_1"})
    assert {row["side"] for row in table(run.path, "generations")} == {"a", "b"}
    for side, other in "ab", "ba":
        assert np.mean(erl.evaluate(run.policy, Lists(zero_sum=True), 20, side=side, random_sides=[other])) > 3.5
    with pytest.raises(erl.ErlError, match="agent_1 is on 0 sides"):
        train(Lists, sides=["agent_0"])
