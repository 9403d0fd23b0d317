"""Suite files, which list several submissions."""

import os
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field, model_validator

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.wording import dotted, parse_setting
from hillclimbd.model import project_steps
from hillclimbd.model.base import Model, Names, Word
from hillclimbd.model.validation import validate, without_blanks
from hillclimbd.runner.problems.reading import read_mapping

_MAX_ENTRIES = 1000


class _Entry(Model):
    target: Word = Field(min_length=1)
    name: Word | None = None
    seed_from: Names = Field(default_factory=list)
    set: Names | dict[str, Any] = Field(default_factory=list)
    n_replicates: Any = None
    # These are checked along with the other settings.
    agent: Any = Field(default=None, validation_alias=AliasChoices("agent", "backend"))
    model: Any = None
    budget: Any = None
    climber: Any = None
    parallel_agents: Any = Field(
        default=None, validation_alias=AliasChoices("parallel_agents", "parallel_operators")
    )

    @model_validator(mode="before")
    @classmethod
    def _target_alone(cls, value: object) -> object:
        return without_blanks(cls, value) if isinstance(value, dict) else {"target": value}


class _Suite(Model):
    suite_id: Word | None = None
    climber: Any = None
    problems: list[_Entry] = Field(min_length=1, max_length=_MAX_ENTRIES)


def read_suite(call: project_steps.ReadSuite) -> project_steps.Suite:
    path = Path(call.project, call.file)
    document = read_mapping(path) if os.path.isfile(path) else {}
    if "metric" in document or not {"problems", "target"} & set(document):
        return project_steps.Suite(entries=[], warnings=[])
    if "problems" not in document:
        label = {"suite_id": document.pop("suite_id", None)}
        document = label | {"problems": [document]}
    suite = validate(_Suite, document, str(path), _Entry.model_fields)
    ignored = any(entry.n_replicates is not None for entry in suite.problems)
    return project_steps.Suite(
        entries=[_submission(entry, suite, path, call.project) for entry in suite.problems],
        warnings=[f"{path}: n_replicates has no effect: the problem decides that."] * ignored,
    )


def _submission(entry: _Entry, suite: _Suite, path: Path, here: str) -> project_steps.SuiteEntry:
    stated = {
        "agent": entry.agent,
        "model": entry.model,
        "budget": entry.budget,
        "climber": entry.climber or suite.climber,
        "concurrency": entry.parallel_agents,
    }
    settings = {key: value for key, value in dotted(stated) if value is not None}
    if isinstance(entry.set, dict):
        settings |= dotted(entry.set)
    for line in entry.set if isinstance(entry.set, list) else ():
        if "=" not in line:
            raise InvalidArgument(f"{path}: set takes KEY=VALUE, such as seed=1, not {line!r}.")
        settings.update([parse_setting(line)])
    beside = path.parent / entry.target
    is_beside = os.path.exists(beside) and not os.path.exists(Path(here, entry.target))
    label = suite.suite_id and f"{suite.suite_id}-{Path(entry.target).name}"
    seeds = [seed if seed.startswith("~") else str(path.parent / seed) for seed in entry.seed_from]
    return project_steps.SuiteEntry(
        problem=str(beside) if is_beside else entry.target,
        name=entry.name or label,
        settings=settings,
        seeds=seeds,
    )
