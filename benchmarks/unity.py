"""Agent steps a second that a trainer's side of the protocol handles: ours beside `mlagents-envs`'s.

Both get the same bytes, from a player that replays one recorded message of 64 agents as fast as it is answered. Unity's
package listens on every interface, so it runs in a network namespace.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import harness

from erl.envs.unity.behavior import Action
from erl.envs.unity.client import Client
from erl.envs.unity.config import UnityConfig

ROOT, AGENTS, EXCHANGES = Path(__file__).parents[1], 64, 300
sys.path.append(str(ROOT))
from tests.support import isolated  # noqa: E402
from tests.unity.launcher import HERE, build  # noqa: E402


def ours(player: str) -> float:
    with closing(Client(player, UnityConfig(), graphics=False)) as client:

        def play() -> None:
            records = client.reset()
            for _ in range(EXCHANGES):
                records = client.step({r.id: Action(0.5 * r.observations[0][:2], ()) for r in records})

        return AGENTS * EXCHANGES / harness.seconds(play)


def theirs(player: str, python: str) -> float:
    printed = subprocess.run(
        isolated(python, HERE / "oracle.py", player, EXCHANGES, "--time"), capture_output=True, check=True
    )
    timing = json.loads(printed.stdout.splitlines()[-1])
    return float(timing["agent_steps"] / timing["seconds"])


if __name__ == "__main__":
    oracle = sys.argv[1] if len(sys.argv) > 1 else str(ROOT / ".venv-mlagents/bin/python")
    ask = "from google.protobuf.internal import api_implementation as a; import sys; print(a.Type(), sys.version[:4])"
    with tempfile.TemporaryDirectory() as folder:
        build_ = build("--agents", AGENTS, "--sensors", 100, "--repeat", folder=Path(folder))
        rates = harness.race(
            {"erl": lambda: ours(build_), "mlagents-envs": lambda: theirs(build_, oracle)}, 3, warm_up=False
        )
    protobuf, python = subprocess.check_output([oracle, "-c", ask], text=True).split()
    figures = {"agent_steps_per_second": rates, "ratio": rates["erl"] / rates["mlagents-envs"], "their_python": python}
    harness.record(f"unity-protobuf-{protobuf}", figures)
