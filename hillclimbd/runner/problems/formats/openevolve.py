"""OpenEvolve: an evaluator with `evaluate(program_path)`, and a `config.yaml`."""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.runner.problems.formats import openevolve_config
from hillclimbd.runner.problems.formats.adapted import load_with_adapter, python_sources
from hillclimbd.runner.problems.formats.base import LoadedProblem
from hillclimbd.runner.problems.formats.layout import Layout, by_depth
from hillclimbd.runner.problems.python_source import last_name
from hillclimbd.runner.problems.reading import read_text, small_files

_FITNESS = "combined_score"
_CONFIG_KEY = re.compile(r"^(llm|prompt|evaluator|database|max_iterations) *:", re.MULTILINE)


def load(files: Layout, scoring: Mapping[str, Any]) -> LoadedProblem:
    configs = [files.config] if files.config else _configs(files.folder)
    path = configs[0] if len(configs) == 1 else None
    config, warnings = openevolve_config.read(path)
    if configs[1:]:
        names = ", ".join(map(str, configs))
        warnings.append(f"None of these is read: {names}. Choose one with --config FILE.")
    sources, stated = python_sources(files.folder), config.evaluator
    gates = stated.cascade_thresholds if stated.cascade_evaluation and not files.function else None
    stages = 1 + sum(f"evaluate_stage{n}" in sources for n in (2, 3)[: len(gates or ())])
    limit_s, metric = stated.timeout * stages, _metric(files, sources)

    templates = _template_folder(path, config.prompt.template_dir, warnings)
    options = {"gates": gates, "keywords": stated.evaluator_args}
    flags = [f"--{name}={json.dumps(value, default=str)}" for name, value in options.items()]
    flags += [f"--function={files.function}"] if files.function else []
    flags += [f"--metric={metric}"] if metric not in (None, _FITNESS) else []
    if stages > 1 and "time_limit_s" not in scoring:
        flags.append(f"--stage-limit={stated.timeout}")
    loaded = load_with_adapter(
        files,
        adapter=["openevolve", *flags],
        defaults={"metric": metric or _FITNESS, "time_limit_s": limit_s},
        scoring=scoring,
        description=config.system_message(templates),
        secret=[str(path)] if config.llm.holds_a_key else [],
    )
    # Code above the folder may give the fitness.
    if not (metric or "metric" in scoring or loaded.problem.levels_above):
        raise InvalidArgument(
            f"{files.evaluator} gives no {_FITNESS} or score, and metrics are never averaged. Name"
            " the one to raise with --set metric=NAME; to lower it, add --set"
            " higher_is_better=false."
        )
    settings = config.run_settings(limit_s)
    if templates and any((templates / name).is_file() for name in openevolve_config.USER_TEMPLATES):
        settings["prompts"] = str(templates)
    return replace(loaded, settings=settings, settings_file=path, warnings=warnings)


def _template_folder(config: Path | None, stated: str | None, warnings: list[str]) -> Path | None:
    if not (config and stated):
        return None
    if not (folder := (config.parent / stated).resolve()).is_dir():
        warnings.append(f"{config}: prompt.template_dir names {folder}, which is not a folder.")
        return None
    used = [name for name in openevolve_config.USER_TEMPLATES if (folder / name).is_file()][:1]
    others = {each.name for each in folder.iterdir()} - {*used, "system_message.txt"}
    if unused := sorted(name for name in others if name.endswith((".txt", ".json"))):
        warnings.append(
            f"{folder}: unless it is the system message, this is not used: {', '.join(unused)}."
        )
    return folder


def _configs(folder: Path) -> list[Path]:
    if usual := next(filter(Path.is_file, [folder / "config.yaml", folder / "config.yml"]), None):
        return [usual]
    found = small_files(path for paths in by_depth(folder, "*.y*ml") for path in paths)
    return [each for each in found if _CONFIG_KEY.search(read_text(each))]


def _metric(files: Layout, sources: str) -> str | None:
    """It is settled before the run, so that a candidate cannot change which number counts."""
    if files.source.has_string(_FITNESS):
        return _FITNESS
    returned = _returned_keys(files)
    if "score" in returned:
        return "score"
    if _FITNESS in sources:
        return _FITNESS
    if len(returned) == 1:  # OpenEvolve's mean of all metrics is then that one.
        return returned.pop()
    return "score" if re.search(r"""["']score["']|[(,]\s*score=""", sources) else None


def _returned_keys(files: Layout) -> set[str | None]:
    """Return the keys that its `return` statements spell out, and None for any others."""
    function = files.source.functions.get(files.function or "evaluate")
    keys: set[str | None] = set()
    for node in ast.walk(function) if function else ():
        if isinstance(node, ast.Return):
            value = node.value
            if isinstance(value, ast.Call) and last_name(value.func) == "EvaluationResult":
                named = (each.value for each in value.keywords if each.arg == "metrics")
                value = next(iter([*value.args, *named]), None)
            stated = value.keys if isinstance(value, ast.Dict) else [None]
            keys.update(str(k.value) if isinstance(k, ast.Constant) else None for k in stated)
    keys.discard("error")
    return set() if keys == {None} else keys
