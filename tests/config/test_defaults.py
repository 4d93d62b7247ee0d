"""The learner is on auto, and no setting changes another."""

from pathlib import Path

import pytest

import erl
from erl.config.layers import build_config
from tests.support import ROOT


def test_the_default_is_a_chosen_learner_with_a_population():
    config = build_config("default")
    assert (config.learner.method, config.rollout.scales, config.evolution.pop_size) == ("auto", "running", 10)


@pytest.mark.parametrize("preset", ["ddpg", "td3", "erl", "pderl", "cem-rl", "erl/hopper", "td3-ssne"])
def test_a_preset_named_after_a_paper_keeps_its_learner(preset):
    assert build_config(preset).learner.method == "td3"


@pytest.mark.parametrize("text", ["format: 2\nlearner: {target_noise: 0.2}", "format: 1"])
def test_a_file_of_an_older_format_that_meant_td3_gets_td3_and_the_actor_that_went_with_it(text):
    Path("old.yaml").write_text(text)
    config, old = build_config("old.yaml"), build_config("td3-ssne")
    actor = old.actor.model_copy(update={"camera": "deep", "sequence_length": 16, "sees_action": False})
    rollout = old.rollout.model_copy(update={"normalise_observations": True})
    assert (config.learner.method, config.actor, config.rollout) == ("td3", actor, rollout)


@pytest.mark.parametrize(
    "change", [{"learner.method": "td3"}, {"learner.enabled": False}, {"learner.gradient_clip": 1}, {"per": True}]
)
def test_a_setting_changes_no_other_section(change):
    options = change if "per" in change else {"set": change}
    usual, changed = build_config().stored(), build_config(**options).stored()
    assert [name for name in usual if usual[name] != changed[name]] == ["replay" if "per" in change else "learner"]
    assert changed["learner"]["method"] == change.get("learner.method", "auto")


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        ("default", {"set": {"learner.target_noise": 0.1}}, "is a setting of td3, and learner.method is auto"),
        ("ppo", {"set": {"learner.critic_hidden": [8]}}, "is a setting of .*sac.*, and learner.method is ppo"),
        *((preset, {"per": True}, "replay.prioritized .* would do nothing") for preset in ("ppo", "impala", "es")),
        *((preset, {"her": True}, "replay.hindsight .* would do nothing") for preset in ("ppo", "impala", "ga")),
        ("sac", {"novelty": True}, "novelty.enabled .* would do nothing: this preset has no population"),
        ("cma", {"set": {"evolution.mutations": "gaussian"}}, "evolution.mutations .* would do nothing"),
    ],
)
def test_what_cannot_take_effect_is_refused_by_name(preset, options, message):
    with pytest.raises(erl.ErlError, match=message):
        build_config(preset, **options)


def test_an_old_runs_config_repeats_it_with_its_learner():
    assert build_config(ROOT / "tests/fixtures/format-1/config.yaml").learner.method == "td3"


def test_the_command_that_began_an_old_run_continues_it():
    erl.train("Pendulum-v1", config="td3-ssne", steps=400, out="run", workers=0)
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("format: 4", "format: 1").replace("  method: td3\n", ""))
    run = erl.train("Pendulum-v1", config="default", steps=600, out="run", resume=True, workers=0)
    assert (run.config.learner.method, run.summary["steps"]) == ("td3", 600)


def test_a_run_from_an_old_policy_takes_the_actor_that_it_has():
    old = ROOT / "tests/fixtures/format-1"
    new, stored = build_config(init_from=old).actor, build_config(old / "config.yaml").actor
    assert new.model_copy(update={"sees_action": False}) == stored  # which says nothing without a memory


@pytest.mark.parametrize("key", ["evolution.trial_share", "learner.precision"])
def test_an_auto_that_only_meant_the_default_is_read_in_a_stored_file_and_explained_in_a_new_one(key):
    assert build_config({"format": 3, key: "auto"}).stored() == build_config({"format": 3}).stored()
    with pytest.raises(erl.ErlError, match="Drop it: `auto` only ever meant the default"):
        build_config({key: "auto"})
