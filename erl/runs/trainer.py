"""One run, a round at a time, saved as it goes."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
from torch import Tensor

from erl import seeds
from erl.config.layers import ConfigSource
from erl.config.schema import Config, gamma_for
from erl.errors import EnvClosed, EnvError, ErlError
from erl.learners.experience import Experience
from erl.learners.learner import Critic
from erl.play import Batch, Played, results_of
from erl.plugins import forget_edited_files
from erl.policy.policy import Policy
from erl.runs import resources
from erl.runs.closing import UNTESTED, Choice, Examiner, Test, due_tests
from erl.runs.display.curve import write_curve
from erl.runs.display.progress import TrainingDisplay
from erl.runs.elites import write_elites
from erl.runs.files.folder import read_summary
from erl.runs.opening.open_run import OpenRun, Options
from erl.runs.opening.parts import check_env_values
from erl.runs.opening.request import is_complete, read_request
from erl.runs.pace import Deadlines
from erl.runs.records import write_policy
from erl.runs.result import Run
from erl.runs.verdict import shortfall
from erl.settings import Count, Duration, check_callback, checked
from erl.system.interrupts import Interrupts, Terminated
from erl.system.paths import PathLike

log = logging.getLogger(__name__)
_OPEN: "weakref.WeakValueDictionary[Path, Trainer]" = weakref.WeakValueDictionary()
_SECONDS_TO_STOP = 5.0
"""For the duel that follows Ctrl-C."""


class Trainer:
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
        accept_changes: bool = False,
        **settings: Any,
    ) -> None:
        options = Options(
            device=str(device),
            workers=checked(workers, Count | None, "workers"),
            ray=checked(ray, str | None, "ray"),
            tensorboard=checked(tensorboard or False, bool, "tensorboard"),
            overwrite=checked(overwrite or False, bool, "overwrite"),
            accept_changes=checked(accept_changes or False, bool, "accept_changes"),
        )
        resources.check_device(options.device)
        self._deadlines = Deadlines(checked(minutes, Duration | None, "minutes"))
        self._checkpoint_seconds = checked(checkpoint_seconds, Duration, "checkpoint_seconds")
        forget_edited_files()
        has_deadline, trust = math.isfinite(self._deadlines.play), checked(trust or False, bool, "trust")
        resume = False if resume is None else resume
        request, folder, resuming = read_request(
            config, {"env": env} | settings, out, resume, options.overwrite, has_deadline, trust
        )
        self.path: Path = folder.path
        self._status = "running"
        self._result: Run | None = None
        self._opened: OpenRun | None = None
        self._experience: Experience | None = None
        self._interrupts, self._thread = Interrupts(), threading.get_ident()
        self._saved_at = time.monotonic()
        self._may_save = True
        """False from a round that a budget has cut: a longer run goes on from the checkpoint before it."""
        self._between_bursts: Callable[[], None] = lambda: None

        stack = ExitStack()
        self._release = weakref.finalize(self, stack.close)
        summary = read_summary(self.path)
        if resuming and is_complete(request, summary) and (folder.has_policy or not folder.has_checkpoint):
            self._result, self._status = Run(self.path, summary, request), summary["status"]
            return
        earlier = _OPEN.get(self.path.resolve())
        if options.overwrite and earlier is not None and earlier._thread == self._thread:
            earlier.close()  # as when a notebook's cell is run again
        try:
            self._opened = OpenRun(request, folder, resuming, options, stack)
        except BaseException:
            self._release()
            raise
        _OPEN[self.path.resolve()] = self
        if request.budget <= request.exploration.warmup_steps:
            steps = f"{request.steps:,}"
            log.warning("All %s steps fall in the warm-up (exploration.warmup_steps), so nothing is learned.", steps)
        self._check_end()

    @property
    def _run(self) -> OpenRun:
        if self._opened is None:
            raise ErlError(f"the run in {self.path} is complete, so its parts were not loaded. Give it more steps.")
        return self._opened

    @property
    def config(self) -> Config:
        """The settings that are in effect."""
        return self._result.config if self._result and not self._opened else self._run.config.in_effect

    @property
    def done(self) -> bool:
        return self._status != "running"

    @property
    def steps(self) -> int:
        return self._result.summary["steps"] if self._result else self._run.training.steps

    @property
    def seconds(self) -> float:
        """Over all of the run's invocations."""
        return self._result.summary["seconds"] if self._result else self._run.seconds

    @property
    def metrics(self) -> dict[str, Any]:
        """The latest row of metrics.csv, with the result of any test that was made in its round."""
        return self._opened.records.latest if self._opened else {}

    @property
    def policy(self) -> Policy:
        """A copy of the champion as it stands."""
        return self._result.policy if self._result else self._run.policy(self._run.standing)

    @property
    def learner(self) -> Any:
        """The learner: a built-in one, or the object of your own class. None in a run without one."""
        learning = self._run.training.learning
        return learning and getattr(learning.learner, "own", learning.learner)

    @property
    def replay(self) -> Experience:
        """The replay memory, with `len` and `sample(size)`. Sampling from it changes nothing in the run."""
        training, config = self._run.training, self.config
        if self._experience is None or self._experience.memory is not training.replay:
            seed = seeds.derive(config.seed, "look")
            self._experience = Experience(training.replay, training.network, config.learner.gamma, seed)
        self._experience.gamma = config.learner.gamma
        return self._experience

    @property
    def critic(self) -> Critic | None:
        """`critic(states, actions)`: the learner's values [B] for the first side, in the env's own units; or None.

        Where all episodes terminate at one length, the part of a value that no action changes is only its mean.
        """
        learning, agents = self._run.training.learning, self._run.training.sides[0].agents
        if learning is None or (scaled := learning.learner.critic(side=0)) is None:
            return None
        return lambda states, actions: learning.learner.in_env_units(scaled(states, actions), agents)

    @property
    def genomes(self) -> Tensor:
        """[P, D]: a copy of the population's current generation, of the first side. With no population, P is 0."""
        training = self._run.training
        if not training.populations:
            return torch.zeros(0, len(training.network.player(0).genome))
        return torch.tensor(training.populations[0].genomes)

    def round(self) -> dict[str, Any]:
        """Play and learn for one round, and return its metrics."""
        if self.done:
            raise ErlError("this run is done, and has no more rounds. Check trainer.done, then call trainer.finish().")
        with self._interrupts.held():
            self._round(for_callback=False)
            self._interrupts.check()
        return self.metrics

    def _round(self, for_callback: bool) -> None:
        with resources.threads(1):
            self._run.follow_sides()
            run, training = self._run, self._run.training
            run.config.make_due_changes()
            gamma = gamma_for(training.store.lengths)
            report = training.round(self._play, training.config.budget - training.steps)
            may_save, self._may_save = self._may_save, False  # until the tables have caught up with the round
            run.config.follow_episodes(gamma)
            run.records.add_round(report, run.seconds)
            self._may_save, run.owes_callback = may_save, for_callback
            if time.monotonic() - self._saved_at >= self._checkpoint_seconds:
                self._save()
            self._check_end()

    def _play(self, batch: Batch, learn: Callable[[], bool]) -> list[Played]:
        """The first half of a round, in which the run can still be saved, tested and interrupted."""
        run, training = self._run, self._run.training
        deadline = math.inf if self._repeats_last_round else self._deadlines.play
        began, pending = time.perf_counter(), run.rollouts.submit(batch.until(deadline))
        with resources.threads(self.config.learner.threads):
            while (deadline == math.inf or time.time() < self._deadlines.updates) and learn():
                self._interrupts.check()
                self._between_bursts()
        with self._interrupts.allowed():
            played = pending()
        is_late, steps = time.time() > deadline, sum(each.steps for each in played)
        if training.is_warming_up:
            run.pace.note_play(time.perf_counter() - began, steps, len(batch.jobs))
        self._test_before(training.steps + steps)
        if is_late or training.steps + steps >= training.config.budget:
            self._save()
            self._may_save = False
        run.fingerprint.note(batch, played, training.curriculum.values)
        run.interests.add(results_of(played), training.curriculum.lesson)
        return played

    @property
    def _repeats_last_round(self) -> bool:
        """That is played to its end, so that a resumed run never loses ground."""
        return self._run.training.steps < self._run.policy_steps

    def set(self, settings: Mapping[str, Any]) -> None:
        """Change settings from the next round on, as in `trainer.set({"learner.gamma": 0.98})`.

        They may change no shape. The run's config records each change with its step, under `changes`.
        """
        if self._has_a_next_round("its settings"):
            self._run.config.change(settings)

    def set_env(self, **values: Any) -> None:
        """Begin a lesson with the next round: set these attributes on every copy of the env, as in `set_env(level=1)`.

        For Unity they are environment parameters. The run's config records them with their step, under `changes`.
        """
        if self._has_a_next_round("its env"):
            check_env_values(values, self._run.training, self._run.rollouts)
            self._run.config.change_env(values)

    def _has_a_next_round(self, what: str) -> bool:
        """Now or after a resume. A longer run plays a last round again, and its callback then asks again."""
        if self._result is not None:
            raise ErlError(f"this run is done, so {what} can't change. Resume it with more steps first.")
        return self._may_save

    def stop(self) -> None:
        """End the run after this round. It can be resumed."""
        if not self.done:
            self._status = "stopped"

    def run(self, callback: Callable[["Trainer"], Any] | None = None, progress: bool = False) -> Run:
        """Play all the rounds, calling `callback(trainer)` after each, and finish. `progress` shows a bar."""
        with self._interrupts.held(), self, ExitStack() as stack:
            if progress := progress and not self.done:
                total = None if self.config.is_timed else self.config.steps
                display = stack.enter_context(TrainingDisplay(self.steps, total, self._deadlines.play - time.time()))
                self._between_bursts = display.show_again
            try:
                while not self.done:
                    if not self._run.owes_callback:
                        self._round(for_callback=True)
                    with self._interrupts.allowed():
                        if progress:
                            display.show_round(self.metrics)
                        if callback is not None:
                            callback(self)
                        self._run.owes_callback = False
                return self.finish()
            except EnvClosed as reason:
                log.info("%s", reason)
                return self._end("stopped")

    def finish(self) -> Run:
        """Choose the policy to save, test it, write the folder's files, and release the envs."""
        if self._result is not None:
            return self._result
        self.stop()
        run = self._run
        with self._interrupts.held(), resources.threads(1):
            self._save()
            self._may_save = False  # the rows written from here on are not part of a longer run
            examiner = Examiner(run.training, run.rollouts, is_last=True)
            with self._interrupts.allowed():
                choice = examiner.choose(self._deadlines.duel())
            run.records.add_final_choice(run.training, choice)
            if lack := shortfall(run.training, self._status):
                log.warning("%s", lack)
            try:
                with self._interrupts.allowed():
                    test = examiner.test(choice.champions, self._deadlines.test)
            except (KeyboardInterrupt, Terminated):
                self._end("interrupted", choice)
                raise
            run.records.add_test(run.training.progress(), test, run.seconds)
            return self._end(self._status, choice, test)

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
        """The run is saved before its last duel, which another Ctrl-C skips."""
        if self._result is not None or not self._release.alive:
            return
        run, choice = self._run, None
        with self._interrupts.held(), resources.threads(1):
            try:
                self._save()
            except BaseException:
                self._release()
                raise
            if status != "failed" and self._may_save:
                with suppress(KeyboardInterrupt, Terminated, EnvError, EnvClosed, ErlError), self._interrupts.allowed():
                    choice = Examiner(run.training, run.rollouts).choose(time.time() + _SECONDS_TO_STOP)
            self._may_save = False
            self._end(status, choice)

    def _end(self, status: str, choice: Choice | None = None, test: Test = UNTESTED) -> Run:
        run = self._run
        try:
            self._status, choice = status, choice or run.standing
            self._save()
            run.folder.write_config(run.config.stored)
            write_policy(run.policy(choice), self.path)
            write_elites(run.training, test.repertoire, self.path)
            summary = run.write_summary(status, choice, test)
            self._result = Run(self.path, summary, run.config.stored)
            write_curve(self.path, f"{Path(summary['env']).name}, seed {self.config.seed}", summary)
            return self._result
        finally:
            self._release()

    def _check_end(self) -> None:
        training = self._run.training
        if training.reached:
            self._status = "target_reached"
        elif training.steps >= training.config.budget:
            self._status = "learner_diverged" if training.learning and training.learning.given_up else "finished"
        elif time.time() >= self._deadlines.play and not self._repeats_last_round:
            self._status = "time_limit"

    def _test_before(self, steps: int) -> None:
        """Make the tests that are due before `steps`."""
        run, test = self._run, None
        for due in due_tests(run.training, run.rollouts, run.tested, steps):
            if test is None:
                examiner = Examiner(run.training, run.rollouts)
                with self._interrupts.allowed():
                    test = examiner.test(examiner.choose(self._deadlines.play).champions, self._deadlines.play)
            run.tested = due
            run.records.add_test(run.training.progress() | {"steps": due}, test, run.seconds)

    def _save(self) -> None:
        if self._may_save and self._run.training.can_be_saved:
            self._run.save()
            self._saved_at = time.monotonic()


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
