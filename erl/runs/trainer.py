"""One run, a round at a time, saved as it goes."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

from erl.config.changes import in_effect
from erl.config.layers import ConfigSource
from erl.config.schema import Config
from erl.errors import EnvClosed, ErlError, require
from erl.play import Batch, Episode
from erl.plugins import forget_edited_files
from erl.policy.policy import Policy
from erl.replay.memory import row_bytes
from erl.runs import resources
from erl.runs.choices import Choices, Pace
from erl.runs.closing import UNTESTED, Choice, Test, due_tests, final_choice, play_test
from erl.runs.display.curve import write_curve
from erl.runs.display.progress import TrainingDisplay
from erl.runs.elites import write_elites
from erl.runs.files.checkpoint import Checkpoints
from erl.runs.files.folder import read_summary
from erl.runs.parts import Parts
from erl.runs.records import RunLog, champion_policy, check_tables, looking_back, summarise, write_policy
from erl.runs.request import TO_RESTART, is_complete, resolve
from erl.runs.result import Run
from erl.runs.setup import build_loop, check_env_values, code_files, open_rollouts
from erl.runs.start.policy import adopted_start, read_start
from erl.runs.verdict import shortfall
from erl.runs.witness import Witness
from erl.settings import Count, Duration, check_callback, checked
from erl.system.interrupts import Interrupts
from erl.system.paths import PathLike, check_writable

log = logging.getLogger(__name__)
_OPEN: "weakref.WeakValueDictionary[Path, Trainer]" = weakref.WeakValueDictionary()


class Trainer(Parts):
    """`train`, a round at a time.

        with erl.Trainer("Hopper-v5", steps=100_000) as trainer:
            while not trainer.done:
                print(trainer.round()["champion_return"])
            run = trainer.finish()

    Each flag of the command `run` is a keyword. So is each top-level setting (`env_kwargs={...}`, `learner={...}`),
    and `set` takes dotted keys: `set={"learner.gamma": 0.98}`.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        config: ConfigSource | None = None,
        out: PathLike | None = None,
        resume: bool | PathLike | None = False,
        overwrite: bool = False,
        minutes: float | None = None,
        device: str = "auto",
        workers: int | None = None,
        ray: str | None = None,
        checkpoint_seconds: float = 60.0,
        tensorboard: bool = False,
        trust: bool = False,
        **settings: Any,
    ) -> None:
        minutes = checked(minutes, Duration | None, "minutes")
        workers = checked(workers, Count | None, "workers")
        ray = checked(ray, str | None, "ray")
        overwrite = checked(overwrite or False, bool, "overwrite")
        tensorboard = checked(tensorboard or False, bool, "tensorboard")
        self._trust = checked(trust or False, bool, "trust")
        device = str(device)
        resources.check_device(device)
        self._checkpoint_seconds = checked(checkpoint_seconds, Duration, "checkpoint_seconds")
        self._started = self._saved = time.monotonic()
        self._deadline = self._started + 60 * (math.inf if minutes is None else minutes)
        self._interrupts = Interrupts()
        resume = False if resume is None else resume
        forget_edited_files()
        has_deadline = math.isfinite(self._deadline)
        self._given, self._folder, resuming = resolve(
            config, {"env": env} | settings, out, resume, overwrite, has_deadline
        )
        self.path: Path = self._folder.path
        self._status, self._resumable, self._tested = "running", True, 0
        self._result: Run | None = None
        self._final_choice: Choice | None = None
        self._thread = threading.get_ident()
        summary = read_summary(self.path)
        policy_to_restore = self._folder.has_checkpoint and not self._folder.has_policy
        if resuming and is_complete(self.config, summary) and not policy_to_restore:
            self._result, self._status = Run(self.path, summary, self.config), summary["status"]
        self._stack = ExitStack()
        self._release = weakref.finalize(self, self._stack.close)
        try:
            if self._result is None:
                self._open(resuming, overwrite, device, workers, ray, tensorboard)
        except BaseException:
            self._release()
            raise

    def _open(
        self, resuming: bool, overwrite: bool, device: str, workers: int | None, ray: str | None, tensorboard: bool
    ) -> None:
        """Nothing in the folder changes until the env, the config and any checkpoint have all proved sound."""
        config, folder = self.config, self._folder
        in_effect(config)
        self._stack.callback(folder.unlock)
        if tensorboard:
            require("tensorboard", "tensorboard")
        check_writable(self.path)
        earlier = _OPEN.get(self.path.resolve())
        if overwrite and earlier is not None and earlier._thread == threading.get_ident():
            earlier.close()  # as when a notebook's cell is run again
        folder.lock_if_used()
        if resuming:
            folder.check_continuable(TO_RESTART)
        start = read_start(config, folder, resuming)
        self._rollouts = open_rollouts(config, workers, self.path.absolute(), ray, start)
        self._stack.callback(self._rollouts.close)
        facts = self._rollouts.facts
        in_effect(config.for_env(facts.spec))
        saved = resuming and folder.has_checkpoint
        start = start if start or saved else adopted_start(config, self._rollouts)
        self._checkpoints = Checkpoints(folder.checkpoints, row_bytes(facts.spec, config.replay))
        self._loop = build_loop(config, facts, device, fresh=not saved, start=start, judge=self._rollouts.judge)
        for values in [*(lesson.set for lesson in config.curriculum), *(change.set_env for change in config.changes)]:
            check_env_values(values, self._loop, self._rollouts)
        self._rollouts.env_values = partial(getattr, self._loop, "env_values")
        resources.reserve_replay(self._loop.replay, config)
        state = self._checkpoints.load(self._loop) if saved else None
        if state is not None:
            self._loop.load_state_dict(state["loop"])
            self._started -= state["seconds"]
            self._tested = state["tested"]
            check_tables(self.path)
        self._witness = Witness.of(code_files(config), self._rollouts)
        if state is not None and state["witness"] is not None:
            had_failed = read_summary(self.path).get("status") == "failed"
            self._witness = Witness(**state["witness"]).continued(
                self._witness, self._rollouts, had_failed, self._trust
            )
        policy_steps = read_summary(self.path).get("steps", 0) if saved else 0
        folder.lock()
        _OPEN[self.path.resolve()] = self
        folder.clear(run_too=overwrite)
        if not saved:
            self._checkpoints.begin()
        self._pace = Pace(self._rollouts.pool.size)
        self._choices = Choices(config, self._loop, folder, self._pace)
        if not saved:
            self.policy.save(folder.start_path)
        folder.write_summary(summarise(self._loop, self._choice, "running", self.seconds, UNTESTED))
        self._records = RunLog(self.path, state and state["records"], tensorboard)
        self._stack.callback(self._records.close)
        if config.steps <= config.exploration.warmup_steps:
            log.warning(
                "All %s steps fall in the warm-up (exploration.warmup_steps), so nothing is learned.",
                f"{config.steps:,}",
            )
        self._check_end()
        if self._status == "time_limit" and self.steps < policy_steps:
            self._status = "running"  # a finished run's checkpoint is a round older than the policy it would replace

    @property
    def config(self) -> Config:
        """The settings that are in effect."""
        return self._choices.current if hasattr(self, "_choices") else self._given

    @property
    def done(self) -> bool:
        return self._status != "running"

    @property
    def steps(self) -> int:
        return self._result.summary["steps"] if self._result else self._loop.steps

    @property
    def seconds(self) -> float:
        """Over all of the run's invocations."""
        return time.monotonic() - self._started

    @property
    def metrics(self) -> dict[str, Any]:
        """The latest row of metrics.csv, with the result of any test that was made in its round."""
        return self._records.latest if hasattr(self, "_records") else {}

    @property
    def policy(self) -> Policy:
        """A copy of the champion as it stands."""
        return self._result.policy if self._result else champion_policy(self._loop, self._choice)

    @property
    def _choice(self) -> Choice:
        return self._final_choice or Choice(self._loop.best())

    def round(self) -> dict[str, Any]:
        """Play and learn for one round, and return its metrics."""
        if self.done:
            raise ErlError("this run is done, and has no more rounds. Check trainer.done, then call trainer.finish().")
        with self._interrupts.held(), resources.threads(1):
            self._choices.make_due_changes()
            self._loop.follow_changes()
            report = self._loop.round(self._play)
            self._resumable = False  # until the tables have caught up with the loop
            self._records.add_round(report, self.seconds)
            self._resumable = self.steps < self.config.steps
            if self._resumable and time.monotonic() - self._saved >= self._checkpoint_seconds:
                self._save()
            self._check_end()
            self._interrupts.check()
        return self.metrics

    def set(self, settings: Mapping[str, Any]) -> None:
        """Change settings from the next round on, as in `trainer.set({"learner.gamma": 0.98})`.

        They may change no shape. The run's config records each change with its step, under `changes`.
        """
        if self.done:
            raise ErlError("this run is done, so its settings can't change. Resume it with more steps first.")
        self._choices.change(settings)

    def set_env(self, **values: Any) -> None:
        """Begin a lesson with the next round: set these attributes on every copy of the env, as in `set_env(level=1)`.

        For Unity they are environment parameters. The run's config records them with their step, under `changes`.
        """
        if self.done:
            raise ErlError("this run is done, so its env can't change. Resume it with more steps first.")
        check_env_values(values, self._loop, self._rollouts)
        self._choices.change_env(values)

    def _play(self, batch: Batch, learn: Callable[[], bool]) -> list[Episode]:
        """The first half of a round, in which the run can still be saved, tested and interrupted."""
        began = time.perf_counter()
        pending = self._rollouts.submit(batch)
        with resources.threads(self.config.learner.threads):
            while learn():
                self._interrupts.check()
        with self._interrupts.allowed():
            episodes = pending()
        self._witness.keep_first(batch, episodes, self._loop.env_values)
        self._records.add_episodes(episodes)
        reached = self.steps + sum(episode.steps for episode in episodes)
        if self._loop.exploration.is_warming_up:
            self._pace.note_play(time.perf_counter() - began, reached - self.steps, len(batch.jobs))
        self._test_before(reached)
        if reached >= self.config.steps:
            self._save()  # before a round that the budget may have cut, so that more steps can replay it whole
        return episodes

    def stop(self) -> None:
        """End the run after this round. It can be resumed."""
        if not self.done:
            self._status = "stopped"

    def run(self, callback: Callable[["Trainer"], Any] | None = None, progress: bool = False) -> Run:
        """Play all the rounds, calling `callback(trainer)` after each, and finish. `progress` shows a bar."""
        with self._interrupts.held(), self, ExitStack() as stack:
            if progress := progress and not self.done:
                seconds, total = self._deadline - time.monotonic(), None if self.config.is_timed else self.config.steps
                display = stack.enter_context(TrainingDisplay(self.steps, total, seconds))
            try:
                while not self.done:
                    self.round()
                    with self._interrupts.allowed():
                        if progress:
                            display.show_round(self.metrics)
                        if callback is not None:
                            callback(self)
                return self.finish()
            except EnvClosed as reason:
                log.info("%s", reason)
                return self._end("stopped", UNTESTED)

    def finish(self) -> Run:
        """Choose the policy to save, test it, write the folder's files, and release the envs."""
        if self._result is not None:
            return self._result
        self.stop()
        with self._interrupts.held(), resources.threads(1):
            if self._resumable and self._loop.can_be_saved:
                self._save()
            self._resumable = False  # the rows written from here on are not part of a longer run
            with self._interrupts.allowed():
                self._final_choice = final_choice(self._loop, self._rollouts)
            self._records.add_final_choice(self._loop, self._final_choice)
            if lack := shortfall(self._loop):
                log.warning("%s", lack)
            test = self._test(is_last=True)
            self._records.add_test(self._loop.progress(), test, self.seconds)
            return self._end(self._status, test)

    def close(self) -> None:
        """Save the run as it stands, with no test, unless it is finished; and release the envs."""
        self._leave("stopped")

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            self._leave("stopped") if not self.done else self.finish()
            return
        try:
            self._leave("failed" if isinstance(error, Exception) else "interrupted")
        except ErlError as trouble:  # such as a full disk; the first error is the one to raise
            if not isinstance(error, ErlError):
                log.warning("The run could not be saved: %s", trouble)

    def _leave(self, status: str) -> None:
        if self._result is None and self._release.alive:
            with self._interrupts.held():
                self._end(status, UNTESTED)

    def _end(self, status: str, test: Test) -> Run:
        try:
            self._status = status
            if self._resumable and self._loop.can_be_saved:
                self._save()
            write_policy(self.policy, self.path)
            write_elites(self._loop, test.repertoire, self.path)
            summary = summarise(self._loop, self._choice, status, self.seconds, test)
            summary = self._folder.write_summary(summary | looking_back(self._loop, self._rollouts.facts, self.path))
            self._result = Run(self.path, summary, self._choices.stored)
            write_curve(self.path, f"{Path(self.config.stored()['env']).name}, seed {self.config.seed}", summary)
            return self._result
        finally:
            self._release()

    def _check_end(self) -> None:
        if self._loop.evaluations[0].reached:
            self._status = "target_reached"
        elif self.steps >= self.config.steps:
            self._status = "finished"
        elif time.monotonic() >= self._deadline:
            self._status = "time_limit"

    def _test_before(self, steps: int) -> None:
        """Make the tests that are due before `steps`, with the champion that the earlier rounds gave."""
        test = None
        for due in due_tests(self._loop, self._rollouts, self._tested, steps):
            test, self._tested = test or self._test(), due
            self._records.add_test(self._loop.progress() | {"steps": due}, test, self.seconds)

    def _test(self, is_last: bool = False) -> Test:
        with self._interrupts.allowed():
            return play_test(self._loop, self._rollouts, self._choice.champions, is_last)

    def _save(self) -> None:
        state = {"loop": self._loop.state_dict(), "records": self._records.state_dict(), "witness": vars(self._witness)}
        self._checkpoints.save(state | {"seconds": self.seconds, "tested": self._tested}, self._loop.replay)
        write_policy(self.policy, self.path)
        self._folder.write_summary(summarise(self._loop, self._choice, "running", self.seconds, UNTESTED))
        if self.config.is_timed:
            self._choices.write()
        self._saved = time.monotonic()


def train(
    env: Any = None, *, callback: Callable[[Trainer], Any] | None = None, progress: bool = False, **options: Any
) -> Run:
    """Train on `env`: a name as for `--env`, a factory or an env. The options are `Trainer`'s.

    `callback(trainer)` is called after each round, and may call `trainer.stop()`. `progress` shows a bar in a terminal
    or a notebook, and a line every ten seconds anywhere else.
    """
    check_callback(callback)
    progress = checked(progress or False, bool, "progress")
    return Trainer(env, **options).run(callback, progress)
