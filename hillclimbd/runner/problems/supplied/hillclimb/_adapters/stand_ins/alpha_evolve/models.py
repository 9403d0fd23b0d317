"""The messages in which an evaluator returns its result."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any


@dataclass
class _Message:
    def model_dump(self, **_options: Any) -> dict[str, Any]:
        return asdict(self)

    def model_dump_json(self, **_options: Any) -> str:
        return json.dumps(asdict(self), default=float)


@dataclass
class AlphaEvolveEvaluationScore(_Message):
    metric: str
    score: float | None = None


@dataclass
class AlphaEvolveEvaluationScores(_Message):
    scores: list[AlphaEvolveEvaluationScore]


@dataclass
class AlphaEvolveEvaluationInsight(_Message):
    label: str
    text: str


@dataclass
class AlphaEvolveEvaluationInsights(_Message):
    insights: list[AlphaEvolveEvaluationInsight]


@dataclass
class AlphaEvolveProgramEvaluation(_Message):
    scores: AlphaEvolveEvaluationScores
    insights: AlphaEvolveEvaluationInsights | None = None
