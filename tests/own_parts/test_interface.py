"""A user's learner and evolver get all that ours do."""

import runpy

import numpy as np
import pytest
import torch

import erl
from tests.support import ROOT, assert_same_run, small, stop_at, stored_rows, train
from tests.toys.parts import SavedClimber, SavedImitator
from tests.toys.simple import Delayed, Match

PPO = runpy.run_path(str(ROOT / "examples/own_ppo.py"))["PPO"]


def test_n_step_returns_stop_at_an_episodes_end():
    with erl.Trainer(**small(Delayed, set={"learner.gamma": 0.5, "rollout.normalise_observations": False})) as trainer:
        trainer.round()
        batch = trainer.replay.sample(50, n_step=2)
    found = set(zip(batch.states[:, 0].tolist(), batch.rewards.tolist(), batch.discounts.tolist(), strict=True))
    assert found == {(0, 0, 0.25), (1, 0.5, 0), (2, 1, 0)}
    assert torch.equal(batch.ends, batch.discounts == 0) and (batch.weights == 1).all()


def test_a_sample_has_its_masks_and_its_ids_outlast_the_memorys_wrapping():
    with erl.Trainer(**small("erl/Masked-v0", pop_size=0, set={"replay.capacity": 333})) as trainer:
        trainer.run()
        batch, rows, oldest = trainer.replay.sample(200), stored_rows(trainer), trainer._run.training.replay.oldest
    assert oldest > 333 and not batch.masks.all()
    np.testing.assert_equal(batch.masks.numpy(), rows["mask"][batch.ids - oldest])
    np.testing.assert_equal(batch.next_masks.numpy(), rows["mask"][batch.ids - oldest + 1])


class Prioritizing(SavedImitator):
    def update(self, replay, count):
        batch = replay.sample(256)
        replay.update_priorities(batch.ids, (batch.rewards < -1).float())
        return {"costly": (batch.rewards < -1).float().mean(), "least_weight": batch.weights.min()}


def test_a_learners_priorities_choose_its_samples():
    often, usual = (train(Match, pop_size=0, per=per, learner={"method": Prioritizing}) for per in (True, False))
    assert np.nanmean(often.metrics["costly"]) > 1.5 * np.nanmean(usual.metrics["costly"])
    assert np.nanmin(often.metrics["least_weight"]) < 0.5 and np.nanmin(usual.metrics["least_weight"]) == 1


@pytest.mark.parametrize(("method", "message"), [(SavedImitator, "never calls"), (PPO, "samples nothing")])
def test_priorities_that_would_do_nothing_are_refused(method, message):
    with pytest.raises(erl.ErlError, match=message):
        train(Match, per=True, learner={"method": method})


def test_an_on_policy_learner_gets_fresh_steps_that_were_drawn_as_it_said():
    noises = []

    class Watching(PPO):
        def sampling(self):
            return {"std": [0.01, 0.1]}

        def learn(self, rollout):
            noises.append((rollout.actions - self.nets.actor(rollout.states)).detach())

    train(Match, pop_size=0, learner={"method": Watching}, set={"rollout.scales": "warm-up"})
    assert list(map(len, noises)) == [512, 512]
    np.testing.assert_allclose(torch.cat(noises).std(dim=0), [0.01, 0.1], rtol=0.1)


def test_an_on_policy_learner_trains_the_encoder_and_resumes_exactly():
    options = {"learner": {"method": PPO}, "steps": 1800, "pop_size": 0}
    options["set"] = {"actor.memory": "gru", "actor.memory_size": 4, "actor.sequence_length": 2}
    with erl.Trainer(**small(Match, **options)) as trainer:
        before = trainer._run.training.network.encoding.clone()
        trainer.run()
    assert (trainer._run.training.network.encoding != before).float().mean() > 0.9
    for stop in 1000, 10**6:
        pieces = train(Match, out="pieces", resume=True, callback=stop_at(stop), **options)
    assert_same_run(trainer.path, pieces.path)


def test_a_wrong_sampling_is_named():
    wrong = type("Wrong", (PPO,), {"sampling": lambda _: {"sigma": 1}})
    with pytest.raises(erl.ErlError, match=r"Wrong\.sampling returned .* any of std, temperature and epsilon"):
        train(Match, learner={"method": wrong})


def test_an_evolver_sees_the_lengths_and_behaviours_that_it_names():
    seen = []

    class Curious(SavedClimber):
        def tell(self, fitness, lengths, behaviors):
            seen.append((fitness, lengths, behaviors))
            super().tell(fitness)

    train("CartPole-v1", config="ga", evolution={"method": Curious})
    assert seen and all(torch.equal(fitness, lengths) and states.shape == (4, 4) for fitness, lengths, states in seen)


def test_with_no_learner_the_recurrent_core_evolves_and_solves_a_task_that_needs_it():
    run = erl.train(
        "erl/Cue-v0", config="cma", target_return=0.99, workers=0, set={"actor.memory": "gru"}, steps="200k"
    )
    start = erl.load_policy(run.path / "checkpoint/start.safetensors")
    assert not torch.equal(start.network.encoding, run.policy.network.encoding)
    assert run.summary["test_return"] > 0.9


def test_an_elite_keeps_its_own_encoder():
    settings = {"learner.enabled": False, "actor.memory": "gru", "actor.memory_size": 2, "evolution.pop_size": 8}
    run = train(Match, config="map-elites", steps=1000, set=settings)
    first, second = (erl.load_policy(run.path, behavior=[corner] * 2).network.encoding for corner in (-1, 1))
    assert not torch.equal(first, second)
