"""How a run went, in the words that its closing lines, its curve and a report all use."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import stdev
from typing import Any, NamedTuple

import numpy as np

from erl.runs.files.table import duration, figure, series
from erl.training.shares import guaranteed_share
from erl.training.training import Training

Rows = Sequence[Mapping[str, str]]
MAKERS = {"learner": "the learner", "population": "the population", "island": "the population's island"}
YARDSTICKS = {"random_return": "random play scores", "reward_threshold": "the env counts as solved at"}
FATES = ["elite", "selected", "dropped"]
"""Of an injected actor."""
_PARTS, _LAST_PARTS, _NEARLY = 10, 3, 0.95

_OPPONENTS = {"random": "random play", "pool": "past champions", "opponents": "the fixed opponents"}


def random_return(rows: Rows, warm_up_steps: int) -> float | None:
    """The warm-up's mean return, from metrics.csv."""
    steps, returns = series(rows, "episode_return")
    random = returns[: steps.searchsorted(warm_up_steps, "right")]
    return float(random.mean()) if len(random) else None


def flat_since(rows: Rows) -> int | None:
    """The step by which the last lesson's returns had made 95% of their gain. None if that was in its last 30%.

    The champion's return is only as fresh as its last evaluation, so the learner's exploring one counts where higher.
    """
    rows = [row for row in rows if row.get("lesson") == rows[-1].get("lesson")]
    names = ["rating"] if rows and rows[-1].get("rating") else ["champion_return", "exploration_return"]
    lines = [line for line in (series(rows, name) for name in names) if len(line[0])]
    if not lines:
        return None
    steps = series(rows, "steps")[0]
    ends = np.linspace(steps[0], steps[-1], _PARTS + 1)[1:]
    best = np.full(_PARTS, np.nan)
    for played_at, returns in lines:
        parts = ends.searchsorted(played_at)
        for part in np.unique(parts):
            best[part] = np.fmax(best[part], returns[parts == part].mean())
    nearly_best = np.nanmax(best) - (1 - _NEARLY) * (np.nanmax(best) - np.nanmin(best))
    reached = int(np.argmax(best >= nearly_best))
    return int(steps[steps <= ends[reached]][-1]) if reached < _PARTS - _LAST_PARTS else None


def with_error(returns: Sequence[float | None], mean: float) -> str:
    sound = [value for value in returns if value is not None and not math.isnan(value)]
    error = f" ± {figure(stdev(sound) / math.sqrt(len(sound)))}" if len(sound) > 1 else ""
    return f"{figure(mean)}{error} (standard error, {len(sound)} fresh episode{'s' * (len(sound) != 1)})"


def lead_over_baseline(summaries: Sequence[Mapping[str, Any]]) -> str:
    """The mean difference on the same seeds, with its standard error: over the runs, or over one run's episodes."""
    of_runs = []
    for summary in summaries:
        pairs = zip(summary["test_returns"], summary["baseline_returns"], strict=False)
        of_runs.append([ours - theirs for ours, theirs in pairs if ours is not None and theirs is not None])
    leads = of_runs[0] if len(of_runs) == 1 else [float(np.mean(own)) for own in of_runs if own]
    error = f" ± {figure(stdev(leads) / math.sqrt(len(leads)))}" if len(leads) > 1 else ""
    return f"{figure(float(np.mean(leads)))}{error}" if leads else "-"


def baseline_words(summary: Mapping[str, Any]) -> str:
    """Or nothing."""
    if summary.get("baseline_return") is None:
        return ""
    lead = lead_over_baseline([summary])
    return f"Baseline: {figure(summary['baseline_return'])}. The policy's return less that, seed by seed: {lead}"


def yardsticks(summary: Mapping[str, Any]) -> str:
    """What to compare the test return with, or nothing."""
    known = {words: summary[key] for key, words in YARDSTICKS.items() if summary.get(key) is not None}
    return "; ".join(f"{words} {figure(value)}" for words, value in known.items())


def trend(summary: Mapping[str, Any]) -> str:
    if "flat_since" not in summary or "shortfall" in summary:  # too short a run has none
        return ""
    return "still rising" if summary["flat_since"] is None else f"flat since step {summary['flat_since']:,}"


def maker(summary: Mapping[str, Any]) -> str:
    source = summary.get("champion_source", "")
    is_untrained = source not in MAKERS or (source == "learner" and summary.get("updates") == 0)
    return "nobody: it is the policy that the run began with" if is_untrained else MAKERS[source]


def caption(summary: Mapping[str, Any]) -> str:
    tested = f"test return {figure(summary.get('test_return'))}" * bool(summary.get("test_returns"))
    return ", ".join(filter(None, [tested, trend(summary), f"saved policy made by {maker(summary)}"]))


class Share(NamedTuple):
    hits: int
    total: int

    def __str__(self) -> str:
        return f"{self.hits:,} of {self.total:,}" if self.total else "-"


