"""`evolution.method` and `learner.method` with a user's classes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import erl
from erl import plugins
from erl.config.layers import build_config
from erl.runs.opening.parts import code_files
from erl.runs.records import _COLUMNS
from tests.cli.inline import inline
from tests.support import ROOT, SMALL, STORE_ALL, assert_same_run, stop_at, table, toy, train
from tests.toys.parts import Climber, Imitator, SavedClimber, SavedImitator
from tests.toys.simple import Match
from tests.toys.teams import Lists, Shifts

SHARED = {key: value for key, value in SMALL.items() if not key.startswith("learner.")} | {"evolution.step_share": 0.5}
OWN = {"evolution.method": SavedClimber, "learner.method": SavedImitator}
IN_A_FILE = {
    "evolution.method": "parts.py:SavedClimber",
    "evolution.options": {"sigma": 0.2},
    "learner.method": "parts.py:SavedImitator",
    "learner.options": {"lr": 0.02},
}


def own_run(settings, env=Match, **options):
    return erl.train(env, **{"steps": 1000, "workers": 0, "set": SHARED | settings} | options)


def project(name):
    home = Path(name).absolute()
    home.mkdir()
    for file in "parts.py", "simple.py":
        shutil.copy(ROOT / "tests/toys" / file, home)
    return home


def from_a_notebook(source):
    cell = {"__name__": "__main__"}
    exec(source, cell)
    return cell


@pytest.mark.parametrize("env", [Match, "erl/Masked-v0", Shifts], ids=["continuous", "masked", "team"])
def test_own_parts_resume_exactly_from_any_round(env):
    whole = own_run(OWN, env)
    for stop in 50, 450, 650, 850, 10**6:
        pieces = own_run(OWN, env, out="pieces", resume=True, callback=stop_at(stop))
    assert_same_run(whole.path, pieces.path)
    assert any(row["injected"] for row in table(whole.path, "generations"))


def test_a_project_runs_from_the_command_line_and_resumes_with_a_worker_after_a_move(monkeypatch):
    monkeypatch.chdir(home := project("p"))
    flags = [word for key, value in (SHARED | IN_A_FILE).items() for word in ("--set", f"{key}={value}")]
    result = inline("run", "--env", "simple.py:Match", "--steps", 900, "--workers", 0, "--out", "run", *flags)
    assert (result.returncode, result.stderr) == (0, "On auto: learner.updates_per_step is 0.5.\n")
    monkeypatch.chdir(home.rename(home.with_name("q")))
    with erl.Trainer(resume="run", steps=1000, workers=1) as trainer:
        assert trainer.learner.adam.param_groups[0]["lr"] == 0.02
        trainer.run()
    assert_same_run("run", own_run(IN_A_FILE).path)
    assert_same_run("run", erl.train(config="run/config.yaml", workers=0).path)
    assert inline("play", "run").returncode == 0


def test_classes_from_a_notebook_are_asked_for_again_and_reach_a_studys_workers():
    cell = from_a_notebook((ROOT / "tests/toys/parts.py").read_text())
    own = {"evolution.method": cell["SavedClimber"], "learner.method": cell["SavedImitator"], "test.every": 100}
    own_run(own, toy("simple.Match"), steps=600, out="run")
    with pytest.raises(erl.ErlError, match=r"SavedImitator was an object .* Pass it again"):
        erl.train(resume="run", steps=1000, workers=0)
    erl.train(resume="run", steps=1000, workers=0, set=own)
    report = erl.ablate(toy("simple.Match"), set=SHARED | own, steps=1000, num_seeds=1, jobs=1, out="study")
    assert_same_run("run", report.path / report.rows[0]["folder"])


def test_a_study_compares_own_methods_with_built_in_ones_and_goes_on_after_a_move(monkeypatch, inline_studies):
    def study(steps):
        vary = {"evolution.method": ["cem", "parts.py:SavedClimber"], "learner.method": ["td3", SavedImitator]}
        return erl.ablate("simple.py:Match", vary=vary, set=SMALL, steps=steps, num_seeds=1, out="study").rows

    monkeypatch.chdir(home := project("p"))
    before = study(500)
    monkeypatch.chdir(home.rename(home.with_name("q")))
    after = study(700)
    assert [row["folder"] for row in after] == [row["folder"] for row in before]
    assert [(row["status"], row["steps"]) for row in after] == [("finished", 700)] * 4
    assert len({row["arm"] for row in after}) == 4 and "SavedClimber" in Path("study/report.md").read_text()


@pytest.mark.figures
def test_a_report_shows_a_run_of_own_parts():
    run = own_run(OWN)
    assert erl.report(run.path).rows[0]["test_return"] == run.summary["test_return"]
    assert (run.path / "figures/run.png").stat().st_size and (run.path / "curve.png").exists()


def test_another_machine_is_sent_the_methods_files(monkeypatch):
    monkeypatch.setattr(plugins, "_COPIES", {})
    home = project("p")
    (home / "mine.py").write_text("from parts import SavedImitator as Mine")
    settings = {"evolution.method": f"{home}/parts.py:SavedClimber", "learner.method": f"{home}/mine.py:Mine"}
    config = build_config(set=SHARED | settings, env=toy("simple.Match"), steps=1000)
    files = code_files(config)
    assert {"mine.py", "parts.py"} <= {Path(name).name for name in files}
    shutil.rmtree(home)
    plugins.receive_files(files)
    assert erl.train(config=config, workers=0).summary["updates"] > 0


def test_without_a_state_a_run_says_so_once_and_a_resume_keeps_the_actor(caplog):
    forgetful = {"evolution.method": Climber, "learner.method": Imitator}
    with erl.Trainer(Match, steps=1500, workers=0, out="run", set=SHARED | forgetful) as trainer:
        while trainer.steps < 700:
            trainer.round()
        actor = nn.utils.parameters_to_vector(trainer.learner.actor.parameters()).clone()
    assert caplog.messages == [
        "Climber has no state_dict, so a resume will restart the evolver.",
        "Imitator has no state_dict, so a resume will restart the learner.",
    ]
    with erl.Trainer(resume="run", workers=0, env=Match) as trainer:
        assert torch.equal(nn.utils.parameters_to_vector(trainer.learner.actor.parameters()), actor)
        assert not trainer.learner.adam.state and trainer.run().summary["status"] == "finished"


def test_a_constructor_that_draws_new_weights_spoils_neither_a_resume_nor_an_initial_policy():
    class Orthogonal(SavedImitator):
        def __init__(self, actor, seed):
            nn.init.orthogonal_(next(actor.parameters()))
            super().__init__(actor, seed)

    own = {"learner.method": Orthogonal}
    own_run(own, steps=700, out="pieces")
    run = own_run(own, out="pieces", resume=True)
    assert_same_run(run.path, own_run(own).path)
    with erl.Trainer(Match, workers=0, init_from=run.path, set=SHARED | own) as trainer:
        while trainer.steps < SHARED["exploration.warmup_steps"]:
            trainer.round()
        seen, (shift, scale) = torch.rand(5, 2), torch.tensor(np.array(trainer._run.training.network.normaliser))
        torch.testing.assert_close(trainer.learner.actor((seen - shift) * scale), run.policy.module(seen))


def test_a_learners_figures_reach_the_metrics_and_replace_none_of_the_runs():
    columns = [name for name in _COLUMNS["metrics"].split() if name != "critic_loss"]

    class Talkative(SavedImitator):
        def update(self, replay, count):
            return dict.fromkeys([*columns, "critic_loss"], -7) | {"mine": torch.tensor(2.5)}

    row = table(own_run({"learner.method": Talkative}).path)[-1]
    assert (row["mine"], row["critic_loss"]) == ("2.5", "-7.0")
    assert all(row[f"learner/{name}"] == "-7.0" != row[name] for name in columns)


def test_an_evolver_gets_the_learners_states_and_critic():
    seen = []

    class Valuing(SavedImitator):
        def critic(self, states, actions):
            return states[:, :1] + actions[:, :1]

    class Curious(SavedClimber):
        def __init__(self, actor, pop_size, seed):
            super().__init__(actor, pop_size, seed)
            self.actor = actor

        def ask(self, context):
            actions = self.actor(context.states)
            assert (context.states.shape[1], actions.shape[1]) == (self.actor.in_features, self.actor.out_features)
            if context.critic is not None:
                gain = context.critic(context.states, actions) - context.critic(context.states, 0 * actions)
                seen.append(torch.allclose(gain, actions[:, 0], atol=1e-5))
            return super().ask(context)

    own_run({"evolution.method": Curious, "learner.method": Valuing})
    assert seen and all(seen)


def test_what_an_own_learner_goes_without_is_said(caplog):
    class Joined(SavedImitator):
        critic = nn.Linear(4, 1)

    assert own_run({"learner.method": Joined, "actor.memory": "gru"}, steps=600).summary["generation"] > 0
    assert "Joined.critic doesn't take (states, actions)" in caplog.text and "takes no `encoder`" in caplog.text


@pytest.mark.parametrize(
    "parameters", ["net, size, key", "actor, seed, pop_size", "actor, *, seed, pop_size", "actor, **rest"]
)
def test_the_arguments_reach_a_constructor_under_any_names_or_in_any_order(parameters):
    cell = from_a_notebook(
        f"class Mine:\n  ask = tell = print\n  def __init__(self, {parameters}): raise LookupError(locals())"
    )
    with pytest.raises(LookupError) as raised:
        own_run({"evolution.method": cell["Mine"]})
    given = raised.value.args[0].get("rest", raised.value.args[0])
    assert given.get("pop_size", given.get("size")) == 4 and 4 < given.get("seed", given.get("key")) < 2**32


MISTAKES = """
class Lazy:
    def ask(self, context): ...
