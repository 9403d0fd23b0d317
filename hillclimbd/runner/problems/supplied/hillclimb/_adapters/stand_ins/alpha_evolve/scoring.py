"""The helpers with which an evaluator words a result or a failure."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

HARD_PENALTY = -1e9
SOFT_PENALTY_UNIT = -1e3
MAX_INSIGHT_CHARS = 2000


def hard_penalty() -> float:
    return HARD_PENALTY


def soft_penalty(failures: float, unit: float = SOFT_PENALTY_UNIT) -> float:
    if not (0 < failures < math.inf and unit < 0):
        raise ValueError(f"{failures} failures at {unit} each make no penalty")
    return failures * unit


def finite_score(value: float, metric: str = "") -> float:
    return float(value) if math.isfinite(value) else HARD_PENALTY


def insight(label: str, text: str) -> dict[str, str]:
    return {"label": label, "text": text[:MAX_INSIGHT_CHARS]}


def build_evaluation(
    scores: Mapping[str, float | None], insights: Sequence[Mapping[str, str]] | None = None
) -> dict[str, Any]:
    listed = [{"metric": name, "score": value} for name, value in scores.items()]
    remarks = {"insights": {"insights": list(map(dict, insights))}} if insights else {}
    return {"scores": {"scores": listed}, **remarks}
