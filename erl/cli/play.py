"""Play a trained policy and print its returns; in a window where there is a display, or into a video."""

import argparse
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from erl.cli.arguments import add_env, number
from erl.errors import ErlError
from erl.system.paths import user_path

if TYPE_CHECKING:
    from erl.export.policy import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or a policy file")
    add_env(parser, more=" (default: the run's own)")
    parser.add_argument("--video", metavar="FILE", help="record an .mp4 or a .gif; no display is needed")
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
    watched = has_display and sys.stdout.isatty() if options.render is None else options.render
    if not watched:
        return {}
    if unity:
        return {"no_graphics": False, "time_scale": 1}
    return {"render_mode": "human"} if options.render or ":" not in (env or "") else {}  # a factory may not take it


def _listing(returns: dict[str, float]) -> str:
    from erl.runs.table import figure

    if len(returns) == 1:
        return figure(*returns.values())
    return ", ".join(f"{side} {figure(value)}" for side, value in returns.items())


def execute(options: argparse.Namespace) -> None:
    from erl.export import video

    if options.video is not None:
        options.video = user_path(options.video, "--video")
        if options.video.is_dir():
            raise ErlError(f"--video {options.video} is a folder. Give a file that ends in .mp4 or .gif")
        video.prepare_offscreen()
    from erl.config.layers import build_config
    from erl.export.evaluation import staged
    from erl.runs.records import mean_return

    policy, env, kwargs = load_run(user_path(options.run, "RUN"))
    other_env = build_config(env=options.env).env
    if other_env not in (None, env):
        env = other_env
        kwargs = {}
    kwargs = kwargs | _drawing(env, options, video.has_display())
    replaced = ", in place of the file that was there" if options.video and options.video.exists() else ""
    with ExitStack() as stack:
        film = options.video and stack.enter_context(closing(video.Film(options.video)))
        stage = stack.enter_context(staged(policy, env, kwargs, options.seed))
        returns: dict[str, list[float]] = {side: [] for side in stage.sides}
        if film:
            stage.runner.watcher = lambda: film.shoot(getattr(stage.runner.env, "env", None))

        for k in range(options.episodes or (1 if film else 3)):
            (episode,) = stage.play([options.seed + k])
            for side, agents in stage.sides.items():
                returns[side].append(episode.return_of(agents))
            latest = _listing({side: own[-1] for side, own in returns.items()})
            print(f"Episode {k + 1}: return {latest} in {episode.steps:,} steps", flush=True)
        if film:
            film.save()
    print(f"Mean return: {_listing({side: mean_return(own) for side, own in returns.items()})}")
    if film:
        print(f"Wrote {options.video}{replaced}")
