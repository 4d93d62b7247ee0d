"""Open a run: nothing in its folder changes until the env, the config and any checkpoint have all proved sound."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from erl.collect.rollouts import Rollouts
from erl.config.changes import in_effect
from erl.config.schema import Config
from erl.errors import require
from erl.policy.opponents import is_stored_policy
from erl.policy.policy import Policy, load_policy
from erl.replay.memory import row_bytes
from erl.runs import clock, resources
from erl.runs.baseline import check_baseline
from erl.runs.closing import UNTESTED, Choice, Test
from erl.runs.files.checkpoint import Checkpoints
from erl.runs.files.folder import EARLIER_POLICY, Folder, read_summary
from erl.runs.opening.fingerprint import EnvFingerprint
from erl.runs.opening.games import Interests, sides_in_words, with_mixing
from erl.runs.opening.parts import build_training, check_env_values, check_keys_are_seen, code_files, open_rollouts
from erl.runs.opening.request import TO_RESTART
from erl.runs.pace import Pace
from erl.runs.records import RunLog, champion_policy, check_tables, looking_back, summarise, write_policy
from erl.runs.run_config import RunConfig
from erl.runs.start.policy import Start, adopted_start, read_start
from erl.state import Saved, Stateful
from erl.system.paths import check_writable
from erl.training.training import Training

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """Those of `Trainer` that are no settings, since they change no result."""

    device: str
    workers: int | None
    ray: str | None
    tensorboard: bool
    overwrite: bool
    accept_changes: bool


class OpenRun(Stateful):
    """A run's envs, its training and its files. `stack` releases them."""

    training: Saved[Training]
    fingerprint: Saved[EnvFingerprint]
    interests: Saved[Interests]
    tested: Saved[int] = 0
    """The steps of the latest test."""
    owes_callback: Saved[bool] = False
    """Whether the callback has yet to see the latest round."""

    def __init__(self, config: Config, folder: Folder, resuming: bool, options: Options, stack: ExitStack) -> None:
        self.folder, self._options, self._started = folder, options, clock.seconds()
        self._check_folder(config, resuming, options, stack)
        has_checkpoint = resuming and folder.has_checkpoint
        self._envs, self.interests = stack.enter_context(ExitStack()), Interests()
        opponents = folder.opponents(config) if resuming else config.opponents
        self._opponents = {side: load_policy(own) if is_stored_policy(own) else own for side, own in opponents.items()}
        self._build(config, read_start(config, folder, resuming), has_checkpoint)
        tables = self._load(options.accept_changes) if has_checkpoint else None
        self.policy_steps: int = read_summary(folder.path).get("steps", 0) if has_checkpoint else 0
        """Those of the folder's policy. An ended run's checkpoint may be a round older."""

        folder.lock()
        folder.clear(run_too=options.overwrite)
        self.config.make_due_changes(of_env=False)
        folder.write_config(self.config.stored)
        if not has_checkpoint:
            folder.keep_opponents(self._opponents)
            self._checkpoints.begin()
            folder.claim()
            self.policy(self.standing).save(folder.start_path)
        self.write_summary("running", self.standing)
        self.records = RunLog(folder.path, tables, options.tensorboard)
        stack.callback(self.records.close)

    def _check_folder(self, config: Config, resuming: bool, options: Options, stack: ExitStack) -> None:
        in_effect(config)
        stack.callback(self.folder.unlock)
        if options.tensorboard:
            require("tensorboard", "tensorboard")
        check_writable(self.folder.path)
        self.folder.lock_if_used()
        if resuming:
            self.folder.check_continuable(TO_RESTART)

    def _build(self, request: Config, start: Start | None, has_checkpoint: bool) -> None:
        options, folder = self._options, self.folder.path.absolute()
        playing = request.with_values({"opponents": self._opponents})
        self.rollouts: Rollouts = open_rollouts(playing, options.workers, folder, options.ray, start, self.interests)
        self._envs.callback(self.rollouts.close)
        self.interests.is_open &= request.init_from is None
        facts = self.rollouts.facts
        config = with_mixing(request.for_env(facts.spec), self.rollouts)
        in_effect(config)
        if not has_checkpoint:
            check_keys_are_seen(config, self.rollouts)
        if start is None and not has_checkpoint:
            start = adopted_start(config, self.rollouts)
        training = build_training(config, facts, options.device, not has_checkpoint, start, self.rollouts.judge)
        for values in [*(lesson.set for lesson in config.curriculum), *(change.set_env for change in config.changes)]:
            check_env_values(values, training, self.rollouts)
        check_baseline(training, self.rollouts)
        self.rollouts.env_values = lambda: training.curriculum.values
        resources.reserve_replay(training.replay, config)
        self.training, self.pace = training, Pace(self.rollouts.pool.size)
        self.config = RunConfig(request, training, self.pace)
        self.fingerprint = EnvFingerprint(code_files(config), facts.time_limit)
        self._checkpoints = Checkpoints(self.folder.checkpoints, row_bytes(facts.spec, config.replay))

    def follow_sides(self) -> None:
        """If the latest episodes have shown the sides to be wrong, start learning again with the right ones."""
        earlier, spec = self.training, self.interests.sided(self.rollouts.facts.spec)
        if spec == earlier.facts.spec:
            return
        self.policy(self.standing).save(self.folder.path / EARLIER_POLICY)
        log.warning(
            f"{sides_in_words(spec)}. That showed only at step {earlier.steps:,}, so learning starts again. "
            f"The policy so far is in {EARLIER_POLICY}. Set `sides` to name them from the start."
        )
        self._envs.close()
        self._build(self.config.stored, start=None, has_checkpoint=False)
        self.training.follow(earlier)
        self.config.make_due_changes(of_env=False)
        self._checkpoints.clear()
        self.policy(self.standing).save(self.folder.start_path)
        self.save()

    def _load(self, accept_changes: bool) -> dict[str, Any]:
        """Returns the state of the tables."""
        state = self._checkpoints.load(self.training)
        self.load_state_dict(state)
        self._started -= state["seconds"]
        check_tables(self.folder.path)
        if accept_changes:
            self.fingerprint.forget()
        else:
            self.fingerprint.check(self.rollouts, had_failed=read_summary(self.folder.path).get("status") == "failed")
        return dict(state["records"])

    @property
    def seconds(self) -> float:
        """Over all of the run's invocations."""
        return clock.seconds() - self._started

    @property
    def standing(self) -> Choice:
        """The champions as the latest duels have left them."""
        return Choice(self.training.best())

    def policy(self, choice: Choice) -> Policy:
        policy = champion_policy(self.training, choice)
        policy._opponents = self._opponents
        return policy

    def save(self) -> None:
        """The config comes first: a checkpoint needs all the changes that it has made."""
        self.folder.write_config(self.config.stored)
        state = self.state_dict() | {"records": self.records.state_dict(), "seconds": self.seconds}
        self._checkpoints.save(state, self.training.replay)
        standing = self.standing
        write_policy(self.policy(standing), self.folder.path)
        self.write_summary("running", standing)

    def write_summary(self, status: str, choice: Choice, test: Test = UNTESTED) -> dict[str, Any]:
        summary = summarise(self.training, choice, status, self.seconds, test)
        return self.folder.write_summary(
            summary if status == "running" else summary | looking_back(self.training, self.folder.path)
        )
