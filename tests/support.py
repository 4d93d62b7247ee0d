"""Short runs, and ways to compare them."""

import contextlib
import csv
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from safetensors.numpy import load_file

import erl
from erl.config.layers import Layers
from erl.envs.codec.spaces import describe
from erl.envs.codec.team import agent_spec
from erl.learners import TD3
from erl.learners.methods import config_class_of
from erl.nets.blueprint import ActorConfig, Blueprint, assign_sides
from erl.nets.team import LearnerActor, TeamNetwork
from erl.play import Segment
from erl.specs import EnvSpec
from erl.storage import load_tree

ROOT = Path(__file__).parents[1]
SMALL = {
    "exploration.warmup_steps": 300,
    "rollout.round_steps": 200,
    "actor.hidden": [16, 16],
    "learner.critic_hidden": [32, 32],
    "learner.batch_size": 32,
    "evolution.pop_size": 4,
    "evolution.episodes": 1,
    "evaluation.episodes": 3,
    "evaluation.steps": 60,
    "evaluation.brief_steps": 20,
    "test.episodes": 3,
}
_NETWORKS = "actor.hidden", "learner.critic_hidden", "learner.batch_size"
STORE_ALL = {"evolution.replay_episodes": "all"}
SMALL_FLAGS = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]


def toy(name):
    module, _, factory = name.partition(".")
    return f"{ROOT}/tests/toys/{module}.py:{factory}"


def small(env=None, *, steps=1500, set=None, workers=0, **options):
    """The keywords of a run with small networks."""
    sizes = small_for(options.get("config"), options.get("learner"), set or {})
    stored = Path(options.get("out") or ".", "config.yaml")
    has_no_critic = options.get("resume") and stored.is_file() and re.search("method: (dqn|klent)", stored.read_text())
    if has_no_critic or ("learner.critic_hidden" in sizes and "learner.lr" in (set or ())):
        sizes = {key.replace("critic_hidden", "value_hidden"): value for key, value in sizes.items()}
    return {"env": env, "steps": steps, "set": sizes | (set or {}), "workers": workers} | options


def small_for(config=None, learner=None, set=()):
    """`SMALL`, without the settings that the chosen learner lacks."""
    layers = Layers()
    with contextlib.suppress(erl.ErlError):
        config is None or layers.add(config)
    chosen = layers.values["learner"] | (learner if isinstance(learner, dict) else {})
    method = dict(set).get("learner.method", chosen.get("method", "auto"))
    known = {f"learner.{name}" for name in config_class_of("sac" if method == "auto" else method).model_fields}
    return {key: value for key, value in SMALL.items() if key in known or not key.startswith("learner.")}


def train(env=None, **options):
    return erl.train(**small(env, **options))


def default(env, set=None, **options):
    """A trainer with the evaluation and the shares that users get. Only its networks are smaller."""
    sizes = {key: value for key, value in small_for(options.get("config")).items() if key in _NETWORKS}
    return erl.Trainer(env, workers=0, set=sizes | (set or {}), **options)


def stop_at(steps):
    """A callback."""
    return lambda trainer: trainer.steps >= steps and trainer.stop()


def table(folder, name="metrics"):
    with open(Path(folder, f"{name}.csv"), newline="") as file:
        return list(csv.DictReader(file))


def last_state(folder):
    return load_tree(max(Path(folder).glob("checkpoint/state-*.safetensors")))["state"]


def assert_same_run(a, b):
    np.testing.assert_equal(*(load_file(Path(folder, "policy.safetensors")) for folder in (a, b)))
    np.testing.assert_equal(*(last_state(folder)["training"] for folder in (a, b)))
    for name in "metrics", "generations", "champions":
        first, second = ([row | {"seconds": ""} for row in table(folder, name)] for folder in (a, b))
        assert first == second


def stored_rows(trainer):
    replay = trainer._run.training.replay
    return replay.read(replay.oldest, replay.next_id)


def command(*words):
    return [sys.executable, "-m", "erl", *map(str, words)]


def start(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command(*words), env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes | options)


def cli(*words, **options):
    process = start(*words, **options)
    out, err = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def blueprint_of(*spaces, sides=None, **actor):
    """From a pair of an observation space and an action space for each agent."""
    spaces = spaces or [(Box(-1, 1, (3,)), Box(-1, 1, (2,)))]
    spec = EnvSpec(tuple(agent_spec(f"a{i}", describe(o), describe(a)) for i, (o, a) in enumerate(spaces)))
    return Blueprint(spec, ActorConfig(**{"hidden": (16, 16)} | actor), assign_sides(spec, sides or {}))


def learner_of(blueprint, seed=0, device="cpu", method=TD3, **options):
    return method(LearnerActor(TeamNetwork(blueprint, seed, device)), seed, **options)


def random_episode(spec, steps, rng, terminates=True, absences=False):
    agents = len(spec.agents)
    mask, action = np.ones((steps + 1, spec.mask), bool), rng.uniform(-1, 1, (steps, spec.action)).astype(np.float32)
    for branch in spec.branch_columns:
        choices = rng.integers(branch.stop - branch.start, size=steps + 1)
        hot = np.eye(branch.stop - branch.start, dtype=bool)[choices]
        mask[:, branch], action[:, branch] = hot | (rng.random(hot.shape) < 0.6), hot[:-1]
    acting, terminated = np.ones((steps, agents), bool), np.zeros((steps, agents), bool)
    if absences:
        acting[:, 1:] = rng.random((steps, agents - 1)) < 0.8
        terminated[:-1] = acting[:-1] & ~acting[1:] & (rng.random((steps - 1, agents)) < 0.5)
    terminated[-1] = terminates
    vector = rng.normal(size=(steps + 1, spec.vector)).astype(np.float32)
    pixels = rng.integers(256, size=(steps + 1, spec.pixels), dtype=np.uint8)
    return Segment(vector, pixels, mask, action, rng.normal(size=(steps, agents)), acting, terminated)


def isolated(*command):
    """A command in a network namespace of its own, with only loopback."""
    return [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"',
        "-",
        *map(str, command),
    ]
