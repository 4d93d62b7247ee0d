"""Validate a study, run what is left of it on a pool, and report on it."""

import json
import logging
import re
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from erl.config.changes import differences
from erl.config.layers import build_config
from erl.config.study import Plan, factors_in, load_study, plan_runs
from erl.errors import EnvError, ErlError, require
from erl.reports import results
from erl.reports.reporting import Report, check_target, report
from erl.runs import resources
from erl.runs.files.folder import Folder, read_summary
from erl.runs.files.table import number, read_table
from erl.runs.opening.parts import build_training, code_files, env_source, open_rollouts
from erl.runs.opening.request import check_runnable, is_complete, stored_config
from erl.runs.records import check_tables
from erl.runs.start.policy import adopted_start, read_start
from erl.settings import Count, Duration, check_callback, checked
from erl.storage import write_atomically, writing
from erl.studies.service import RunService, read_files, write_files
from erl.system.files import turn_at
from erl.system.interrupts import Interrupts
from erl.system.machine import usable_cores, usable_memory
from erl.system.paths import PathLike, check_writable, user_path
from erl.system.plain import untyped
from erl.workers import InlinePool, Pool, ProcessPool, Task

log = logging.getLogger(__name__)
_PROCESS_BYTES = 500_000_000
_TO_RESTART = "move that folder out of the study, which then runs it again"


class Progress(NamedTuple):
    steps: int
    total_steps: int
    finished: int
    failed: int
    runs: int


def ablate(
    envs: Any = None,
    *,
    out: PathLike,
    study: PathLike | None = None,
    jobs: int | None = None,
    shard: str | None = None,
    ray: str | None = None,
    device: str = "auto",
    checkpoint_seconds: float = 60.0,
    tensorboard: bool = False,
    callback: Callable[[Progress], Any] | None = None,
    command: str | None = None,
    **grid: Any,
) -> Report:
    """Start or continue a study in the folder `out`, and report on it.

    `envs` and `grid` are the keys of a study file, such as `pop_sizes`, `num_seeds`, `steps`, `vary` and `set`, and
    override those of `study`. `jobs` runs go at once, by default one for each core. A failed run is in the report.
    `command` is what the report says was run; by default, this call.
    """
    command = checked(command, str | None, "command") or _as_call({"envs": envs, "study": study, **grid, "out": out})
    out = user_path(out, "--out").absolute()
    index, shards = _parse_shard(checked(shard, str | None, "shard"))
    jobs = checked(jobs, Count | None, "jobs")
    ray = checked(ray, str | None, "ray")
    device = str(device)
    checkpoint_seconds = checked(checkpoint_seconds, Duration, "checkpoint_seconds")
    tensorboard = checked(tensorboard or False, bool, "tensorboard")
    check_callback(callback)
    if out.is_file() or Folder(out).holds_run:
        raise ErlError(f"{out} holds something else than a study. Choose another --out.")
    check_writable(out)
    check_target(out)
    spec, home = load_study(study, {"envs": envs} | grid)
    manifest = results.read_manifest(out)
    if "num_seeds" in manifest and "num_seeds" not in spec.model_fields_set:
        spec = spec.model_copy(update={"num_seeds": manifest["num_seeds"]})
    plans = _with_inherited(_rejoin_moved_arms(plan_runs(spec, home, manifest["test_every"]), out), out)
    if tensorboard:
        require("tensorboard", "tensorboard")
    if not ray:
        resources.check_device(device)
    memory, suits_gpu = _validate(plans, out, "cpu" if ray else device)
    mine = plans[index::shards]
    left = [plan for plan in mine if not _is_complete(plan, out)]
    for plan in left:
        _check_continuable(Folder(out / plan.folder))
    size = min(len(left), jobs or max(1, min(usable_cores(), int(0.8 * usable_memory() / (memory + _PROCESS_BYTES)))))
    options = {"device": device, "checkpoint_seconds": checkpoint_seconds, "tensorboard": tensorboard}
    needed = "cpu" if device == "auto" and not suits_gpu else device

    with closing(_open_pool(plans, size, ray, jobs, needed)) as pool:
        with writing(out):
            for plan in plans:
                (out / plan.folder).mkdir(parents=True, exist_ok=True)
        with turn_at(out / ".lock"):  # shards share the folder
            commands = list(dict.fromkeys([*results.read_manifest(out)["commands"], command]))
            manifest |= {"scale": manifest["scale"] | spec.scale, "commands": commands}
            write_atomically(out / results.MANIFEST, json.dumps(manifest))
            for plan in plans:
                results.write_plan(out, plan)
        _Execution(pool, out, mine, options, remote=bool(ray)).run(left, callback)
    with turn_at(out / ".lock"):
        return report(out)


