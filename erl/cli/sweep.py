"""`play --vary`: the policy, and the run's baseline, in each setting of the env's arguments."""

import itertools
from collections.abc import Sequence
from typing import Any

from erl.cli.arguments import print_table
from erl.envs.numbers import mean_numbers
from erl.errors import ErlError
from erl.play import Played, results_of, success_rate
from erl.policy.evaluation import staged
from erl.policy.policy import Policy
from erl.runs.files.table import figure
from erl.training.duel import mean_return

_MOST_SETTINGS = 1000


def sweep(policy: Policy, baseline: Any, env: Any, vary: dict[str, list[Any]], seeds: range, **options: Any) -> None:
    """Every row plays the same seeds."""
    keys = [key.removeprefix("env_kwargs.") for key in vary]
    settings = list(itertools.islice(itertools.product(*vary.values()), _MOST_SETTINGS + 1))
    if len(settings) > _MOST_SETTINGS:
        raise ErlError(f"--vary makes over {_MOST_SETTINGS:,} settings, the limit. Give fewer values.")
    rows = []
    for values in settings:
        with staged(policy, env, dict(zip(keys, values, strict=True)), seeds.start, **options) as stage:
            plays = {"policy": stage.play_whole(seeds)}
            if baseline is not None:
                plays["baseline"] = stage.play_controller(baseline, seeds)
            agents = next(iter(stage.sides.values()))
        rows += [([*map(str, values), who], _measures(played, agents)) for who, played in plays.items()]
    columns = list(dict.fromkeys(name for _, measures in rows for name in measures))
    print(f"Means of {len(seeds)} episodes:")
    cells = [[*row, *(own.get(name, "-") for name in columns)] for row, own in rows]
    print_table([*keys, "played by", *columns], cells)


def _measures(played: Sequence[Played], agents: tuple[int, ...]) -> dict[str, str]:
    results = results_of(played)
    measures = {"return": figure(mean_return([result.return_of(agents) for result in results]))}
    if (rate := success_rate(results)) is not None:
        measures["successes"] = f"{rate:.0%}"
    numbers = mean_numbers(each.numbers for each in played)
    return measures | {f"env/{name}": figure(value) for name, value in numbers.items()}
