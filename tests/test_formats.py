"""What a release stored opens in every later one. A fixture is never made again: a new format adds its own."""

import json
import shutil

import numpy as np
import pytest

import erl
from erl.runs.closing import Choice
from erl.runs.records import champion_policy
from erl.training.duel import Contender
from tests.support import ROOT, stored_rows, table

FIXTURES = sorted((ROOT / "tests/fixtures").glob("format-*"))


def acts_as_expected(policy, fixture):
    """A team's observations and actions are dicts."""
    expected = json.loads((fixture / "expected.json").read_text())
    seen, wanted = expected["observations"], expected["actions"]
    if not isinstance(seen, dict):
        return np.allclose(policy.predict(np.array(seen))[0], wanted, atol=1e-5)
    actions = policy.predict({agent: np.array(own) for agent, own in seen.items()})[0]
    return all(np.allclose(actions[agent], wanted[agent], atol=1e-5) for agent in wanted)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_stored_policy_acts_as_it_did(fixture):
    assert acts_as_expected(erl.load_policy(fixture), fixture)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_stored_run_resumes_where_it_stopped(fixture, caplog):
    before = json.loads((fixture / "summary.json").read_text())
    with erl.Trainer(resume=shutil.copytree(fixture, "run"), workers=0, trust=True) as trainer:
        assert (trainer.steps, trainer._run.training.progress()["updates"]) == (before["steps"], before["updates"])
        assert trainer.run().summary["status"] == "finished"
    assert all(old.items() <= new.items() for old, new in zip(table(fixture)[:3], table("run"), strict=False))
    assert all("no generation finished" in message for message in caplog.messages)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_resumed_run_has_its_saved_policy_among_its_contenders_and_its_replay(fixture):
    stored = max(int(path.stem.rpartition("-")[2]) for path in fixture.glob("checkpoint/replay-*"))
    with erl.Trainer(resume=shutil.copytree(fixture, "run"), workers=0, trust=True) as trainer:
        loop, champion = trainer._run.training, trainer._run.training.sides[0].champion
        last_weights = Contender(loop.network.player(0), "learner", [])
        contenders = filter(
            None,
            [
                champion.start,
                champion.latest(),
                champion.incumbent,
                champion.learner,
                champion.challenger,
                last_weights,
            ],
        )
        policies = [champion_policy(loop, Choice([own])) for own in contenders]
        assert len(stored_rows(trainer)["reward"]) == stored > 0
    assert any(acts_as_expected(policy, fixture) for policy in policies)


def test_a_stored_archive_gives_the_elite_that_it_did():
    fixture = ROOT / "tests/fixtures/archive-format-1"
    expected = json.loads((fixture / "expected.json").read_text())
    policy = erl.load_policy(fixture, behavior=expected["behavior"])
    np.testing.assert_allclose(policy.predict(np.array(expected["observations"]))[0], expected["actions"], atol=1e-5)


@pytest.mark.parametrize("name", ["format-2-default", "format-3", "format-3-camera-gru", "format-3-midway"])
def test_an_old_run_continues_with_the_sac_that_it_had(name):
    with erl.Trainer(resume=shutil.copytree(ROOT / "tests/fixtures" / name, "run"), steps=10**4, workers=0) as trainer:
        learner, config = trainer.learner, trainer.config.learner
        assert (config.shards, config.recent_steps, config.rate_gain, config.long_gamma) == (1, 0, 0, 0)
        assert (config.pessimism, config.actor_pessimism, config.entropy.after) == (1, 0, 300_000)
        assert learner.gamma == config.gamma and not config.horizon_steps
        assert learner.explorers()[0].deviations is None and not learner.nets.soap.squares.numel()
        trainer.close()


def test_the_command_that_began_a_run_of_format_3_continues_it():
    folder = shutil.copytree(ROOT / "tests/fixtures/format-3", "run")
    tiny = {
        "actor.hidden": [4],
        "learner.critic_hidden": [4],
        "learner.deviation_hidden": [4],
        "learner.atoms": 8,
        "learner.batch_size": 8,
        "exploration.warmup_steps": 100,
        "evolution.pop_size": 4,
        "test.episodes": 1,
        "rollout.round_steps": 20,
        "rollout.max_episode_steps": 20,
        "evolution.turn_steps": 40,
        "evaluation.episodes": 2,
        "evaluation.steps": 40,
        "evaluation.brief_steps": 20,
    }
    run = erl.train("Pendulum-v1", config="default", set=tiny, steps=1600, out=folder, resume=True, workers=0)
    assert (run.summary["steps"], run.config.learner.explore, run.config.learner.pessimism) == (1600, "noise", 1)
