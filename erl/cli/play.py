"""Play a trained policy and print its returns; in a window where there is a display, or into a video."""

import argparse
import math
import sys
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from erl.cli.arguments import add_env, add_trust, number, sweeps
from erl.errors import ErlError
from erl.system.paths import user_path

if TYPE_CHECKING:
    from erl.policy.evaluation import Stage
    from erl.policy.video import Film


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or a policy file")
    add_behavior(parser)
    add_trust(parser)
    add_env(parser, more=" (default: the run's own)")
    parser.add_argument(
        "--opponent",
        action="append",
        default=[],
        type=_opponent,
        metavar="SIDE=WHO",
        help="give a side to file.py:function, a run, a policy file or random",
    )
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="sweep one of the env's arguments, for the policy and the run's baseline; may repeat",
    )
    parser.add_argument("--video", metavar="FILE", help="record an .mp4 or a .gif; no display is needed")
    parser.add_argument("--seconds", type=number(0.1), metavar="T", help="the longest that the video may last")
    usual = "default: 3, 1 for a video, or 10 with --vary"
    parser.add_argument("--episodes", type=number(1, whole=True), metavar="N", help=usual)
    parser.add_argument("--seed", type=number(0, whole=True), default=0, metavar="S", help="default: 0")
    parser.add_argument(
        "--render", action=argparse.BooleanOptionalAction, help="show a window (default: on a terminal with a display)"
    )


def _opponent(text: str) -> tuple[str, str]:
    side, _, who = text.partition("=")
    if not (side and who):
        raise argparse.ArgumentTypeError(f"{text} should be SIDE=WHO, as in player_2=random")
    return side, who


def add_behavior(parser: argparse.ArgumentParser) -> None:
    def numbers(text: str) -> list[float]:
        return [float(word) for word in text.strip("[]").replace(",", " ").split()]

    meaning = "take a MAP-Elites run's nearest elite, and not the champion"
    parser.add_argument("--behavior", type=numbers, nargs="+", metavar="X", help=meaning)


def behavior_of(options: argparse.Namespace) -> list[float] | None:
    return options.behavior and [value for word in options.behavior for value in word]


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
    from erl.runs.files.table import figure

    if len(returns) == 1:
        return figure(*returns.values())
    return ", ".join(f"{side} {figure(value)}" for side, value in returns.items())


def execute(options: argparse.Namespace) -> None:
    from erl.policy import video

    if options.seconds is not None and options.video is None:
        raise ErlError("--seconds limits a video. Add --video FILE, or limit the play with --episodes.")
    if (vary := sweeps(options.vary)) and (options.video or options.render):
        raise ErlError("--vary prints a table, and shows no episode. Drop it, or --video and --render.")
    if options.video is not None:
        options.video = user_path(options.video, "--video")
        if options.video.is_dir():
            raise ErlError(f"--video {options.video} is a folder. Give a file that ends in .mp4 or .gif")
        video.prepare_offscreen()
    from erl.config.layers import build_config
    from erl.policy.evaluation import staged
    from erl.runs.result import baseline_of, open_policy

    path, other_env = user_path(options.run, "RUN"), build_config(env=options.env).env
    policy, env = open_policy(path, options.trust, behavior_of(options), other_env, needs_env=True)
    if vary:
        from erl.cli.sweep import sweep

        seeds = range(options.seed, options.seed + (options.episodes or 10))
        return sweep(policy, baseline_of(path, options.trust), env, vary, seeds, opponents=dict(options.opponent))
    kwargs = _drawing(env, options, video.has_display())
    replaced = ", in place of the file that was there" if options.video and options.video.exists() else ""
    episodes = options.episodes or (1 if options.video else 3)
    with ExitStack() as stack:
        film = options.video and stack.enter_context(closing(video.Film(options.video, options.seconds or math.inf)))
        stage = stack.enter_context(staged(policy, env, kwargs, options.seed, opponents=dict(options.opponent)))
        if film:
            _record(stage, film, episodes, options.seed)
            print(f"Wrote {options.video}{replaced}")
        else:
            _play(stage, episodes, options.seed)


def _play(stage: "Stage", count: int, seed: int) -> None:
    from erl.play import success_rate
    from erl.training.duel import mean_return

    returns: dict[str, list[float]] = {side: [] for side in stage.sides}
    successes = []
    for k in range(count):
        (episode,) = stage.play([seed + k])
        successes.append(success_rate([episode]))
        for side, agents in stage.sides.items():
            returns[side].append(episode.return_of(agents))
        latest = _listing({side: own[-1] for side, own in returns.items()})
        print(f"Episode {k + 1}: return {latest} in {episode.steps:,} steps", flush=True)
    print(f"Mean return: {_listing({side: mean_return(own) for side, own in returns.items()})}")
    if any(success is not None for success in successes):
        print(f"Success rate: {successes.count(1) / count:.0%}")


def _record(stage: "Stage", film: "Film", episodes: int, seed: int) -> None:
    from erl.policy.video import FilmIsFull
    from erl.runs.display.progress import Display

    collector = stage.collector
    env = collector.env.env
    longest = (
        collector.cap.limit or collector.cap.steps
    ) * collector.setup.source.action_repeat + 1  # with the reset's frame

    def shoot() -> None:
        film.shoot(env)
        display.show(film.steps, "filming")

    collector.watcher = shoot
    with Display(0, math.ceil(min(episodes * longest, film.most_steps(env)))) as display:
        try:
            _play(stage, episodes, seed)
        except FilmIsFull:
            print("The play was stopped at --seconds.")
    film.save()
