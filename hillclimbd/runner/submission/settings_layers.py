"""Run settings from their layers: the user's file, the project's, the problem's and the flags."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimb_client.protocol.locations import PROJECT_FILE, xdg_folder
from hillclimb_client.protocol.wording import dotted
from hillclimbd.model.layer_merging import merge, nest
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.routes import outdated_keys
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.validation import validate, without_blanks
from hillclimbd.runner.agents import registered_name
from hillclimbd.runner.problems.formats.base import FILE_KEYS, Scoring
from hillclimbd.runner.problems.reading import read_mapping
from hillclimbd.runner.sandbox.caches import home_of
from hillclimbd.runner.submission.other_tools_settings import OTHER_KEYS, TranslatedLayer
from hillclimbd.strategies import SettingsWithStrategies

FLAGS = "the command line"

_MACHINE_KEYS = (
    *("concurrency.machine_max_agents", "concurrency.machine_max_generators"),
    *(key for key in MachineSettings.model_fields if key != "concurrency"),
)
# hillclimb writes one of these into a new project, for its default agent.
_CLAUDE_ALIASES = ("haiku", "opus", "sonnet")
_SUGGESTED = (*OTHER_KEYS, *Scoring.model_fields, *_MACHINE_KEYS)

Layer = dict[str, Any]


class Layers:
    """Checks each layer by itself, so that an error can name its file."""

    def __init__(self, project: Path, environment: Mapping[str, str]) -> None:
        self._project = project
        self._environment = environment
        self.warnings: list[str] = []
        self._checked: dict[str, Layer] = {}
        self._user_file = Path(xdg_folder("XDG_CONFIG_HOME", ".config", environment), "config.yaml")

    def from_files(self, flags: Layer) -> Layer:
        lower = self.stack(self._read(self._user_file), self._read(self._project / PROJECT_FILE))
        runs_dir = Path(self.resolve(merge(lower, flags)).paths.runs_dir)
        files = self.stack(lower, self._read(runs_dir / "config.yaml"))
        if switch := self._environment.get("HILLCLIMB_SANDBOX"):
            return merge(files, self.check({"sandbox": switch}, "HILLCLIMB_SANDBOX"))
        return files

    def from_flags(self, settings: Mapping[str, Any]) -> tuple[Layer, Layer]:
        """Return the run settings, and separately the keys that are the problem's."""
        layer: Layer = {}
        for key, value in settings.items():
            layer = merge(layer, self._translate(nest({key: value}), FLAGS))
        files = {key: layer.pop(key) for key in FILE_KEYS if key in layer}
        scoring = _take_scoring(layer) | {k: v for k, v in files.items() if v is not None}
        checked = self.check(layer, FLAGS)
        # In the files that hillclimb writes, 0 turns the cap off. Nobody who types it means that.
        if checked.get("budget", {}).get("max_cost_usd") == 0:
            raise InvalidArgument(
                f"{FLAGS}: budget.max_cost_usd should be above 0, or null for no cap. To end a"
                " run's spending, stop it."
            )
        return checked, scoring

    def stack(self, lowest: Layer, *higher: Layer) -> Layer:
        """Merge layers. What was stated for one agent or model does not carry over to another."""
        for layer in higher:
            implied = {"agent": "claude-code"} if lowest.get("model") in _CLAUDE_ALIASES else {}
            for key in outdated_keys(implied | lowest, layer):
                if lowest.get(key) and key not in layer:
                    self.warnings.append(f"{key} is not used: it was for another agent or model.")
                lowest = {name: value for name, value in lowest.items() if name != key}
            lowest = merge(lowest, layer)
        return lowest

    def check(self, document: Mapping[str, Any], source: str) -> Layer:
        layer = self._translate(document, source)
        for key in _MACHINE_KEYS:
            block, _, name = key.rpartition(".")
            holder = layer.get(block) if block else layer
            if isinstance(holder, dict) and name in holder:
                del holder[name]
                self.warnings.append(
                    f"{source}: {key} is a machine setting and has no effect here. It belongs in"
                    " the daemon's hillclimbd.yaml, which `hillclimb daemon status` names."
                )
        for key, value in dotted(_take_scoring(layer)):
            if value is not None:
                raise InvalidArgument(
                    f"{source}: {key} belongs to the problem alone. Set it in problem.yaml."
                )
        stated = _validate(without_blanks(SettingsWithStrategies, layer), source)
        checked = self._checked[source] = stated.model_dump(exclude_unset=True)
        if "env" in checked:  # As a mapping, it merges with other layers and keeps its values.
            checked["env"] = layer["env"]
        if checked.get("agent_command") is not None:
            checked.setdefault("agent", "command")
        if checked.get("evolve", {}).get("features"):
            checked.setdefault("strategy", "evolve")
        if checked.get("model"):  # One model, named higher up, replaces a mix.
            checked.setdefault("models", [])
        elif checked.get("models"):
            checked.setdefault("model", None)
        return checked

    def sources(self, stated: Layer) -> dict[str, str]:
        """Return where each dotted key of the stacked layers comes from."""
        low_to_high = sorted(self._checked, key=FLAGS.__eq__)
        found = {key: each for each in low_to_high for key, _ in dotted(self._checked[each])}
        sources = {key: found[key] for key, _ in dotted(stated) if key in found}
        if of_env := [sources.pop(f"env.{name}") for name in stated.get("env", ())]:
            sources["env"] = ", ".join(dict.fromkeys(of_env))
        return sources

    def by_author(self, is_problems: Callable[[str], bool]) -> tuple[list[Layer], list[Layer]]:
        """Return the layers that the user stated, and those that came with the problem."""
        personal = FLAGS, str(self._user_file)
        theirs = [each for each in self._checked if each not in personal and is_problems(each)]
        users = [layer for source, layer in self._checked.items() if source not in theirs]
        return users, [self._checked[source] for source in theirs]

    def resolve(self, layer: Layer) -> RunSettings:
        """Return the settings with every path absolute."""
        stated = _validate(layer, "the settings")
        paths = {key: self.path(path) for key, path in stated.paths if path}
        sandbox = {
            key: [self.path(path) for path in listed]
            for key, listed in stated.sandbox
            if isinstance(listed, list)
        }
        files = {"strategy": stated.strategy_file, "prompts": stated.prompts}
        resolved = {key: self.path(path) for key, path in files.items() if path}
        return RunSettings(
            **merge(stated.model_dump(), {"paths": paths, "sandbox": sandbox, **resolved})
        )

    def path(self, written: str, start: Path | None = None) -> str:
        """Links stay as they are, or a venv's interpreter would lose its packages."""
        if written == "~" or written.startswith("~/"):
            written = home_of(self._environment) + written[1:]
        return os.path.normpath((start or self._project) / written)

    def _translate(self, document: Mapping[str, Any], source: str) -> Layer:
        translation = TranslatedLayer(document, source, self._project)
        self.warnings += translation.warnings
        return translation.layer

    def _read(self, path: Path) -> Layer:
        return self.check(read_mapping(path), str(path)) if os.path.exists(path) else {}


def _validate(layer: Layer, source: str) -> RunSettings:
    return validate(SettingsWithStrategies, layer, source, _SUGGESTED, registered_name)


def _take_scoring(layer: Layer) -> Layer:
    return {key: layer.pop(key) for key in Scoring.model_fields if key in layer}


def values_at(blocks: Iterable[object], key: str) -> Iterator[str]:
    """Yield what is stated for a key at any depth, and so also in `models` and `routing`."""
    for block in blocks:
        if isinstance(block, list):
            yield from values_at(block, key)
        elif isinstance(block, Mapping):
            yield from filter(None, [block.get(key)])
            yield from values_at((inner for name, inner in block.items() if name != "env"), key)
