"""Play a trained policy and print its returns; in a window where there is a display, or into a video."""

import argparse
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from erl.cli.arguments import add_env, number
from erl.errors import ErlError

if TYPE_CHECKING:
    from erl.export.policy import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or a policy file")
    add_env(parser, more=" (default: the run's own)")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record an .mp4 or a .gif; no display is needed")
    parser.add_argument("--episodes", type=number(1, whole=True), metavar="N", help="default: 3, or 1 for a video")
    parser.add_argument("--seed", type=number(0, whole=True), default=0, metavar="S", help="default: 0")
    parser.add_argument(
        "--render", action=argparse.BooleanOptionalAction, help="show a window (default: on a terminal with a display)"
    )


def load_run(path: Path) -> tuple["Policy", Any, dict[str, Any]]:
    """A policy with its env and `env_kwargs`. A folder's config.yaml may name code, as for --resume; a file can't."""
    from erl.config.layers import build_config
    from erl.export.policy import load_policy

    if not (path / "config.yaml").is_file():
        return load_policy(path), None, {}
    config = build_config(path / "config.yaml")
    return load_policy(path, config.actor.factory, config.actor.encoder_factory), config.env, config.env_kwargs


def _drawing(env: Any, options: argparse.Namespace, has_display: bool) -> dict[str, Any]:
    """The `env_kwargs` that make the env draw itself as asked."""
    unity = str(env).startswith("unity:")
    if options.video and unity:
        raise ErlError("a Unity scene draws into its own window, not into a video. Use --render and record the screen.")
    if options.video:
        return {"render_mode": "rgb_array"}
    if options.render and not has_display:
        raise ErlError("there is no display for --render. Record a video instead: --video out.mp4")
    if options.render is False or not (options.render or (has_display and sys.stdout.isatty())):
        return {}
    if unity:
        return {"no_graphics": False, "time_scale": 1}
    return {"render_mode": "human"} if options.render or ":" not in (env or "") else {}  # a factory may not take it


def execute(options: argparse.Namespace) -> None:
    from erl.export import video

    if options.video:
        video.prepare_offscreen()
    from erl.export.evaluation import staged
    from erl.runs.records import mean_return
    from erl.runs.table import figure

    policy, env, kwargs = load_run(Path(options.run).expanduser())
    if options.env not in (None, env):
        env, kwargs = options.env, {}
    kwargs = kwargs | _drawing(env, options, video.has_display())
    with ExitStack() as stack:
        film = options.video and stack.enter_context(closing(video.Film(options.video)))
        stage = stack.enter_context(staged(policy, env, kwargs, options.seed))
        returns: dict[str, list[float]] = {side: [] for side in stage.sides}
        if film:
            stage.runner.watcher = lambda: film.shoot(getattr(stage.runner.env, "env", None))

        def listing(values: list[float]) -> str:
            pairs = zip(returns, values, strict=True)
            return ", ".join(f"{side} " * (len(returns) > 1) + figure(value) for side, value in pairs)

        for k in range(options.episodes or (1 if film else 3)):
            (episode,) = stage.play([options.seed + k])
            for side, agents in stage.sides.items():
                returns[side].append(episode.return_of(agents))
            latest = listing([own[-1] for own in returns.values()])
            print(f"Episode {k + 1}: return {latest} in {episode.steps:,} steps", flush=True)
        if film:
            film.save()
    print(
        f"Mean return: {listing([mean_return(own) for own in returns.values()])}"
        + f"\nWrote {options.video}" * bool(film)
    )
