"""The fresh episodes that decide a side's champion and `target_return`. `champion.py` has the rule that they feed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from erl import seeds
from erl.config.schema import Config
from erl.play import Episode, Job
from erl.training.champion import Contender, Side, is_clearly_ahead, leader, variance
from erl.training.exploration import Exploration
from erl.training.league import League
from erl.training.source import Outcome, Request, RoundReport, Situation, Source
from erl.training.tournament import Enough, Result, Tournament, mean_return

_URGENCY = 3
"""Multiplies its share while a change of the task has left the champion with no evidence."""


class Evaluation(Source):
    """It plays one tournament at a time, for the first of these reasons that holds.

    1. The champion seems to reach the target, and plays a full evaluation.
    2. A challenger waits, and plays a brief one.
    3. It has saved up the steps for a brief one of the learner and the best finalists. A learner whose exploring
       returns have passed the champion or the target need not wait for that.
    """

    saved = ("steps", "_count", "_regular_steps", "_learner_claim", "_reason")

    def __init__(
        self,
        config: Config,
        side: Side,
        sides: int,
        league: League,
        exploration: Exploration,
        on_challenge: Callable[[Contender], None],
    ) -> None:
        """`on_challenge` is told of each challenger that has played."""
        self.key = f"evaluation {side.index}"
        self._side = side
        self._league = league
        self._champion = side.champion
        self._exploration = exploration
        self._on_challenge = on_challenge
        self._settings = settings = config.evaluation
        self._brief = Enough(1, settings.brief_steps)
        self._full = Enough(settings.episodes, settings.steps)
        self._share = config.evolution.trial_share / sides
        self.target = math.inf
        self._seed = seeds.derive(config.seed, "evaluation", side.index)
        self._count = 0
        self._regular_steps = 0
        self._learner_claim = -math.inf
        self._tournament: Tournament | None = None
        self._reason = ""
        self._entrants: list[Contender] = []
        self._confirmed: list[Contender] = []
        """The one who last played for the target, with those episodes alone as its evidence."""

    @property
    def reached(self) -> Contender | None:
        """Whoever has borne the target out."""
        for contender in self._confirmed:
            error = math.sqrt(variance([contender.evidence]) / max(1, len(contender.evidence)))
            if contender.mean - self._settings.standard_errors * error >= self.target:
                return contender
        return None

    def plan(self, now: Situation) -> list[Request]:
        if self._tournament is None:
            self._begin(now)
        if self._tournament is None:
            return []
        wanted = self._tournament.next_episodes()
        return [Request(self._job(self._entrants[k], seed), "trial", k) for k, seed in wanted]

    def _job(self, entrant: Contender, seed: int) -> Job:
        return self._league.trial(self._side.index, entrant.player, seed, sampling=entrant.sampling)

    def forget(self) -> None:
        self._tournament, self._entrants, self._confirmed = None, [], []
        self._learner_claim = -math.inf
        self._champion.forget()
        self._side.records.forget()

    def _begin(self, now: Situation) -> None:
        champion, enough = self._champion, self._brief
        if champion.measured is not None and champion.mean >= self.target:
            self._reason, self._entrants, enough = "target", [champion.measured], self._full
        elif champion.challenger is not None:
            self._reason, self._entrants = "challenge", [champion.challenger]
        else:
            self._reason, self._entrants = "regular", self._regular_entrants(now)
        if self._entrants:
            self._count += 1
            seed = seeds.derive(self._seed, "tournament", self._count)
            self._tournament = Tournament.of(len(self._entrants), seed, enough)

    def _regular_entrants(self, now: Situation) -> list[Contender]:
        """The finalist with the highest mean plays as well as the leader, so that its luck is found out."""
        champion = self._champion
        finalists = list(dict.fromkeys(filter(None, [champion.rival, *champion.finalists[:1]])))
        cost = (len(finalists) + 1) * max(self._brief.steps, now.longest_episode)
        claim = self._exploration.recent_return(self._side.index)
        bar = min(self.target, champion.rival.mean if champion.rival else math.inf)
        if claim >= bar and claim > self._learner_claim + self._side.records.margin:
            self._learner_claim = claim
        elif self._regular_steps + cost > self._share * now.steps * (_URGENCY if champion.is_in_doubt else 1):
            return []
        return [*filter(None, [champion.latest()]), *finalists]

    def record(self, outcomes: Sequence[Outcome], report: RoundReport) -> None:
        tournament, champion = self._tournament, self._champion
        assert tournament is not None
        for request, episode, _ in outcomes:
            tournament.record(request.tag, request.job, episode, self._side.agents, report.steps)
            self._regular_steps += episode.steps * (self._reason == "regular")
        if not tournament.is_over:
            return
        first, results = self._entrants[0], tournament.results[0]
        if self._reason == "regular" and first.source == "learner" and not first.evidence:
            note_learner(self._side, first, results, self._exploration.steps, report)
        else:
            champion.add(first, results)
        for entrant, own in zip(self._entrants[1:], tournament.results[1:], strict=True):
            champion.add(entrant, own)
        if self._reason == "target":
            self._confirm(first, results)
        if self._reason == "challenge":
            champion.challenger = None if champion.challenger is first else champion.challenger
            self._on_challenge(first)
        self._tournament, self._entrants = None, []

    def _confirm(self, contender: Contender, results: Sequence[Result]) -> None:
        """An actor that plays for the target again adds to its episodes. Those replace the ones that chose it."""
        if not any(contender.player.equals(own.player) for own in self._confirmed):
            self._confirmed = [replace(contender, evidence=[])]
        self._confirmed[0].add(results)
        contender.evidence = list(self._confirmed[0].evidence)

    def final(self, learners: Sequence[Contender], play: Callable[[list[Job]], list[Episode]], steps: int) -> Contender:
        """The champion by one full evaluation, which changes no state. `learners` are the learner's forms, if any.

        All play who are not clearly behind another finalist. A tie goes to the first of `learners`, unless it had
        lost the title. Then the highest mean wins.
        """
        champion, errors = self._champion, self._settings.standard_errors
        others = [own for own in champion.finalists if not is_clearly_ahead(champion.finalists[0], own, errors)]
        entrants: list[Contender] = []
        for own in [*learners, *filter(None, [champion.rival, champion.challenger]), *others]:
            if not any(own.player.equals(other.player) and own.sampling is other.sampling for other in entrants):
                entrants.append(replace(own, evidence=[]))
        if len(entrants) < 2:
            return champion.holder()
        tournament = Tournament.of(len(entrants), seeds.derive(self._seed, "final"), self._full)
        while wanted := tournament.next_episodes():
            jobs = [self._job(entrants[k], seed) for k, seed in wanted]
            for (k, _), job, episode in zip(wanted, jobs, play(jobs), strict=False):
                tournament.record(k, job, episode, self._side.agents, steps)
        for entrant, results in zip(entrants, tournament.results, strict=True):
            entrant.add(results)
        if not learners:
            return leader(entrants, errors)
        benefit_of_doubt = 0.0 if champion.rival else errors
        ahead = [own for own in entrants if is_clearly_ahead(own, entrants[0], benefit_of_doubt)]
        return max(ahead, key=lambda own: own.mean, default=entrants[0])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "champion": self._champion.state_dict(self._entrants),
            "records": self._side.records.state_dict(),
            "tournament": self._tournament and vars(self._tournament),
            "confirmed": [vars(contender) for contender in self._confirmed],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._entrants = self._champion.load_state_dict(state["champion"])
        self._side.records.load_state_dict(state["records"])
        self._tournament = state["tournament"] and Tournament.from_state(state["tournament"])
        self._confirmed = list(map(Contender.from_state, state["confirmed"]))


def note_learner(
    side: Side, learner: Contender, results: Sequence[Result], own_steps: int, report: RoundReport
) -> None:
    """The learner's actor has played without noise, in a generation or an evaluation."""
    side.champion.learner = learner
    side.champion.add(learner, results)
    side.records.note_learner(mean_return(results), own_steps, is_noiseless=True)
    report.metrics[side.column("learner_return")] = mean_return(results)
