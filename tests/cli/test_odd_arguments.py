import os
import shlex
from pathlib import Path

import pytest

import erl
from tests.cli.inline import command_status
from tests.support import ROOT, SMALL_FLAGS, small, toy, train

MATCH = toy("simple.Match")
STORED = ROOT / "tests/fixtures/format-1"
RUN = ["run", "--env", MATCH, "--steps", "100", "--workers", "0"]
ABLATE = ["ablate", "--env", MATCH, "--steps", "100", "--num-seeds", "1"]
TAKE_A_PATH = [
    *([*RUN, f"{flag}={{}}"] for flag in ("--out", "--config", "--resume", "--init-from")),
    *([*RUN, f"--set={setting}"] for setting in ("demos=['{}']", "actor.factory={}.py:f")),
    *(["run", f"--env={env}"] for env in ("{}", "{}.py:f", "{}:f", "unity:{}", "pettingzoo:{}")),
    ["check", "--env={}.py:f"],
    ["check", "--env", MATCH, "--config={}"],
    ["play", "{}"],
    ["play", STORED, "--video={}"],
    ["play", STORED, "--env={}.py:f"],
    ["export", "{}"],
    ["export", STORED, "--out={}"],
    ["report", "{}"],
    ["report", STORED, "--out={}"],
    [*ABLATE, "--out={}"],
    [*ABLATE, "--out=study", "--config={}"],
    ["ablate", "{}", "--out=study"],
]


def assert_refused(words, capsys):
    assert command_status(*words) == 2, words
    message = capsys.readouterr().err
    assert message.startswith("error: ") and message.count("\n") == 1, words
    return message


@pytest.mark.parametrize("path", ["", "~nobody-at-all/x", "x" * 300, "new/" + "x" * 300, "a\0b", "file/x", "loop"])
def test_a_path_that_cannot_be_used_gets_one_line_from_every_command(path, capsys):
    Path("file").touch()
    Path("loop").symlink_to("loop")
    for words in TAKE_A_PATH:
        assert_refused([str(word).replace("{}", path) for word in words], capsys)
        assert sorted(os.listdir()) == ["file", "loop"], words


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        *((f"steps=!!{tag}", "--set steps=") for tag in ("timestamp x", "bool x", "float ''", "int []", "binary é")),
        ("=1", "is not a setting"),
        ("evolution.mutations=[{name: gaussian, sigma: big}]", "option sigma of the mutation gaussian is 'big'"),
        ("evolution.mutations=[{name: ssne, fraction: 2}]", "less than or equal to 1"),
        ("evolution.mutations=[{name: action, num_states: 0}]", "num_states"),
        ("evolution.mutations=[{name: critic_guided, candidates: 1.5}]", "candidates"),
        ("evolution.crossovers=[{name: distillation, lr: [1]}]", "option lr"),
        ("evolution.mutations=[{name: 'own.py:typed', rate: fast}]", "option rate"),
        ("evolution.mutations=[{name: 'own.py:untyped', rate: fast}]", "option rate"),
        ("actor.hidden=[200000,200000]", "for actor.hidden"),
        ("actor.history=1e9", "for actor.history"),
        ("learner.critics=1e9", "for learner.critics"),
    ],
)
def test_a_bad_value_is_named_before_any_training(setting, message, capsys):
    Path("own.py").write_text("def typed(parents, *, rate: float): ...\ndef untyped(parents, rate=0.1): ...\n")
    assert message in assert_refused([*RUN, "--set", setting], capsys)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, 5) for name in ("out", "resume", "config", "set", "ray", "device", "env", "init_from", "env_kwargs")),
        *((name, "x") for name in ("minutes", "checkpoint_seconds", "workers", "overwrite", "tensorboard")),
        ("minutes", float("nan")),
        ("workers", 1.5),
        ("demos", [object()]),
    ],
)
def test_a_wrong_type_for_a_run_is_named(name, value):
    with pytest.raises(erl.ErlError, match=name):
        erl.Trainer(**small(MATCH) | {name: value})
    assert not os.listdir()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, 5) for name in ("out", "study", "shard", "ray", "device", "callback", "set", "vary", "arms")),
        *((name, "x") for name in ("jobs", "checkpoint_seconds", "seeds", "steps", "tensorboard")),
        ("jobs", -1),
        ("vary", {"learner.gamma": []}),
    ],
)
def test_a_wrong_type_for_a_study_is_named(name, value):
    with pytest.raises(erl.ErlError, match=name):
        erl.ablate(MATCH, **{"out": "study", name: value})
    assert not os.listdir()


def test_a_wrong_type_for_a_report_is_named():
    with pytest.raises(erl.ErlError, match="should be a path"):
        erl.report([STORED])
    with pytest.raises(erl.ErlError, match="--out is 5"):
        erl.report(STORED, out=5)


def test_the_printed_commands_work_for_a_folder_that_looks_like_a_flag(capsys):
    assert command_status(*RUN, *SMALL_FLAGS, "--out=-odd one", "--minutes", 0) == 0
    assert command_status("run", "--resume=-odd one") == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if " -m erl " in line]
    assert [command_status(*shlex.split(line.partition(" -m erl ")[2])) for line in lines] == [0, 0]


def test_play_keeps_the_arguments_of_an_env_that_is_named_again(capsys):
    run = train(MATCH, steps=100, env_kwargs={"length": 7})
    assert command_status("play", run.path, "--env", os.path.relpath(MATCH)) == 0
    assert "in 7 steps" in capsys.readouterr().out
