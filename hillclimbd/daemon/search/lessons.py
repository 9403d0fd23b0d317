"""Lessons for prompts: a bounded list of which changes helped and which did not."""

from collections import deque
from collections.abc import Callable, Iterable

from hillclimb_client.protocol.objective import Rank
from hillclimbd.model.conclusions import Lesson
from hillclimbd.model.search.candidate import Candidate, Contender
from hillclimbd.model.search.noise import reach_of_noise
from hillclimbd.model.search.tree import Tree
from hillclimbd.model.search.trial import Trial

_GAINS = 6
_SETBACKS = 8
_MAX_CHARACTERS = 160


class Lessons:
    """Keeps the gains that reached the best scores, and the latest attempts that gained nothing."""

    def __init__(self, inherited: Iterable[Lesson]) -> None:
        self._gains: list[tuple[Rank, Lesson]] = []
        self._setbacks: deque[Lesson] = deque(maxlen=_SETBACKS)
        self._inherited = [
            each.model_copy(update={"source": "an earlier run"}) for each in inherited
        ]

    def observe(self, candidate: Candidate, tree: Tree) -> None:
        self._forget(lambda source: source == candidate.name)
        if candidate.rejected or not (candidate.by_agent and candidate.evaluated):
            return
        ancestor = tree.scored_ancestor(candidate)
        trial = candidate.trial
        # Its score would look like a gain over one that went further.
        fell_short = (
            ancestor.score is not None and trial.stages_skipped > ancestor.trial.stages_skipped
        )
        passed = candidate.score is not None and not fell_short
        gain = _established_gain(trial, ancestor, tree) if passed else None
        challenge = trial.challenge
        lesson = Lesson(
            source=candidate.name,
            operator=candidate.operator,
            note=candidate.headline[:_MAX_CHARACTERS],
            score=trial.adjusted_score if passed else None,
            gain=gain,
            failure=None if passed else _how_it_failed(candidate),
            unconfirmed=bool(challenge and challenge.outcome == "unconfirmed"),
            remark=_remark(candidate, tree) if passed else "",
        )
        if gain != 0 and tree.beats(trial, ancestor.trial):
            self._gains.append((tree.rank(trial), lesson))
            self._gains = sorted(self._gains, key=lambda entry: entry[0])[:_GAINS]
        else:
            self._setbacks.append(lesson)

    def relearn(self, search: str, tree: Tree) -> None:
        """Start a search's lessons again, after some of its candidates have ceased to count."""
        self._forget(lambda source: source.startswith(f"{search}/"))
        for candidate in (each for each in tree.candidates.values() if each.settled):
            self.observe(candidate, tree)

    def retract_gains(self, search: str) -> None:
        """Drop a search's gains, because its verdict found none."""
        for entry in [each for each in self._gains if each[1].source.startswith(f"{search}/")]:
            self._gains.remove(entry)
            self._setbacks.append(entry[1].model_copy(update={"gain": 0.0}))

    def current(self) -> list[Lesson]:
        """An earlier run's lessons give way to this run's, but keep a third of the room."""
        gains = [lesson for _, lesson in self._gains]
        old_gains = [each for each in self._inherited if _is_gain(each)]
        old_setbacks = [each for each in self._inherited if not _is_gain(each)]
        setbacks = list(reversed(self._setbacks))
        return _blend(gains, old_gains, _GAINS) + _blend(setbacks, old_setbacks, _SETBACKS)

    def _forget(self, is_meant: Callable[[str], bool]) -> None:
        self._gains = [entry for entry in self._gains if not is_meant(entry[1].source)]
        self._setbacks = deque((e for e in self._setbacks if not is_meant(e.source)), _SETBACKS)


def _remark(candidate: Candidate, tree: Tree) -> str:
    standing, names = candidate.trial.standing, [each.name for each in tree.problem.objectives]
    values = ", ".join(f"{n} {value:.6g}" for n, value in standing.metrics.items() if n in names)
    on_front = Contender(candidate, candidate.trial) in tree.front
    remark = f"but {standing.shortfall}" if standing.missed else values and f"with {values}"
    return (remark + ", which put it on the front" * on_front)[:_MAX_CHARACTERS]


def _established_gain(trial: Trial, ancestor: Candidate, tree: Tree) -> float | None:
    """None means that their scores do not compare, and 0 that the change may be noise."""
    if ancestor.score is None or trial.stages_skipped != ancestor.trial.stages_skipped:
        return None
    gain = tree.objective.gain(trial.adjusted_score, ancestor.trial.adjusted_score)
    challenge = trial.challenge
    if challenge and (challenge.won or challenge.leader == ancestor.id):
        return gain if challenge.outcome in ("better", "worse") else 0.0
    if not tree.is_noisy:
        return gain
    # The two have not met in pairs. The leader's many runs show best what noise can do.
    reach = reach_of_noise(tree.noise_sample((tree.best or ancestor).trial))
    return gain if 0 < reach < abs(gain) else 0.0


def _is_gain(lesson: Lesson) -> bool:
    return lesson.score is not None and (lesson.gain is None or lesson.gain > 0)


def _blend(own: list[Lesson], inherited: list[Lesson], room: int) -> list[Lesson]:
    kept = inherited[: max(room - len(own), room // 3)]
    return own[: room - len(kept)] + kept


def _how_it_failed(candidate: Candidate) -> str:
    if candidate.score is not None:
        return "its evaluation stopped at an earlier stage"
    trial = candidate.trial
    failed = trial.failure or trial.failed_tests
    last_line = failed.output.strip().rpartition("\n")[2] if failed else ""
    return f"{candidate.reason} {last_line}".strip()[:_MAX_CHARACTERS]
