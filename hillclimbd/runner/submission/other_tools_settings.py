"""Translating the settings of hillclimb 0.8.2 and AlphaEvolve into ours."""

import difflib
import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.wording import dotted
from hillclimbd.model.base import Count, Model, inline_yaml
from hillclimbd.model.layer_merging import merge, nest
from hillclimbd.model.validation import did_you_mean, validate
from hillclimbd.runner.problems.reading import read_small
from hillclimbd.runner.submission.env_setting import parse_env

_POLICY_KNOBS = {
    "num_drafts": "greedy.drafts",
    "max_debug_depth": "debug_depth",
    "ensemble": "greedy.ensemble",
    "tune_budget": "tuning.budget",
    "tune_parallel": "tuning.parallel",
    "tune_burst": "tuning.burst",
    "num_islands": "evolve.islands",
}
# This is high, because some unsupported knobs have names much like the supported ones.
_TYPO_CUTOFF = 0.88
_KNOB_BLOCKS = ("climber.params", "climber.selector_params", "search.policy_params", "search")
_RENAMED = {
    "backend": "agent",
    "backend_auth": "agent_auth",
    "concurrency": "concurrency.parallel_agents",
    "budget": "budget.total_s",
    "max_duration": "budget.total_s",
    "ensemble.enabled": "greedy.ensemble",
    "climber.tuner_params.seed": "seed",
    "search.n_trials": "evaluation.n_replicates",
    "n_replicates": "evaluation.n_replicates",
    **{f"climber.holdout.{key}": f"holdout.{key}" for key in ("selection", "top_k", "timing")},
    **{
        f"search.{key}": f"evaluation.{key}"
        for key in ("n_replicates", "noise_k", "min_improvement")
    },
    **{f"{block}.{old}": new for block in _KNOB_BLOCKS for old, new in _POLICY_KNOBS.items()},
    **{
        f"{block}.{prefix}_{old}": f"concurrency.{prefix}_agents"
        for block in ("concurrency", "search")
        for prefix in ("parallel", "machine_max")
        for old in ("agents", "operators")
    },
}

_REPLICATE_MODES = {
    "parallel": {"concurrency.parallel_replicates": 0},
    "serial": {"concurrency.parallel_replicates": 1},
}
# Keys of which only some values have a counterpart.
_BY_VALUE: dict[str, dict[str, dict[str, Any]]] = {
    **{f"{b}.replicate_mode": _REPLICATE_MODES for b in ("concurrency", "evaluation", "search")},
    **{f"{b}.debug": {"true": {}, "false": {"debug_depth": 0}} for b in _KNOB_BLOCKS},
    "search.trial_mode": _REPLICATE_MODES,
    "budget.deadline": {"graceful": {}, "hard": {"budget.grace_s": 0}},
    "allow_internet_for_agents": {"true": {}},
    "climber.memory": {"files": {}, "none": {"learning.enabled": False}},
    "climber.tuner": {"optuna": {}},
}

_UNSUPPORTED = (
    *("agent_context", "einsteinarena", "emflow", "pi", "similarity", "store"),
    *("budget.stop_margin_s", "learning.claims_timeout_s", "learning.dir", "learning.tool"),
    *("paths.emflow_runtime_python", "paths.kaggle_bin", "paths.mlebench_data_dir"),
    *("paths.mlebench_python", "sandbox.allow_hosts", "sandbox.local_ports", "routing.distill"),
    *("ensemble", "operators", "search.tuner", "search.tuner_params", "search.policy_params"),
    *("climber.params", "climber.selector_policy", "climber.selector_params", "climber.operators"),
    *("climber.operator_params", "climber.tuner_params", "climber.memory_params"),
    *("climber.prompts", "climber.graph"),
)
_IN_ROUTES = re.compile(r"(routing\.\w+\.)(backend|backend_auth|sampling)(\..*)?")

_CLIMBERS = ("climber", "climber.operator_policy", "climber.loop", "climber.ref", "search.policy")
_STRATEGIES = {"greedy": "greedy", "openevolve": "evolve"}
# Of the files that `hillclimb climber get` writes.
_BUILT_IN_POLICIES = {
    "bb024160085cc98ffa42831dfb37cb29e882e19733515bb46ad8a13157c868dc": "greedy",
    "7fbbfce897bf073d9e75f6bfdd7bdbc9ee57bee0474753b0f35536e42dcaea69": "evolve",
}

OTHER_KEYS = (*_RENAMED, *_BY_VALUE, *_UNSUPPORTED, *_CLIMBERS, "max_programs")


