"""What a run's searches have learnt, in a fixed size. It takes no model call to make."""

from collections import deque
from collections.abc import Iterable

from hillclimbd.model.findings import Lesson
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.tree import Tree

_GAINS = 6
_SETBACKS = 8
_MAX_CHARACTERS = 160


class Memory:
    """Keeps the gains that reached the best scores, and the latest attempts that gained nothing."""

    def __init__(self, inherited: Iterable[Lesson]) -> None:
        self._gains: list[tuple[float, Lesson]] = []
        self._setbacks: deque[Lesson] = deque(maxlen=_SETBACKS)
        self._inherited = [
            each.model_copy(update={"source": "an earlier run"}) for each in inherited
        ]

    def observe(self, candidate: Candidate, tree: Tree) -> None:
        if not (candidate.by_agent and candidate.trials[0].replicates):
            return
        # A repair's parent has no score, so it is compared with the last one above it that has.
        ancestor = tree.candidates[candidate.parent or "c000"]
        while ancestor.score is None and ancestor.id != "c000":
            ancestor = tree.candidates[ancestor.parent or "c000"]
        before = ancestor.score
        score = candidate.score
        lesson = Lesson(
            source=candidate.name,
            operator=candidate.operator,
            note=candidate.headline[:_MAX_CHARACTERS],
            score=score,
            gain=None if score is None or before is None else tree.problem.gain(score, before),
            failure=_how_it_failed(candidate),
        )
        if score is not None and tree.noise.beats(score, before):
            self._gains.append((tree.problem.rank(score), lesson))
            self._gains = sorted(self._gains, key=lambda entry: entry[0])[:_GAINS]
        else:
            self._setbacks.append(lesson)

    def lessons(self) -> list[Lesson]:
        """An earlier run's lessons give way to this run's, but keep a third of the room."""
        gains = [lesson for _, lesson in self._gains]
        old_gains = [each for each in self._inherited if _is_gain(each)]
        old_setbacks = [each for each in self._inherited if not _is_gain(each)]
        return _blend(gains, old_gains, _GAINS) + _blend(
            list(reversed(self._setbacks)), old_setbacks, _SETBACKS
        )


def _is_gain(lesson: Lesson) -> bool:
    return lesson.score is not None and (lesson.gain is None or lesson.gain > 0)


def _blend(own: list[Lesson], inherited: list[Lesson], room: int) -> list[Lesson]:
    kept = inherited[: max(room - len(own), room // 3)]
    return own[: room - len(kept)] + kept


def _how_it_failed(candidate: Candidate) -> str | None:
    if candidate.score is not None:
        return None
    trial = candidate.trials[0]
    failed = trial.failure or (trial.tests if candidate.status == "failing" else None)
    last_line = failed.output.strip().rpartition("\n")[2] if failed else ""
    return f"{candidate.reason} {last_line}".strip()[:_MAX_CHARACTERS]
