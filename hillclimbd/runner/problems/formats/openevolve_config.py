"""Translating OpenEvolve's `config.yaml` into run settings."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from hillclimbd.model.base import Count, Model, PositiveCount, PositiveDuration, Word
from hillclimbd.model.layer_merging import nest
from hillclimbd.model.machine import Limits
from hillclimbd.model.metrics import CODE_BYTES
from hillclimbd.model.settings import Budget
from hillclimbd.model.validation import validate, without_blanks
from hillclimbd.runner.problems.reading import read_mapping, read_text

_VARIABLE = re.compile(r"\$\{(\w+)\}")
# Local servers are given a word such as "EMPTY".
_SHORTEST_KEY = 12
# OpenEvolve takes any provider but these for a server with OpenAI's API.
_CODING_AGENTS: dict[str | None, str] = {"claude_code": "claude-code", "codex_app_server": "codex"}
_WITHOUT_AGENT = "copilot_cli"
_USUAL_BINS = 10
# Of the files in its template folder, these give the user message.
USER_TEMPLATES = "diff_user.txt", "full_rewrite_user.txt"
_Weight = Annotated[float, Field(ge=0)]


class _Section(Model):
    """OpenEvolve has many more keys, and each release adds some."""

    model_config = ConfigDict(extra="allow")


class _Server(_Section):
    api_base: str | None = None
    api_key: Word | None = None
    provider: Word | None = None

    def route(self) -> dict[str, Any]:
        if agent := _CODING_AGENTS.get(self.provider):
            return {"agent": agent}
        variable = _VARIABLE.fullmatch(self.api_key or "")
        return _stated({"base_url": self.api_base, "api_key_env": variable and variable[1]})


class _Member(_Server):
    name: Word
    weight: _Weight = 1.0


class _Llm(_Server):
    models: list[_Member] = Field(default_factory=list)
    primary_model: Word | None = None
    primary_model_weight: _Weight = 1.0
    secondary_model: Word | None = None
    secondary_model_weight: _Weight = 0.2
    system_message: str | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    max_tokens: PositiveCount | None = None
    timeout: PositiveDuration | None = None

    @property
    def holds_a_key(self) -> bool:
        keys = (each.api_key for each in (self, *self.models))
        return any(len(key) >= _SHORTEST_KEY for key in keys if key and not _VARIABLE.match(key))

    def mix(self) -> list[dict[str, Any]]:
        usable = (m for m in self.models if (m.provider or self.provider) != _WITHOUT_AGENT)
        entries = [{"model": m.name, "weight": m.weight} | m.route() for m in usable]
        if self.provider != _WITHOUT_AGENT:
            entries += [
                {"model": self.primary_model, "weight": self.primary_model_weight},
                {"model": self.secondary_model, "weight": self.secondary_model_weight},
            ]
        return [entry for entry in entries if entry["model"] and entry["weight"]]


class _Prompt(_Section):
    template_dir: str | None = None
    system_message: str | None = None


class _Evaluator(_Section):
    timeout: PositiveDuration = 300
    parallel_evaluations: PositiveCount | None = None
    evaluator_args: dict[str, Any] = Field(default_factory=dict)
    cascade_evaluation: bool = True
    cascade_thresholds: list[float] = Field(default_factory=lambda: [0.5, 0.75, 0.9])


class _Database(_Section):
    num_islands: PositiveCount | None = Field(default=None, le=100)
    feature_dimensions: list[Word] = Field(default_factory=list, max_length=5)
    feature_bins: PositiveCount | dict[Word, PositiveCount] | None = None

    @property
    def features(self) -> list[str]:
        """Its `complexity` is the length of the code. Nothing here measures its `diversity`."""
        names = (each for each in self.feature_dimensions if each != "diversity")
        return [CODE_BYTES if each == "complexity" else each for each in names]

    @property
    def bins(self) -> int | None:
        stated = self.feature_bins
        most = max(stated.values(), default=None) if isinstance(stated, dict) else stated
        return min(most or _USUAL_BINS, 100) if self.features else None


class Config(_Section):
    max_iterations: Count | None = None
    random_seed: Count | None = None
    # Below zero, the run ends at the score in `convergence_threshold` instead.
    early_stopping_patience: int | None = None
    convergence_threshold: float | None = None
    llm: _Llm = _Llm()
    prompt: _Prompt = _Prompt()
    evaluator: _Evaluator = _Evaluator()
    database: _Database = _Database()

    def system_message(self, templates: Path | None) -> str | None:
        """It may be the name of a template. OpenEvolve's own default is not used."""
        stated = self.prompt.system_message, self.llm.system_message
        text = next((each for each in stated if each and each != "system_message"), None)
        named = templates and templates / f"{text or 'system_message'}.txt"
        return read_text(named) if named and os.path.isfile(named) else text

    def run_settings(self, limit_s: float) -> dict[str, Any]:
        """`limit_s` is the time that all stages of an evaluation may take."""
        llm, islands = self.llm, self.database.num_islands
        patience, jobs = self.early_stopping_patience or 0, self.evaluator.parallel_evaluations
        settings: dict[str, object] = {
            "budget.max_evaluations": self.max_iterations,
            "budget.patience": patience if patience > 0 else None,
            "budget.target": self.convergence_threshold if patience < 0 else None,
            "budget.exec_timeout_s": limit_s if limit_s > Budget().exec_timeout_s else None,
            "concurrency.parallel_agents": jobs and min(jobs, Limits().max_concurrency),
            "generation.stall_s": llm.timeout,
            "generation.temperature": llm.temperature,
            "generation.max_output_tokens": llm.max_tokens,
            "seed": self.random_seed,
            "strategy": "evolve" if islands or self.database.features else None,
            "evolve.features": self.database.features or None,
            "evolve.bins": self.database.bins,
            "evolve.islands": islands,
        }
        if mix := llm.mix():
            settings |= {"agent": "openai", "models": mix} | llm.route()
        return nest(_stated(settings))


def read(path: Path | None) -> tuple[Config, list[str]]:
    """Return the file's settings, and warnings about those that have no effect."""
    if path is None:
        return Config(), []
    config = validate(Config, without_blanks(Config, read_mapping(path)), str(path))
    warnings = []
    names = list(_unused(config, ""))
    if config.convergence_threshold is not None and (config.early_stopping_patience or 0) >= 0:
        names.append("convergence_threshold")
    if "diversity" in config.database.feature_dimensions:
        names.append("diversity in database.feature_dimensions")
    if unused := ", ".join(dict.fromkeys(names)):
        warnings.append(f"{path}: these have no effect: {unused}.")
    if any(each.provider == _WITHOUT_AGENT for each in (config.llm, *config.llm.models)):
        warnings.append(
            f"{path}: no agent runs the provider {_WITHOUT_AGENT}, so its models are not used."
            " Choose one with --agent, or give --agent-command CMD."
        )
    if config.llm.holds_a_key:
        warnings.append(
            f"{path}: api_key is not used, and the file is kept from the run, which stores no key."
            " Put the key in OPENAI_API_KEY or in .env."
        )
    return config, warnings


def _unused(block: BaseModel, prefix: str) -> Iterator[str]:
    known = type(block).model_fields
    for key in block.model_extra or ():
        nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.9)
        yield prefix + key + (f" (did you mean {nearest[0]}?)" if nearest else "")
    for name in known:
        value = getattr(block, name)
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, BaseModel):
                yield from _unused(inner, f"{prefix}{name}.")


def _stated(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
