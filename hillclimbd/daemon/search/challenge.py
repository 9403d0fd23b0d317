"""Decides whether a scored trial becomes the leader, or which runs are needed to tell.

Each step follows from the journal alone, so a restart or a new leader only means asking again.
"""

from dataclasses import dataclass, replace
from typing import Literal

from hillclimb_client.protocol.statistics import median, standard_deviation
from hillclimbd.daemon.search import limits
from hillclimbd.daemon.search.guards import suspicions
from hillclimbd.daemon.search.pairs import Evidence, Pair, pairs_needed
from hillclimbd.daemon.search.remeasuring import MAX_PAIRS, MoreRuns, PairedRuns, withdrawal
from hillclimbd.model.conclusions import Challenge, Standing
from hillclimbd.model.events import CandidateJudged, TrialJudged
from hillclimbd.model.search.candidate import Contender
from hillclimbd.model.search.noise import reach_of_noise
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.search.trial import Trial
from hillclimbd.model.settings import Budget

# The wealth that wins a challenge. Each unclear one since the last win adds as much again, or a
# long run of equal trials would be sure to bring a false win.
_WINNING_WEALTH, _MOST_RAISES = 30, 9
# With fewer pairs, not even a trial that is far behind is shown to be worse.
_FEWEST_PAIRS = 4
# A gain that is sure, but seems too small to count, is measured this often.
_PAIRS_TO_CALL_SLIGHT = 20
# When time runs out, these make a trial the unconfirmed leader. Dropping a real gain costs more
# than building on a neutral change, and the verdict tests the result anyway.
_LIKELY_WEALTH, _LIKELY_DEVIATIONS = 1.5, 0.5
# A challenge may take this many times an even share of the time that is left.
_EVEN_SHARES = 2.5
# The leader is measured anew for screening only while this much of the time is left.
_PLENTY = 2 / 3

Judgement = list[CandidateJudged | TrialJudged]
_Outcome = Literal["better", "worse", "unclear", "unconfirmed"]


@dataclass(frozen=True)
class Allowance:
    """The verifier time that a search has for measuring trials again."""

    total_s: float = 0.0
    left_s: float = 0.0
    # How many trials are likely to come after this one.
    trials_left: float = 0.0
    # How many pairs can run at once.
    at_once: int = 1

    @classmethod
    def of(cls, tree: Tree, budget: Budget, progress: float, at_once: int) -> "Allowance":
        tally, share = tree.tally, budget.remeasure_share
        total_s = max(tally.scoring_s * share / (1 - share), budget.remeasure_floor_s)
        total_s += tally.steered * budget.remeasure_floor_s
        trials_left = (tally.evaluations + 1) * max(1 / max(progress, 1e-3) - 1, 0)
        return cls(total_s, total_s - tally.remeasuring_s, trials_left, at_once)

    def for_challenge(self, pair_s: float, spent_s: float) -> float:
        """Return what is left for a challenge that has taken `spent_s` so far."""
        had_s = self.left_s + spent_s
        share = min(_EVEN_SHARES, (self.trials_left + 2) / 2) / (self.trials_left + 1)
        return max(had_s * share, min(had_s, _FEWEST_PAIRS * pair_s)) - spent_s


def next_step(tree: Tree, contender: Contender, allowance: Allowance) -> MoreRuns | Judgement:
    """Return runs to make or events to record. Ask again until the trial is settled."""
    leader = tree.leader
    if leader and (withdrawn := withdrawal(tree, leader)):
        return [withdrawn]
    score = contender.trial.outcome(tree.problem)[1]
    if score is None or contender.candidate.rejected or not tree.problem.measures_again:
        return judgement(tree, contender, None)
    hopeful = replace(contender.trial, score=score, standing=limits.at_best(tree, contender))
    step = leader and _Challenger(tree, contender, hopeful, leader, allowance).next_step()
    if isinstance(step, MoreRuns):
        return step
    hopeful.challenge = step
    matters = tree.problem.named_metrics and (tree.leads(hopeful) or tree.front.admits(hopeful))
    left_s = allowance.left_s if allowance.total_s else None
    runs = limits.more_runs(tree, contender, left_s) if matters else None
    return runs or judgement(tree, contender, step)


