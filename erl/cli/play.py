"""Play a trained policy and print its returns; in a window, where there is a display."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from erl.cli.arguments import add_env, number

if TYPE_CHECKING:
    from erl.export.policy import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or a policy file")
    add_env(parser, more=" (default: the run's own)")
    parser.add_argument("--episodes", type=number(1, whole=True), default=3, metavar="N", help="default: 3")
    parser.add_argument("--seed", type=number(0, whole=True), default=0, metavar="S", help="default: 0")
    parser.add_argument(
        "--render", action=argparse.BooleanOptionalAction, help="show a window (default: on a terminal with a display)"
    )


def load_run(path: Path) -> tuple["Policy", Any, dict[str, Any]]:
    """A policy with its env and `env_kwargs`. A folder's config.yaml may name code, as for --resume; a file can't."""
    from erl.export.policy import load_policy
    from erl.training.layers import build_config

    if not (path / "config.yaml").is_file():
        return load_policy(path), None, {}
    config = build_config(path / "config.yaml")
    return load_policy(path, config.actor.factory, config.actor.encoder_factory), config.env, config.env_kwargs


def execute(options: argparse.Namespace) -> None:
    from erl.cli.progress import figure
    from erl.export.evaluation import staged
    from erl.training.records import mean_return

    policy, env, kwargs = load_run(Path(options.run).expanduser())
    if options.env not in (None, env):
        env, kwargs = options.env, {}
    has_display = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    watching = has_display and sys.stdout.isatty() if options.render is None else options.render
    if options.render or (watching and ":" not in (env or "")):  # a factory may take no render_mode
        kwargs = kwargs | {"render_mode": "human"}
    if str(env).startswith("unity:"):  # at the speed of the game, if someone is watching
        kwargs = {k: v for k, v in kwargs.items() if k != "render_mode"} | (
            {"no_graphics": False, "time_scale": 1} if watching else {}
        )
    with staged(policy, env, kwargs, options.seed) as stage:
        returns: dict[str, list[float]] = {side: [] for side in stage.sides}

        def listing(values: list[float]) -> str:
            return ", ".join(
                f"{side} " * (len(returns) > 1) + figure(value) for side, value in zip(returns, values, strict=True)
            )

        for k in range(options.episodes):
            (episode,) = stage.play([options.seed + k])
            for side, agents in stage.sides.items():
                returns[side].append(episode.return_of(agents))
            print(
                f"Episode {k + 1}: return {listing([own[-1] for own in returns.values()])} in {episode.steps:,} steps",
                flush=True,
            )
    print(f"Mean return: {listing([mean_return(own) for own in returns.values()])}")
