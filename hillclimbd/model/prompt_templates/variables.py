"""The shape of the data that templates get, against which a user's own are checked.

A dict has these keys, a list has such items, and None is any value. daemon/search/prompts.py makes
the data, and docs/extending.md describes it.
"""

from typing import Any


def _fields(names: str, **shaped: object) -> dict[str, Any]:
    return dict.fromkeys(names.split()) | shaped


_CHALLENGE = _fields("leader leader_trial pairs outcome won adjusted_score")
_CANDIDATE = _fields(
    "id operator score stages_skipped metrics shortfall note", challenge=_CHALLENGE
)
_REPLICATE = _fields(
    "error wall_s denials disturbed metrics report output", overload=_fields("mark load cpus")
)
_REPOSITORY = _fields(
    "goal setup build test bench profile edit metric subfolder scored_by same_output cases holdout"
    " reviewed named"
)

ATTEMPT = _fields(
    "operator pivot instruction hints bans tuning direct_model is_short",
    problem=_fields(
        "description contract interface metric direction n_replicates result solution tests holdout"
    ),
    repository=_REPOSITORY,
    limits=_fields("time_s cpus memory_bytes disk_bytes gpus network tries"),
    parent=_CANDIDATE
    | _fields("failed failed_tests reason params_error scores", replicate=_REPLICATE),
    best=[_CANDIDATE],
    front=[_CANDIDATE],
    misses=[_CANDIDATE],
    lessons=[_fields("source operator note score gain failure unconfirmed remark")],
    require=[_fields("name comparison bound relative")],
    objectives=[_fields("name higher_is_better")],
)
REVIEW = _fields("trimmed bans", repository=_REPOSITORY)
# What a template gets from the one that includes it.
OF_INCLUDED = _fields("", candidate=_CANDIDATE, replicate=_REPLICATE)
