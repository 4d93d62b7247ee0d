"""What the learner gains from those who beat it."""

import math

import numpy as np
import pytest

import erl
from erl.learners import SAC
from erl.learners.experience import Experience
from erl.nets.team import TeamActors
from erl.replay import Replay, ReplayConfig
from erl.training.shares import Records
from tests.support import (
    assert_same_run,
    blueprint_of,
    learner_of,
    random_episode,
    small,
    stop_at,
    stored_rows,
    table,
    train,
)
from tests.toys.simple import Match, Silent

# A critic that never learns gives the actor nothing to follow, while the members improve.
STUCK = {"learner.critic_lr": 0, "learner.updates_per_step": 0.1, "evolution.step_share": 0.4, "evolution.pop_size": 10}
STUCK |= {"learner.actor_lr": 1e-2, "evolution.trial_share": 0.1, "evolution.patience": 200}


def others_steps(trainer):
    """In the replay memory, beside the warm-up's."""
    rows = stored_rows(trainer)
    return int((~rows["own"] & (rows["remaining"][:, 0] > 0)).sum()) - trainer.config.exploration.warmup_steps


@pytest.mark.parametrize("num_envs", [1, 4])
@pytest.mark.parametrize("source", ["island", "population"])
def test_a_member_of_any_ancestry_teaches_the_learner_that_it_beats(source, num_envs):
    settings = STUCK | {"evolution.island": source == "island", "evolution.patience": 0}
    with erl.Trainer(**small(Match, steps=6000, num_envs=num_envs, set=settings)) as trainer:
        run = trainer.run()
        assert source in {row["source"] for row in table(run.path, "champions")}
        assert 200 < others_steps(trainer) < run.summary["population_steps"]  # the warm-up ends with a round


def test_members_who_only_equal_the_learner_teach_it_nothing():
    with erl.Trainer(**small(Silent, steps=3000, set=STUCK)) as trainer:
        assert trainer.run().summary["generation"] > 5
        assert others_steps(trainer) == 0 and trainer.learner.teacher is None


def test_one_lucky_episode_teaches_the_learner_and_ordinary_luck_does_not():
    records = Records(margin=0.15)
    assert not records.is_beyond_learner(5)
    for episode_return in 0, 1, math.nan, 0:
        records.note_episode(episode_return)
    for mean in 0, 0.2:
        records.note_learner(mean, 100, is_noiseless=False)
    assert [records.is_beyond_learner(own) for own in (1, 1.02, 1.04, math.nan)] == [False, False, True, False]
    records.forget()
    assert not records.is_beyond_learner(5)


@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_a_stalled_learner_recovers_from_a_champion_that_is_far_ahead(engine):
    def learners_return(patience):
        settings = STUCK | {"evolution.patience": patience, "learner.engine": engine}
        returns = train(Match, steps=5000, set=settings).metrics["learner_return"]
        return np.mean(returns[~np.isnan(returns)][-10:])

    assert learners_return(patience=200) > -2 > -2.8 > learners_return(patience=0)  # doing nothing gets -3.3


@pytest.mark.parametrize("engine", ["numba", "torch"])
def test_a_teacher_with_huge_outputs_gives_its_actions_and_leaves_the_entropy_alone(engine):
    settings = {"engine": engine, "critic_hidden": (16,), "batch_size": 32}
    learner, rng = learner_of(blueprint_of(), method=SAC, **settings), np.random.default_rng(0)
    replay = Replay(learner.blueprint.spec, ReplayConfig())
    replay.add([random_episode(learner.blueprint.spec, 300, rng, False)], [True])
    experience = Experience(replay, learner.network, 0.99, 0)
    player = learner.network.player(0)
    learner.imitate([player._replace(genome=rng.normal(0, 3, player.genome.shape).astype(np.float32))], steps=0)
    states = experience.sample(100).states
    taught = TeamActors(learner.teacher.network)(states).detach()
    for _ in range(24):
        learner.update(experience, 50)
    learned = TeamActors(learner.network)(states).detach()
    assert taught.abs().median() > 10 and (learned.sign() == taught.sign()).float().mean() > 0.9
    assert learned.abs().median() < 5 and learner.measure(experience)["temperature"] < 0.1


def test_a_learner_that_still_sets_records_imitates_nobody():
    with erl.Trainer(**small(Match, steps=4000, set=STUCK | {"evolution.patience": 4000})) as trainer:
        trainer.run()
        assert others_steps(trainer) > 0 and trainer.learner.teacher is None


def test_a_run_that_is_stopped_while_its_learner_is_taught_equals_an_unbroken_one():
    train(Match, steps=5000, set=STUCK, out="whole")
    with erl.Trainer(**small(Match, steps=5000, set=STUCK, out="parts")) as trainer:
        while not (trainer.learner.teacher and others_steps(trainer)):
            trainer.round()
        trainer.run(stop_at(0))
    train(Match, steps=5000, set=STUCK, out="parts", resume=True)
    assert_same_run("whole", "parts")