class Evolution(NamedTuple):
    """What injection, critic-guided mutation and novelty did."""

    survived: Share
    """Of the generations that the learner was injected into, those in which it survived selection."""
    guided: Share
    """Of the critic-guided children that met their parents' seeds, those that beat them."""
    unguided: Share
    steered: Share
    """Of the generations with novelty search, those in which it helped to choose parents."""

    @classmethod
    def of(cls, generations: Rows) -> "Evolution":
        fates = Counter(row["injected"] for row in generations if row.get("injected"))
        weights = series(generations, "reward_weight")[1]
        wins = operator_wins(generations)
        guided = [share for name, share in wins.items() if name.startswith("critic_guided")]
        unguided = [share for name, share in wins.items() if not name.startswith("critic_guided")]
        survived = Share(fates.total() - fates["dropped"], fates.total())
        return cls(survived, _summed(guided), _summed(unguided), Share(int((weights < 1).sum()), len(weights)))


def operator_wins(generations: Rows) -> dict[str, Share]:
    """By operator, the children that beat their parents, of those that could be compared with them."""
    columns = {column for row in generations for column in row if column.startswith("compared/")}
    names = sorted(column.removeprefix("compared/") for column in columns)

    def total(column: str) -> int:
        return int(series(generations, column)[1].sum())

    return {name: Share(total(f"successes/{name}"), total(f"compared/{name}")) for name in names}


def _summed(shares: Sequence[Share]) -> Share:
    return Share(sum(share.hits for share in shares), sum(share.total for share in shares))


def evolution_words(generations: Rows) -> list[str]:
    """From generations.csv."""
    did, words = Evolution.of(generations), []
    if did.survived.total:
        words.append(f"Injection: the learner survived selection in {did.survived} generations")
    if did.guided.total:
        others = f"; of the others, {did.unguided}" if did.unguided.total else ""
        words.append(f"Critic-guided mutation: {did.guided} children beat their parents{others}")
    if did.steered.total:
        weight = 1 - series(generations, "reward_weight")[1].min()
        most = f", with up to {weight:.0%} of the weight" if did.steered.hits else ""
        words.append(f"Novelty: it helped to choose parents in {did.steered} generations{most}")
    return words


def closing_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    status = summary["status"].replace("_", " ").capitalize()
    yield f"{status}: {summary['steps']:,} steps in {duration(summary['seconds'])}"
    if left := summary.get("lessons_left"):
        yield f"The run ended {left} lesson{'s' * (left > 1)} before its last, on which it was tested"
    yield from _test_lines(summary)
    if summary.get("rating"):  # it is 0 until a game has been rated
        yield f"Rating: {summary['rating']:,.0f} (Elo, with random play at 0)"
    if words := trend(summary):
        yield f"Trend: {words}"
    if summary["generation"]:
        yield f"Generations: {summary['generation']:,}, in {summary['population_steps']:,} of the steps"
    yield f"The saved policy was made by {maker(summary)}"


def _test_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    for side, own in summary.get("sides", {"": summary}).items():
        if own.get("test_return") is not None:
            whose = f" of {side}" if side else ""
            yield f"Test return{whose}: {with_error(own['test_returns'], own['test_return'])}"
    if words := baseline_words(summary):
        yield words
    if words := yardsticks(summary):
        yield f"For comparison: {words}"
    for kind, games in summary.get("games", {}).items():
        yield f"Against {_OPPONENTS[kind]}: {games['wins']} wins, {games['draws']} draws, {games['losses']} losses"
    if broken := summary.get("broken_test_episodes"):
        yield f"Broken test episodes: {broken}, each counted as the worst"
    if "success_rate" in summary:
        yield f"Success rate: {summary['success_rate']:.0%}"
    if "qd_score" in summary:
        yield f"Elites, on fresh episodes: coverage {summary['coverage']:.0%}, QD score {figure(summary['qd_score'])}"


def shortfall(training: Training, status: str) -> str | None:
    """A sentence, if the run has used up its steps or its time, and its learner or its population never got to work."""
    config, learning = training.config, training.learning
    if status not in ("finished", "time_limit"):
        return None
    episode = training.loop.schedule.longest_episode or training.steps  # at least, if none has ended
    warm_up = training.steps_by_source["warm-up"]
    if training.is_warming_up:
        warm_up = max(warm_up, config.exploration.warmup_steps)
    needs: dict[str, float] = {}
    if learning is not None and learning.can_improve and not learning.updates:
        needs["the learner made no update"] = warm_up + 2 * max(episode, learning.learner.stretch)
    if training.populations and not training.populations[0].evolver.generation:
        needs["no generation finished"] = warm_up + _steps_for_a_generation(training, episode)
    if not needs:
        return None
    enough = max(*needs.values(), 1.2 * training.steps)
    return f"In {training.steps:,} steps, {' and '.join(needs)}. That would take about {_rounded_up(enough):,} steps."


def _steps_for_a_generation(training: Training, episode: int) -> float:
    """The learner goes first. Then comes one turn, and the rest at the population's share."""
    settings = training.config.evolution
    each = max(episode, training.config.evaluation.brief_steps)
    if settings.episodes != "auto":
        each = episode * settings.episodes
    steps = each * max(settings.pop_size, training.facts.slots) * len(training.sides)
    if training.learning is None:
        return steps
    if steps <= settings.turn_steps * training.facts.slots:
        return 2 * steps
    return steps / max(guaranteed_share(settings), 0.01)


def _rounded_up(steps: float) -> int:
    """To two digits."""
    unit = 10 ** max(0, len(str(int(steps))) - 2)
    return int(math.ceil(steps / unit) * unit)