@dataclass(frozen=True)
class _Challenger:
    tree: Tree
    contender: Contender
    # Its trial with its score, and with the benefit of any doubt about the limits.
    hopeful: Trial
    leader: Contender
    allowance: Allowance

    @property
    def score(self) -> float:
        return self.hopeful.score or 0.0

    def next_step(self) -> MoreRuns | Challenge | None:
        """None means that the two scores decide."""
        own, leaders = self.hopeful, self.leader.trial
        if own.tier > leaders.tier or own.standing.excess != leaders.standing.excess:
            return None
        if not self.tree.is_noisy:
            return self._repeat()
        if not self._has_competed and self._is_far_behind:
            return self._refresh_leader() or self._ended("worse", [])
        return self._compete(PairedRuns.of(self.tree, self.leader, self.contender, "challenge"))

    def _repeat(self) -> MoreRuns | Challenge | None:
        """While nothing has varied, one more run of each would-be leader is all that it takes."""
        ahead = self.tree.beats(replace(self.hopeful, challenge=None), self.leader.trial)
        for each in (self.leader, self.contender)[: 1 + ahead]:
            if each.candidate.written and not each.trial.repeats:
                runs = MoreRuns.of("repeat", each)
                if 2 * self.allowance.left_s >= runs.each_s:
                    return runs
                return self._ended("unconfirmed", [], won=True) if ahead else None
        return None

    def _refresh_leader(self) -> MoreRuns | None:
        """The machine may have slowed down since the leader's last run."""
        allowance, runs = self.allowance, self.leader.trial.confirmations.values()
        is_fresh = runs and next(reversed(runs)).seq > self.contender.trial.runs[0].seq
        if is_fresh or not self.leader.candidate.written:
            return None
        spare_s = allowance.left_s - _PLENTY * allowance.total_s
        return MoreRuns.of("screen", self.leader).within(spare_s, 1)

    def _compete(self, paired: PairedRuns) -> MoreRuns | Challenge:
        tree, pairs = self.tree, paired.pairs
        evidence = Evidence(pairs, tree.objective)
        raises = min(tree.tally.unclear_since_best, _MOST_RAISES)
        if evidence.wealth >= _WINNING_WEALTH * (1 + raises):
            if not self._is_slight(pairs):
                return self._ended("better", pairs, won=self._clears_band(pairs))
            if len(pairs) >= _PAIRS_TO_CALL_SLIGHT:
                return self._ended("unclear", pairs)
        if len(pairs) >= MAX_PAIRS or (len(pairs) >= _FEWEST_PAIRS and evidence.is_hopeless):
            # One that is clearly worse ends soon. Later, having lost says more of luck.
            worse = not evidence.is_enough_to_bet and evidence.estimate().outcome == "worse"
            return self._ended("worse" if worse else "unclear", pairs)

        runs = paired.more
        time_s = self.allowance.for_challenge(runs.each_s, paired.made * runs.each_s)
        # Scarce time goes to trials that look better.
        if not (self._has_competed or self._gain > 0 or time_s >= pairs_needed() * runs.each_s):
            return self._ended("unclear", pairs)
        if paired.keeps_failing:
            return self._out_of_time(pairs, evidence)
        more = runs.within(time_s, min(self.allowance.at_once, _FEWEST_PAIRS))
        return more or self._out_of_time(pairs, evidence)

    def _out_of_time(self, pairs: list[Pair], evidence: Evidence) -> Challenge:
        if not evidence.is_enough_to_bet and (found := evidence.estimate().outcome) != "unclear":
            return self._ended(found, pairs, won=found == "better" and self._clears_band(pairs))
        if len(pairs) > 1:
            likely = evidence.wealth > (_LIKELY_WEALTH if evidence.is_enough_to_bet else 1)
        else:
            noise = standard_deviation(self.tree.noise_sample(self.leader.trial))
            likely = self._gain + evidence.likely_gain > _LIKELY_DEVIATIONS * noise
        if likely and self._clears_band(pairs):
            return self._ended("unconfirmed", pairs, won=True)
        tested = evidence.is_enough_to_bet or (pairs and evidence.likely_gain <= 0)
        return self._ended("unclear" if tested else "unconfirmed", pairs)

    @property
    def _leaders_scores(self) -> list[float]:
        """Not the first, which may be the luck that made it the leader, if there are others."""
        scores = self.leader.trial.recent_scores or [self.leader.trial.adjusted_score]
        return scores[1:] if len(scores) > _FEWEST_PAIRS else scores

    @property
    def _has_competed(self) -> bool:
        """Also against a leader that has since been overtaken."""
        return any(
            each.purpose == "challenge" for each in self.contender.trial.confirmations.values()
        )

    @property
    def _went_further(self) -> bool:
        return self.contender.trial.stages_skipped < self.leader.trial.stages_skipped

    @property
    def _gain(self) -> float:
        """By its first score, over the leader's usual one."""
        gain = self.tree.objective.gain(self.score, median(self._leaders_scores))
        return float("inf") if self._went_further else gain

    @property
    def _is_far_behind(self) -> bool:
        scores = self._leaders_scores
        samples = self.tree.noise_sample(self.leader.trial), self.contender.trial.recent_scores
        reach = max(map(reach_of_noise, samples))
        return self._gain < -reach and self.tree.objective.beats(scores[-1], self.score, reach)

    def _evidence(self, pairs: list[Pair]) -> Evidence:
        """Without pairs, its first score has to do."""
        first = Pair(median(self._leaders_scores), self.score)
        return Evidence(pairs or [first], self.tree.objective)

    def _clears_band(self, pairs: list[Pair]) -> bool:
        clears = self._evidence(pairs).likely_gain > self.tree.noise.band
        return self._went_further or (clears and not self._is_slight(pairs))

    def _is_slight(self, pairs: list[Pair]) -> bool:
        least = self.tree.min_gain and self.tree.min_gain * abs(median(self._leaders_scores))
        return bool(least) and self._evidence(pairs).likely_gain < least

    def _ended(self, outcome: _Outcome, pairs: list[Pair], won: bool = False) -> Challenge:
        leaders = self.leader.trial.adjusted_score
        adjusted = self._evidence(pairs).applied_to(leaders) if self.tree.is_noisy else self.score
        if not won:
            adjusted = max(adjusted, leaders, key=self.tree.objective.loss)
        return Challenge(
            leader=self.leader.candidate.id,
            leader_trial=self.leader.trial.number,
            pairs=len(pairs),
            outcome=outcome,
            won=won,
            adjusted_score=self.score if self._went_further else adjusted,
        )


