import os

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import erl
from tests.support import assert_same_run, small, stop_at, toy, train

MATCH = toy("simple.Match")
SHAPE = {"actor.hidden": [8], "actor.layer_norm": False, "actor.activation": "relu"}
SEEN = torch.rand(200, 2, generator=torch.Generator().manual_seed(0)) * 2 - 1


def mlp(*_):
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2), nn.Tanh())


class Chooser(nn.Module):
    """Balances CartPole by pushing the way that the pole is falling."""

    def forward(self, seen):
        return (seen[:, 2] + 0.5 * seen[:, 3] > 0).long()


def first_policy(env=MATCH, **options):
    with erl.Trainer(**small(env, **options)) as trainer:
        assert trainer.steps == 0 == len(trainer.replay)
        return trainer.policy


@pytest.mark.parametrize("form", ["module", "state_dict", "dict", "file"])
@pytest.mark.parametrize("actor", [SHAPE, {"actor.factory": mlp}], ids=["built-in", "factory"])
def test_weights_that_fit_are_copied(form, actor):
    module = mlp()
    save_file(module.state_dict(), "actor.safetensors")
    forms = {"module": module, "state_dict": module.state_dict(), "dict": dict(module.state_dict())}
    policy = first_policy(init_from=forms.get(form, "actor.safetensors"), set=actor)
    torch.testing.assert_close(policy.module(SEEN), module(SEEN), atol=1e-5, rtol=0)


def test_a_module_that_would_act_otherwise_in_the_actor_is_imitated_and_its_run_resumes(caplog):
    module = nn.Sequential(nn.Linear(2, 8), nn.Identity(), nn.Linear(8, 2))
    module.load_state_dict({name: 0.5 * tensor for name, tensor in mlp().state_dict().items()})
    caplog.set_level("INFO")
    train(MATCH, init_from=module, set=SHAPE, steps=700, out="straight")
    start = erl.load_policy("straight/checkpoint/start.safetensors")
    assert (start.module(SEEN) - module(SEEN)).abs().mean() < 0.1 * module(SEEN).std(dim=0).mean()
    assert "imitates" in caplog.text and module.training
    train(MATCH, init_from=module, set=SHAPE, steps=700, out="broken", callback=stop_at(400))
    erl.train(resume="broken", workers=0)
    assert_same_run("straight", "broken")


def test_a_rule_with_discrete_actions_is_imitated():
    assert np.mean(erl.evaluate(first_policy("CartPole-v1", init_from=Chooser()), episodes=3)) > 400


def test_a_policys_own_module_is_taken_whole():
    trained = train(MATCH, steps=600).policy
    torch.testing.assert_close(first_policy(init_from=trained.module).module(SEEN), trained.module(SEEN))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (mlp().state_dict(), r"shapes \[\[8, 2\], \[8\], \[2, 8\], \[2\]\], and this run's actor has \[\[16, 2\]"),
        (nn.Linear(5, 2), r"failed on observations of shape \[1, 2\]"),
        (nn.Linear(2, 3), r"has shape \[1, 3\]"),
        ("actor.pt", "safetensors.torch.save_file"),
        ({"state_dict": {}}, "should be a path, a torch module"),
    ],
)
def test_what_cannot_be_started_from_is_refused_before_anything_is_written(given, message):
    with pytest.raises(erl.ErlError, match=message):
        train(MATCH, init_from=given)
    assert not os.listdir()
