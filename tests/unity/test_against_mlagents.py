"""The stand-in and our client, checked against Unity's own package. It listens on every interface, so it is
isolated."""

import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from erl.envs.unity.behavior import Action
from erl.envs.unity.client import Client
from erl.envs.unity.config import UnityConfig
from tests.support import ROOT, SMALL, isolated
from tests.unity.launcher import HERE, build

ORACLE = ROOT / ".venv-mlagents"
pytestmark = [
    pytest.mark.isolated,
    pytest.mark.skipif(not ORACLE.is_dir(), reason="make test-integration builds .venv-mlagents"),
]


@pytest.mark.parametrize(
    "arguments",
    [
        "--awkward --cast two --actions mixed --camera png",
        "--cast teams --camera raw --sensors 3",
        "--awkward --actions discrete --protocol 1.0.0",
    ],
)
def test_unitys_package_sees_the_same_steps_as_our_client(arguments):
    player = build(*arguments.split())
    command = isolated(ORACLE / "bin/python", HERE / "oracle.py", player, 60)
    printed = subprocess.run(command, capture_output=True, text=True, timeout=120)  # after an error, it never exits
    assert printed.returncode == 0, printed.stderr
    with closing(Client(player, UnityConfig(), graphics=False, seed=3)) as client:
        records = client.reset()
        for theirs in json.loads(printed.stdout.splitlines()[-1]):
            records.sort(key=lambda r: (r.behavior, r.id, r.done))
            ours = [
                [r.behavior, r.id, r.done, r.interrupted, r.group, None if r.allowed is None else r.allowed.tolist()]
                for r in records
            ]
            assert ours == [facts for facts, _ in theirs]
            actions = {}
            for record, (_, numbers) in zip(records, theirs, strict=True):
                seen = [x.transpose(1, 2, 0).ravel() / 255 if x.ndim == 3 else x for x in record.observations]
                np.testing.assert_allclose(np.concatenate([[record.reward], *seen]), numbers, atol=1e-6)
                goal, behavior = next(x for x in seen if x.shape == (6,))[:2], client.behaviors[record.behavior]
                picks = ((goal > 0) + np.array([1, 0])).tolist()
                actions.setdefault(
                    record.id, Action(0.5 * goal[: behavior.continuous], picks[: len(behavior.branches)])
                )
            records = client.step(actions)


def test_a_factory_may_return_unitys_own_env():
    script = f"""
import erl, numpy as np
from mlagents_envs.environment import UnityEnvironment
make = lambda: UnityEnvironment({build("--awkward", "--actions", "mixed")!r})
run = erl.train(make, steps=3500, workers=0, set={SMALL | {"learner.gamma": 0, "test.episodes": 30}})
print(run.summary["test_return"])
"""
    # Our own packages come first on the path, but for protobuf: that package's messages need its old one.
    (libraries,) = ORACLE.glob("lib/*/site-packages")
    start = f"import sys, google; sys.path.append({str(libraries)!r})\n"
    start += f"google.__path__ = [{str(libraries / 'google')!r}, *google.__path__]\n"
    result = subprocess.run(isolated(sys.executable, "-c", start + script), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) > 5  # of about 6.5; random play gets under 3