def _as_call(arguments: Mapping[str, Any]) -> str:
    given = [f"{key}={untyped(value)!r}" for key, value in arguments.items() if value is not None]
    return f"erl.ablate({', '.join(given)})"


def _parse_shard(shard: str | None) -> tuple[int, int]:
    """I/N counts from 0 or from 1, as job arrays do: N/N is 0/N."""
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard or "0/1")
    if not match or not 0 < int(match[2]) >= int(match[1]):
        raise ErlError(f"--shard {shard} should be I/N, with I from 0 to N - 1, or from 1 to N.")
    return int(match[1]) % int(match[2]), int(match[2])


def _is_complete(plan: Plan, out: Path) -> bool:
    return is_complete(plan.config, read_summary(out / plan.folder))


def _rejoin_moved_arms(plans: list[Plan], out: Path) -> list[Plan]:
    """An arm keeps its folder when its name changes, as when a file that it varies moves."""
    arms = {plan.folder.parent: plan for plan in plans}
    new = {arm: plan for arm, plan in arms.items() if not (out / arm).exists()}
    moved: dict[Path, Path] = {}
    for file in sorted(out.glob(f"runs/*/*/seed*/{results.PLAN}")) if new else []:
        old = file.parents[1].relative_to(out)
        if old in arms or old in moved.values():
            continue
        stored = results.read_plan(file.parent).get("env"), _factors_today(Folder(file.parent))
        moved |= {arm: old for arm, plan in new.items() if (plan.env, plan.factors) == stored}
    return [
        replace(plan, folder=moved.get(plan.folder.parent, plan.folder.parent) / plan.folder.name) for plan in plans
    ]


def _with_inherited(plans: list[Plan], out: Path) -> list[Plan]:
    """All of an arm's runs keep the defaults with which its first one began."""
    configs = {}
    for arm, plan in {plan.folder.parent: plan for plan in plans}.items():
        begun = (path for path in sorted(out.joinpath(arm).glob("seed*")) if Folder(path).has_config)
        if (first := next(begun, None)) and (stored := build_config(Folder(first).config_path)).inherited:
            plan.layers.inherit(stored)
            configs[arm] = plan.layers.config()
    return [
        replace(plan, config=config.model_copy(update={"seed": plan.config.seed}))
        if (config := configs.get(plan.folder.parent))
        else plan
        for plan in plans
    ]


def _factors_today(folder: Folder) -> dict[str, Any]:
    """A run's factors, with its files where they are now, as far as its config can tell."""
    factors = results.read_plan(folder.path).get("factors", {})
    if folder.has_config:
        factors = factors_in(build_config(folder.config_path), factors)
    return dict(json.loads(json.dumps(factors)))


def _check_continuable(folder: Folder) -> None:
    """Before the study's files change, since a report counts a run that is short of its plan as unfinished."""
    check_writable(folder.path)
    if folder.holds_run:
        stored_config(folder, _TO_RESTART)
        check_tables(folder.path)
        folder.check_continuable(_TO_RESTART)