class _Programs(Model):
    max_programs: Count


class TranslatedLayer:
    """One layer of settings under our keys, with a warning for each one that we lack."""

    def __init__(self, document: Mapping[str, Any], source: str, project: Path) -> None:
        self._source = source
        self._project = project
        self.warnings: list[str] = []
        self.layer: dict[str, Any] = {}
        ours: dict[str, Any] = {}
        with suppress(KeyError, ValueError):
            document = {**document, "climber": inline_yaml(document["climber"])}
        for key, value in dotted(document):
            if (translated := self._translate(key, value)) is None:
                ours[key] = value
            else:
                self.layer = merge(self.layer, nest(translated))
        self.layer = merge(self.layer, nest(ours))
        self.warnings = list(dict.fromkeys(self.warnings))

    def _translate(self, key: str, value: Any) -> dict[str, Any] | None:
        """None leaves the key as it is."""
        if key == "env" or key.startswith("env."):
            return parse_env(key, value, self._source)
        if in_route := _IN_ROUTES.fullmatch(key):
            block, name = in_route[1], in_route[2]
            if name in _RENAMED and not block.endswith("distill."):
                return {block + _RENAMED[name]: value}
            return self._unsupported("routing.distill" if "distill" in block else block + name)
        if key in _RENAMED:
            return {} if value is None else {_RENAMED[key]: value}
        if key == "max_programs":
            return self._max_programs(value)
        if key in _CLIMBERS:
            return self._climber(key, value) if value else {}
        if key == "climber.name":  # A label, unless nothing else names the policy.
            return {"strategy": _STRATEGIES[value]} if str(value) in _STRATEGIES else {}
        if key in _BY_VALUE:
            if (known := _BY_VALUE[key].get(written := str(value).lower())) is None:
                self._refuse_typo(f"{key}: {written}", written, _BY_VALUE[key])
            return self._unsupported(f"{key}: {written}") if known is None else known
        if block := next((each for each in _UNSUPPORTED if f"{key}.".startswith(f"{each}.")), ""):
            holder, _, name = key.rpartition(".")
            if holder in _KNOB_BLOCKS:
                self._refuse_typo(key, name, _POLICY_KNOBS, _TYPO_CUTOFF)
            in_use = any(each.startswith(f"{block}.") for each in _RENAMED)
            return self._unsupported(key if in_use else block) if value is not None else {}
        if key.startswith(("climber.", "search.")):
            hint = did_you_mean(key, OTHER_KEYS) or " Remove it."
            raise InvalidArgument(f"{self._source}: unknown key {key}.{hint}")
        return None

    def _refuse_typo(self, what: str, word: str, names: Iterable[str], cutoff: float = 0.7) -> None:
        if nearest := difflib.get_close_matches(word, list(names), n=1, cutoff=cutoff):
            raise InvalidArgument(f"{self._source}: {what} is unknown. Did you mean {nearest[0]}?")

    def _unsupported(self, what: str) -> dict[str, Any]:
        self.warnings.append(f"{self._source}: {what} has no effect in hillclimbd.")
        return {}

    def _max_programs(self, value: object) -> dict[str, Any]:
        """`max_programs` counts the initial program, and `max_evaluations` does not."""
        programs = validate(_Programs, {"max_programs": value}, self._source).max_programs
        if programs < 2:
            raise InvalidArgument(
                f"{self._source}: max_programs counts the first one. Give 2 or more."
            )
        return {"budget.max_evaluations": programs - 1}

    def _climber(self, key: str, value: object) -> dict[str, Any]:
        path = self._project / str(value).partition(":")[0]
        digest = None
        with suppress(InvalidArgument, OSError, ValueError):
            policy = read_small(path / "policy.py" if path.is_dir() else path)
            digest = hashlib.sha256(policy.replace(b"\r\n", b"\n")).hexdigest()
        if digest in _BUILT_IN_POLICIES:
            return {"strategy": _BUILT_IN_POLICIES[digest]}
        words = re.split(r"[.:/]", "/".join(PurePosixPath(str(value).lower()).parts[-2:]))
        strategy = next((_STRATEGIES[word] for word in words if word in _STRATEGIES), None)
        if not (digest or strategy):
            self._refuse_typo(f"{key}: {value}", str(value), _STRATEGIES)
        if digest or not strategy:
            self.warnings.append(
                f"{self._source}: {key} names {value}, which is not a stock policy and is not run."
                f" The strategy is {strategy or 'chosen by --strategy'}."
            )
        return {"strategy": strategy} if strategy else {}
