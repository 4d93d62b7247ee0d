"""When a side's duels are played, and what follows from them: the incumbent, records and `target_return`."""

import math
from collections.abc import Sequence

from erl import seeds
from erl.config.schema import Config
from erl.play import Job, Played
from erl.state import Saved
from erl.training.champion import Champion, Side
from erl.training.duel import Contender, Duel, Length, Score
from erl.training.exploration import Exploration
from erl.training.league import League
from erl.training.shares import Records
from erl.training.source import Outcome, Request, RoundReport, Situation, Source
from erl.training.teaching import Teaching


class Evaluation(Source):
    """In a duel the incumbent meets the learner's latest actor, and any member who waits.

    One is played when `evolution.trial_share` has saved up its steps, or at once if someone claims a record.
    A champion whose mean reaches the target plays a full evaluation alone, which has to bear that out.
    """

    champion: Saved[Champion]
    records: Saved[Records]
    reached: Saved[Contender | None]
    """Whoever has borne the target out."""
    _duel: Saved[Duel | None]
    _is_for_target: Saved[bool]
    _duels: Saved[int]
    _learner_claim: Saved[float]

    def __init__(
        self,
        config: Config,
        side: Side,
        sides: int,
        league: League,
        exploration: Exploration,
        teaching: Teaching | None,
    ) -> None:
        """With no population there is no `teaching`."""
        self.champion, self.records = side.champion, side.records
        self._side, self._league, self._exploration, self._teaching = side, league, exploration, teaching
        self._settings = config.evaluation
        self._share = config.evolution.trial_share / sides
        self._seed = seeds.derive(config.seed, "evaluation", side.index)
        self._target = math.inf
        self.reached = self._duel = None
        self._is_for_target = False
        self._duels = 0
        self._learner_claim = -math.inf

    def aim_at(self, target: float) -> None:
        self._target = target
        if self.reached is not None and self.reached.mean < target:
            self.reached = None

    def plan(self, now: Situation) -> list[Request]:
        self._duel = duel = self._duel or self._next_duel(now)
        if duel is None:
            return []
        return [Request(self.job(duel.entrants[k], seed), "trial", k) for k, seed in duel.next_episodes()]

    def job(self, entrant: Contender, seed: int) -> Job:
        return self._league.trial(self._side.index, entrant.player, seed, sampling=entrant.sampling)

    def forget(self) -> None:
        self.reached = self._duel = None
        self._learner_claim = -math.inf
        self.champion.forget()
        self.records.forget()

    def _next_duel(self, now: Situation) -> Duel | None:
        champion, settings = self.champion, self._settings
        seed = seeds.derive(self._seed, "duel", self._duels)
        self._is_for_target = champion.mean >= self._target
        if champion.measured is not None and self._is_for_target:
            full = Length(settings.episodes, settings.steps)
            return Duel([champion.measured], seed, full, full, settings.standard_errors)
        brief, full = Length(2, settings.brief_steps), Length(2, settings.steps)
        if champion.luck.seeds_matter is False:
            brief = full = Length(1, 0)
        entrants = [own for own in (champion.incumbent, champion.latest(), champion.challenger) if own is not None]
        cost = len(entrants) * max(brief.steps, brief.episodes * now.longest_episode)
        if not entrants or not (self._has_claim() or self.steps + cost <= self._share * now.steps):
            return None
        return Duel(entrants, seed, brief, full, settings.standard_errors, champion.luck.variance)

    def _has_claim(self) -> bool:
        """A member's fitness looks like a record, or the learner seems to have passed the champion or the target."""
        member, other = self.champion.challenger, self.champion.other_than_learner
        can_be_beaten = not any(own.is_mixed for own in (self.champion.incumbent, self.champion.learner) if own)
        if member and can_be_beaten and (self.records.beats_everyone(member.mean) or member.mean >= self._target):
            return True
        claim = self._exploration.recent_return(self._side.index)
        has_passed = claim >= self._target or (other is not None and not claim < other.mean)
        if is_new := has_passed and claim > self._learner_claim + self.records.margin:
            self._learner_claim = claim
        return is_new

    def teaches(self, request: Request, played: Played) -> bool:
        assert self._duel is not None
        return self._duel.entrants[request.tag].is_member and self._side.is_beyond_learner(request.job, played)

    def record(self, outcomes: Sequence[Outcome], report: RoundReport) -> None:
        duel = self._duel
        assert duel is not None
        for (job, _, entrant), played, _ in outcomes:
            duel.scores[entrant].append(Score.of(job, played, self._side.agents))
        if duel.next_episodes():
            return
        self._duel, self._duels = None, self._duels + 1
        for scores in duel.scores:
            self.champion.luck.note_seeds(scores)
        if (variance := duel.own_variance()) is not None:
            self.champion.luck.note_variance(variance)
        self._conclude_target(duel) if self._is_for_target else self._conclude(duel, report)

    def _conclude_target(self, duel: Duel) -> None:
        champion, measured = self.champion, duel.measured(0)
        is_sound = not any(math.isnan(score.episode_return) for score in duel.scores[0])
        self.reached = measured if is_sound and measured.mean >= self._target else None
        measured = measured if is_sound else Contender(measured.player, measured.source, measured.ancestry)
        if champion.other_than_learner is None:
            champion.learner = measured
        else:
            champion.incumbent = measured

    def _conclude(self, duel: Duel, report: RoundReport) -> None:
        """Whoever leads takes the title, and a tie goes to the defender."""
        champion, everyone = self.champion, range(len(duel.entrants))
        challengers = everyone[champion.incumbent is not None :]
        learner = next((k for k in challengers if duel.entrants[k].source == "learner"), None)
        member = next((k for k in challengers if k != learner), None)
        winner = duel.best_of(everyone)
        champion.incumbent = duel.measured(winner)
        champion.incumbent_is_better = learner is None or duel.is_better(winner, learner)
        if learner is not None:
            self._side.note_learner(duel.measured(learner), self._exploration.steps, report)
            if self._teaching and duel.is_better(winner, learner, self.records.margin):
                self._teaching.recover_from(duel.entrants[winner])
        if member is not None:
            if champion.challenger and champion.challenger.player.equals(duel.entrants[member].player):
                champion.challenger = None
            others = (other for other in everyone if other != member)
            if self._teaching and all(duel.is_better(member, other, self.records.margin) for other in others):
                self._teaching.note_record(duel.measured(member))

    def closing_duel(self, learners: Sequence[Contender], fewest_seeds: int = 2) -> Duel:
        """For a test, a stop or the end. It changes nothing here. `learners` are the learner's forms, if any."""
        champion, settings, entrants = self.champion, self._settings, list[Contender]()
        for own in [*learners, *filter(None, [champion.incumbent, champion.challenger])] or [champion.start]:
            if not any(own.player.equals(other.player) and own.sampling is other.sampling for other in entrants):
                entrants.append(own)
        brief, full = Length(fewest_seeds, settings.brief_steps), Length(settings.episodes, settings.steps)
        seed = seeds.derive(self._seed, "closing duel")
        return Duel(
            entrants, seed, brief, full, settings.standard_errors, champion.luck.variance, ends_when_clear=False
        )


def champion_of(duel: Duel) -> Contender:
    """Of a closing duel. A learner who defends has to be clearly beaten."""
    beats = duel.is_better if duel.entrants[0].source == "learner" else duel.leads
    return duel.measured(duel.best_of([k for k in range(1, len(duel.entrants)) if beats(k, 0)] or [0]))