def _validate(plans: Sequence[Plan], out: Path, device: str) -> tuple[int, bool]:
    """Build each arm in its env, and compare each run with what its folder holds.

    Returns a run's most memory, and whether any run suits a GPU.
    """
    memory, suits_gpu, built, facts = 0, False, set(), {}
    for plan in plans:
        config = plan.config
        try:
            check_runnable(config)
            results.read_plan(out / plan.folder)
            folder = Folder(out / plan.folder)
            if folder.has_config and (changed := differences(build_config(folder.config_path), config)):
                raise ErlError(f"{'; '.join(changed.values())}. Keep the study's settings, or choose another --out.")
            if plan.folder.parent in built or _is_complete(plan, out):
                continue
            built.add(plan.folder.parent)
            start = read_start(config, folder, resuming=True)
            key = repr((env_source(config), config.replay.hindsight, start and start.network.spec))
            is_adopting = start is None and config.init_from is not None and not folder.has_checkpoint
            if key not in facts or is_adopting:
                with closing(open_rollouts(config, 0, None, start=start)) as rollouts:
                    facts[key] = rollouts.facts
                    start = adopted_start(config, rollouts) if is_adopting else start
            blueprint = build_training(config, facts[key], device, not folder.has_checkpoint, start).blueprint
        except ErlError as error:
            raise ErlError(f"in {plan.env}, {plan.folder.parent.name}: {error}") from None
        config = config.for_env(blueprint.spec)
        memory = max(memory, sum(resources.memory_needs(config, blueprint).values()))
        suits_gpu |= config.learner.enabled and config.learner.suits_gpu(blueprint)
    return memory, suits_gpu


def _open_pool(plans: Sequence[Plan], size: int, ray: str | None, jobs: int | None, device: str) -> Pool:
    if not size:
        return InlinePool(RunService)
    if ray is None:
        return ProcessPool(RunService, size)
    from erl.workers.ray_pool import RayPool

    files = {name: code for plan in plans for name, code in code_files(plan.config).items()}
    return RayPool(RunService, ray, jobs, files, device=device)


class _Execution:
    def __init__(self, pool: Pool, out: Path, plans: Sequence[Plan], options: Mapping[str, Any], remote: bool) -> None:
        self.pool, self.out, self.plans, self.options, self.remote = pool, out, plans, dict(options), remote
        self.steps = {plan.folder: read_summary(out / plan.folder).get("steps", 0) for plan in plans}
        self.failed = 0
        self._locks: dict[Path, Folder] = {}

    def run(self, left: Sequence[Plan], callback: Callable[[Progress], Any] | None) -> None:
        waiting, running, interrupts, shown = deque(left), list[tuple[Plan, Task]](), Interrupts(), 0.0
        with interrupts.held():
            while waiting or running:
                while waiting and len(running) < self.pool.size:
                    running.append((waiting[0], self._submit(waiting.popleft())))
                with interrupts.allowed():
                    time.sleep(0.05)
                for plan, task in [pair for pair in running if pair[1].done()]:
                    running.remove((plan, task))
                    if not self._collect(plan, task):
                        waiting.appendleft(plan)
                if callback and (time.monotonic() - shown > 1 or not (waiting or running)):
                    shown = time.monotonic()
                    for plan, _ in running:
                        self._read_steps(plan)
                    ended = len(self.plans) - len(waiting) - len(running)
                    steps, total = sum(self.steps.values()), sum(plan.config.steps for plan in self.plans)
                    callback(Progress(steps, total, ended - self.failed, self.failed, len(self.plans)))

    def _submit(self, plan: Plan) -> Task:
        folder = self.out / plan.folder
        (folder / results.ERROR).unlink(missing_ok=True)
        if not self.remote:
            return self.pool.submit("run", plan.config, folder, self.options)
        self._locks.setdefault(folder, Folder(folder)).lock()
        return self.pool.submit("stretch", plan.config, read_files(folder), self.options)

    def _collect(self, plan: Plan, task: Task) -> bool:
        """Returns whether the run has ended, one way or the other."""
        folder = self.out / plan.folder
        try:
            error = task.result()
            if self.remote:
                error, changed, gone = error
                write_files(folder, changed)
                for name in gone:
                    (folder / name).unlink(missing_ok=True)
        except EnvError as lost:
            error = str(lost)
        if self.remote:
            self._locks.pop(folder).unlock()
        self._read_steps(plan)
        if error is None and self.remote and not _is_complete(plan, self.out):
            return False
        if error is not None:
            self.failed += 1
            write_atomically(folder / results.ERROR, error + "\n")
            log.warning("%s failed, and the study goes on: %s", plan.folder, results.gist(error))
        self.steps[plan.folder] = plan.config.steps
        return True

    def _read_steps(self, plan: Plan) -> None:
        with suppress(ErlError):  # the run itself will say what is wrong with its table
            for row in read_table(self.out / plan.folder / "metrics.csv")[-1:]:
                self.steps[plan.folder] = int(number(row["steps"]))
