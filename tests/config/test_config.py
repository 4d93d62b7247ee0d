import json
import runpy
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from erl.config import yaml_text, yaml_types
from erl.config.layers import build_config, presets
from erl.errors import ErlError
from tests.support import ROOT

CLEAN = "env: Hopper-v5\nsteps: 1000000\nlearner:\n  actor_lr: 0.0003\n"
AS_JSON = json.dumps({"env": "Hopper-v5", "steps": 1e6, "learner": {"actor_lr": 3e-4}}, indent="\t")


def load(content, name="mes réglages.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return build_config(name)


@pytest.mark.parametrize(
    "content",
    [
        *(
            CLEAN.replace("1000000", steps)
            for steps in ("1e6", "1_000_000", "1M", "'1000000'", '"1e6"', "1000k", "1.0E+6", "01000000")
        ),
        *(CLEAN.replace("0.0003", rate) for rate in ("3e-4", "'3e-4'", ".0003")),
        *(text.encode(encoding) for encoding in ("utf-8-sig", "utf-16") for text in (CLEAN, AS_JSON)),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("learner:\n  ", "learner."),
        CLEAN + "replay:\nenv_kwargs:\n",
        AS_JSON,
        CLEAN.replace(": ", ":\t").replace("\n", "\t# note\n\t\n"),
        CLEAN.replace("\n", "\t\r\n\t# it's a note\r\n"),
        "\t" + AS_JSON,
        "%YAML 1.1\n---\n" + CLEAN + "...\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(content):
    config = load(content)
    assert config == load(CLEAN) and (config.steps, config.learner.actor_lr.at(0)) == (10**6, 3e-4)


@pytest.mark.parametrize("content", ["", "# nothing\n", "---\n", "{}"])
def test_an_empty_file_is_the_default(content):
    assert load(content) == build_config()


def test_json_is_read_as_the_json_module_reads_it():
    kwargs = {"label": "\U0001f600", "\U0001f600": "a\tb/", "limit": float("inf")}
    assert load(json.dumps({"env_kwargs": kwargs}), "c.json").env_kwargs == kwargs


def test_unquoted_words_have_their_usual_types():
    words = "[yes, Off, y, 010, -.5e1, 1:30, 2020-01-01, 0x10, ~, 'a\tb',\n\t\"\\uDCE9\"]"
    expected = [True, False, "y", 10, -5.0, "1:30", "2020-01-01", "0x10", None, "a\tb", "\udce9"]
    assert yaml_text.parse(f"-\t{words}", "text")[0] == [expected]


def test_the_deepest_config_that_is_accepted_reads_back():
    config = load("env_kwargs." + "a." * 30 + "b: 1")
    assert load(yaml_types.dump(config.stored())) == config
    assert config.stored()["env_kwargs"] == config.env_kwargs


BOMB = "env_kwargs:\n  a0: &a0 [x, x]\n" + "".join(
    f"  a{k + 1}: &a{k + 1} [*a{k}, *a{k}, *a{k}, *a{k}]\n" for k in range(25)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "seed: 1\nlearner:\n  gama: 0.9\n",
            "learner.gama is not a setting (c.yaml, line 3). Did you mean learner.gamma?",
        ),
        ("lerner:\n  tau: 0.9\n", "(c.yaml, line 1). Did you mean learner.tau?"),
        ("gamma: 0.9\n", "Did you mean learner.gamma?"),
        ("seed: 1\nsteps: 5\nseed: 2\n", "seed is repeated (c.yaml, lines 1 and 3)"),
        ("learner: {tau: 1}\nlearner.tau: 0.5\n", "learner.tau is repeated"),
        ("actor:\n  activation: rellu\n", "(c.yaml, line 2). It should be 'relu', 'tanh' or 'elu'. Did you mean relu?"),
        ("learner:\n  gamma: 1.5\n", "learner.gamma is 1.5 (c.yaml, line 2). It should be less than or equal to 1."),
        ("learner:\n  actor_lr: fast\n", "learner.actor_lr is 'fast' (c.yaml, line 2). It should be a valid number"),
        ("evolution:\n  step_share: atuo\n", "Did you mean auto?"),
        ("evolution:\n  mutations: [proximl]\n", "(c.yaml, line 2): proximl is not a mutation. Did you mean proximal?"),
        ("steps: 1.5\n", "steps is 1.5 (c.yaml, line 1)"),
        ("steps: yes\n", "should be a number"),
        ("learner: {tau: .nan}\n", "learner.tau is nan"),
        ("learner: 3\n", "a section of settings"),
        ("actor:\n\thidden: 3\n", "line 2: it is indented with a tab"),
        ("- 1\n", "expected `key: value`"),
        ("extends: tdd3\n", "c.yaml, line 1: tdd3 is neither a preset nor a file. Did you mean td3?"),
        ("extends: c.yaml\n", "extends itself"),
        ("format: 5\n", "newer erl"),
        ("env: !!python/object/apply:os.getcwd []\n", "line 1"),
        (b"env: caf\xe9\n", "Save it as UTF-8"),
        pytest.param("#" * 1_000_001, "over 1 MB", id="large"),
        pytest.param("a: " + "[" * 5000, "over 32 deep", id="deep"),
        ("env_kwargs: &a {b: *a}\n", "over 32 deep"),
        pytest.param("env_kwargs." + "a." * 40 + "b: 1", "over 32 deep", id="dotted"),
        pytest.param("env_kwargs." + "a." * 400 + "b: 1", "over 32 deep", id="very dotted"),
        pytest.param("env_kwargs." + "a." * 20 + "b: " + "[" * 20 + "]" * 20, "over 32 deep", id="dotted and deep"),
        ("learner:\n  gamma:\u00a00.9\n  tau: 0.1\n", "line 2: it has a no-break space (U+00A0)"),
        ("env_kwargs:\n\u00a0\u00a0size: 3\n", "line 2: it has a no-break space"),
        ("env_kwargs:\n  size: 3\u00a0\n", "line 2: it has a no-break space"),
        ('{"seed": 1,\n\t"seed": 2}', "seed is repeated (c.yaml, lines 1 and 2)"),
        pytest.param(BOMB, "aliases", id="aliases"),
    ],
)
def test_a_mistake_is_named_with_its_place(content, message):
    with pytest.raises(ErlError) as raised:
        load(content, "c.yaml")
    assert message in str(raised.value) and "\n" not in str(raised.value)


def test_later_layers_win_and_paths_follow_their_file():
    Path("sub").mkdir()
    Path("sub/env.py").touch()
    Path("sub/base.yaml").write_text(
        "extends: td3\nenv: env.py:make\nseed: 1\nsteps: 5\nenv_kwargs: {a: 1e-3, b.c: '1e3'}\n"
    )
    Path("top.yaml").write_text("extends: sub/base.yaml\nseed: 2\n")
    config = build_config("top.yaml", set=["steps=7", "seed=3", "replay.beta.end=0.9", "actor.hidden=8,8"], seed="4")
    assert (config.steps, config.seed, config.replay.beta.end, config.actor.hidden) == (7, 4, 0.9, (8, 8))
    assert config.env == f"{Path('sub/env.py').resolve()}:make" and config.evolution.pop_size == 0
    assert config.env_kwargs == {"a": 0.001, "b.c": "1e3"}


@pytest.mark.parametrize("name", presets())
def test_a_stored_config_reads_back_the_same(name):
    assert load(yaml_types.dump(build_config(name).stored())) == build_config(name)


@given(
    st.dictionaries(
        st.text(),
        st.text() | st.integers() | st.floats(allow_nan=False) | st.sampled_from(["1e3", "010", "no", "1:30"]),
    )
)
def test_env_kwargs_keep_their_types_through_a_stored_config(kwargs):
    assert yaml_text.parse(yaml_types.dump(kwargs), "text")[0] == kwargs == yaml.safe_load(yaml_types.dump(kwargs))


def test_the_page_of_settings_is_current():
    assert runpy.run_path(str(ROOT / "docs/settings.py"))["page"]() == (ROOT / "docs/settings.md").read_text()


def test_a_ramp_waits_at_its_start_and_then_moves_in_a_line():
    entropy = load("learner:\n  entropy: {start: -1, end: -3, steps: 100, after: 50}\n").learner.entropy
    assert [entropy.at(steps) for steps in (0, 50, 75, 150, 1000)] == [-1, -1, -1.5, -3, -3]


@pytest.mark.parametrize("entropy", ["-1", "{end: -2}", "{start: -1, end: -2, steps: 9}"])
def test_a_ramp_is_stored_as_it_was_given_even_where_the_default_waits(entropy):
    config = load(f"env: Hopper-v5\nlearner:\n  entropy: {entropy}\n")
    assert load(json.dumps(config.stored())) == config
    assert bool(config.learner.entropy.after) == (entropy == "{end: -2}")
