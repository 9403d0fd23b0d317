"""A search's running totals."""

from dataclasses import dataclass


@dataclass
class Tally:
    evaluations: int = 0
    attempts: int = 0
    tune_jobs: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    # The calls that wrote a candidate, with their time and cost.
    good_calls: int = 0
    good_calls_s: float = 0.0
    good_calls_usd: float = 0.0
    copies_in_a_row: int = 0
    # Finished attempts since the last new best; and since that or the last change of approach.
    since_best: int = 0
    since_change: int = 0
    # Drafts that are pending or passing, or whose repair passed.
    living_drafts: int = 0
    # Verifier time: for scoring trials, for measuring them again, and for the coming verdict.
    scoring_s: float = 0.0
    remeasuring_s: float = 0.0
    verdict_s: float = 0.0
    repeats: int = 0
    # Challenges that ended unclear.
    unclear_since_best: int = 0
    # The user's additions and rejections, each of which adds to the time for measuring again.
    steered: int = 0