class Seedless(Climber):
    def __init__(self, actor, pop_size, sigma=0.1): ...
class HalfSaved(Climber):
    def state_dict(self): ...
class Pickled(SavedImitator):
    def state_dict(self): return {"adam": self.adam}
class Short(Climber):
    def ask(self, context): return super().ask(context)[1:]
class Silent(Climber):
    def ask(self, context): ...
class Infinite(Climber):
    def ask(self, context): return super().ask(context) / 0
class Bare(Imitator):
    def update(self, replay, count): return torch.zeros(3, 3)
class Twins(Imitator):
    def critic(self, states, actions): return torch.zeros(len(states), 2)
"""


def refusal(*settings):
    Path("my.py").write_text((ROOT / "tests/toys/parts.py").read_text() + MISTAKES)
    flags = [f"--set={setting}" for setting in [*(f"{key}={value}" for key, value in SHARED.items()), *settings]]
    result = inline("run", "--env", toy("simple.Match"), "--steps", 2000, "--workers", 0, *flags)
    errors = [line for line in result.stderr.splitlines() if not line.startswith(("warning: ", "Compiling", "On auto"))]
    assert result.returncode == 2 and len(errors) == 1
    return errors[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("evolution.method=sne", "Did you mean ssne?"),
        ("learner.method=tdd3", "Did you mean td3?"),
        ("learner.method=3", "learner.method is 3"),
        ("evolution.method=mine.py:Climber", "Did you mean my.py?"),
        ("evolution.method=my.py:Climer", "Did you mean Climber?"),
        ("evolution.method=my.py:Lazy", "Lazy has no method tell"),
        ("learner.method=my.py:Climber", "Climber has no method update"),
        ("evolution.method=my.py:Seedless", "Seedless can't be called with (actor, pop_size, seed)"),
        ("evolution.method=my.py:Climber evolution.options.sgima=1", "Did you mean sigma?"),
        ("evolution.method=my.py:Climber evolution.options.seed=1", "evolution.options holds seed"),
        ("learner.method=my.py:Imitator learner.options.lr=fast", "learner.options.lr is 'fast'"),
        ("learner.method=my.py:Imitator learner.rate=0.1", "learner.options.rate"),
        ("learner.method=my.py:Imitator learner.options=5", "learner.options is 5"),
        ("evolution.method=cem evolution.options.variance=big", "evolution.options.variance is 'big'"),
        ("evolution.method=my.py:HalfSaved", "only one of state_dict and load_state_dict"),
        ("learner.method=my.py:Pickled", "Pickled.state_dict() holds an object (Adam)"),
    ],
)
def test_a_wrong_class_or_option_is_named_before_any_training(settings, message):
    assert message in refusal(*settings.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("evolution.method=my.py:Short", "Short.ask returned [3, 422]. It should return a tensor [4, 422]"),
        ("evolution.method=my.py:Silent", "Silent.ask returned a NoneType"),
        ("evolution.method=my.py:Infinite", "NaN or infinity"),
        ("learner.method=my.py:Bare", "It should return a dict of numbers"),
        ("learner.method=my.py:Twins", "Return one value for each"),
    ],
)
def test_a_wrong_return_value_is_named(setting, message):
    assert message in refusal(setting)


def test_an_own_learner_is_refused_opposing_sides():
    with pytest.raises(erl.ErlError, match="trains one side"):
        own_run(OWN, Lists, sides=["agent_0", "agent_1"])


def test_a_callback_sees_the_runs_parts_and_changes_nothing_by_looking():
    seen = {}

    def look(trainer):
        batch = trainer.replay.sample(500)
        seen.update(batch=batch, stored=len(trainer.replay), steps=trainer.steps, learner=trainer.learner)
        seen.update(values=trainer.critic(batch.states, batch.actions), genomes=trainer.genomes.clone())
        trainer.genomes.zero_()

    options = {"steps": 1500, "set": STORE_ALL | {"learner.gamma": 0, "evolution.step_share": 0.5}}
    assert_same_run(train(Match, callback=look, **options).path, train(Match, **options).path)
    assert seen["stored"] == seen["steps"] == 1500 and seen["genomes"].shape == (4, 422)
    assert isinstance(seen["learner"], erl.learners.SAC)
    errors = seen["values"] - seen["batch"].rewards  # with no discount, a value is a reward in the env's units
    assert errors.std() < 0.5 * seen["batch"].rewards.std()


def test_parts_that_a_run_lacks_are_none_or_empty():
    with erl.Trainer(Match, config="ga", workers=0) as trainer:
        assert trainer.learner is None and trainer.critic is None
    with erl.Trainer(Match, pop_size=0, workers=0, set=SHARED | OWN) as trainer:
        trainer.round()
        assert isinstance(trainer.learner, SavedImitator) and trainer.critic is None and len(trainer.genomes) == 0
        assert set(np.unique(trainer.replay.sample(200).discounts)) == {0, np.float32(0.99)}


def test_a_class_that_no_longer_fits_its_checkpoint_is_named(monkeypatch):
    train(Match, steps=500, evolution={"method": SavedClimber}, out="run")
    monkeypatch.setattr(SavedClimber, "load_state_dict", lambda _, state: state["renamed"])
    with pytest.raises(erl.ErlError, match=r"SavedClimber no longer fits the state that it saved \(KeyError"):
        erl.train(resume="run", steps=700, workers=0)