def judgement(
    tree: Tree, contender: Contender, challenge: Challenge | None, failed_guard: str | None = None
) -> Judgement:
    """`failed_guard` is why a guard fails a trial that has passed."""
    candidate, trial = contender
    status, score, reason = (
        ("failing", None, failed_guard) if failed_guard else trial.outcome(tree.problem)
    )
    standing = Standing() if score is None else limits.standing(tree, contender)
    reason = standing.shortfall or reason
    judged = replace(trial, score=score, challenge=challenge, standing=standing)
    leads, events = tree.leads(judged) and not candidate.rejected, Judgement()
    if trial.number or trial is not candidate.trial:
        events.append(
            TrialJudged(
                search=candidate.search,
                candidate=candidate.id,
                trial=trial.number,
                status=status,
                score=score,
                reason=reason,
                challenge=challenge,
                **dict(standing),
            )
        )
    improves = candidate.score is not None and tree.beats(judged, candidate.trial)
    if trial is candidate.trial or leads or improves:
        about: dict[str, object] = {"trial": trial.number, "leads": leads, "challenge": challenge}
        about |= dict(standing)
        if candidate.files.change:
            first = tree.baseline.trial.score
            ratio = judged.adjusted_score / first if first and score is not None else None
            about["suspicious"] = suspicions(tree, candidate, ratio)
        events.append(candidate.judgement(status, score, reason).model_copy(update=about))
    return events
