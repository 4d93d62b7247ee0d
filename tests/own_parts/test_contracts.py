import dataclasses
import os
import runpy
import types

import pytest
import torch

import erl
from erl.evolution import methods as evolvers
from erl.learners import methods as learners
from erl.testing import check_evolver, check_learner
from tests.support import ROOT
from tests.toys.parts import Climber, Imitator, SavedClimber, SavedImitator


@pytest.mark.parametrize("method", [*evolvers.METHODS.values(), Climber, SavedClimber])
def test_a_sound_evolver_passes(method):
    check_evolver(method)


@pytest.mark.parametrize("method", learners.METHODS.values())
def test_a_sound_learner_passes_and_leaves_no_file(method):
    check_learner(method, discrete=learners.built_in_name(method) in ("dqn", "klent"))
    assert not os.listdir()


DDPG, PPO = (
    runpy.run_path(str(ROOT / f"examples/own_{file}.py"))[name] for file, name in (("learner", "DDPG"), ("ppo", "PPO"))
)


def test_a_learner_is_checked_with_discrete_actions_and_its_options():
    check_learner(PPO, discrete=True)
    with pytest.raises(erl.ErlError, match="doesn't learn"):
        check_learner(PPO, discrete=True, steps=2000, lr=0)


@pytest.mark.parametrize(("discount", "message"), [(0, "doesn't bootstrap"), (0.9, "bootstraps through a termination")])
def test_a_learner_that_ignores_the_discounts_fails(discount, message):
    class Careless(DDPG):
        def update(self, replay, count):
            def sample(size):
                return dataclasses.replace(replay.sample(size), discounts=discount)

            return super().update(types.SimpleNamespace(sample=sample), count // 2 + 1)

    with pytest.raises(erl.ErlError, match=message):
        check_learner(Careless, steps=3000)


def unseeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(int.from_bytes(os.urandom(4))))


class Minimises(Climber):
    def tell(self, fitness):
        super().tell(-fitness)


class Deaf(Climber):
    def tell(self, fitness):
        pass


class Unseeded(Climber):
    def ask(self, context):
        return super().ask(context) + unseeded(1)


class Standardises(Climber):
    def tell(self, fitness):
        self.best = (fitness / fitness.std()).softmax(dim=0) @ self.genomes


class Inhospitable(Climber):
    def inject(self, genome):
        pass


class Forgets(SavedClimber):
    def tell(self, fitness):
        super().tell(fitness)
        self.sigma *= 0.99


class ForgetsTheLearnersHelp(SavedClimber):
    def ask(self, context):
        self.genomes = (context.improve or torch.clone)(super().ask(context))
        return self.genomes


class Flat(Climber):
    def ask(self, context):
        return super().ask(context).flatten()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Minimises, "Minimises doesn't climb"),
        (Deaf, "doesn't climb"),
        (Unseeded, "same seed"),
        (Standardises, "equally fit"),
        (Inhospitable, "injected"),
        (Forgets, "goes on differently"),
        (ForgetsTheLearnersHelp, "between ask and tell"),
        (Flat, "a genome to a row"),
        (Imitator, "has no method ask"),
    ],
)
def test_a_broken_evolver_is_told_what_is_wrong(method, message):
    with pytest.raises(erl.ErlError, match=message):
        check_evolver(method)


class TrainsACopy(Imitator):
    def __init__(self, actor, seed):
        super().__init__(torch.nn.Linear(actor.in_features, actor.out_features), seed)


class Jitters(Imitator):
    def update(self, replay, count):
        next(self.actor.parameters()).data.add_(1e-3 * unseeded(1))
        return super().update(replay, count)


class ForgetsItsOptimiser(SavedImitator):
    def load_state_dict(self, state):
        pass


class NoJudge(Imitator):
    def critic(self, states, actions):
        return states[:, 0] * torch.nan


class ReturnsALoss(Imitator):
    def update(self, replay, count):
        return 0.0


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (TrainsACopy, "TrainsACopy doesn't learn"),
        (Jitters, "same seed"),
        (ForgetsItsOptimiser, "after a resume"),
        (NoJudge, "critic that gives NaN"),
        (ReturnsALoss, "dict of numbers"),
        (Climber, "has no method update"),
    ],
)
def test_a_broken_learner_is_told_what_is_wrong(method, message):
    with pytest.raises(erl.ErlError, match=message):
        check_learner(method, steps=2000)
