"""Run settings from their layers: the user's file, the project's, the problem's and the flags."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hillclimb_client.errors import InvalidArgument
from hillclimb_client.locations import xdg_folder
from hillclimbd.model.documents import parse_mapping
from hillclimbd.model.machine import MachineSettings
from hillclimbd.model.routes import RouteSettings, outdated_keys
from hillclimbd.model.settings import RunSettings, merge, nest
from hillclimbd.model.validation import validate
from hillclimbd.problems.problem_yaml import read_small

FLAGS = "the command line"

_MACHINE_KEYS = (
    *("concurrency.machine_max_agents", "concurrency.machine_max_generators"),
    *(key for key in MachineSettings.model_fields if key != "concurrency"),
)
_PROBLEM_KEYS = ("evaluation", "n_replicates", "report", "metric", "higher_is_better")
_SHORT_KEYS = {"concurrency": "concurrency.parallel_agents", "budget": "budget.total_s"}
_OPTIONAL_KEYS = set(RouteSettings.model_fields) - {"agent"}

Layer = dict[str, Any]


class Layers:
    """Checks each layer by itself, so that an error can name its file."""

    def __init__(self, project: Path, environment: Mapping[str, str]) -> None:
        self._project = project
        self._environment = environment
        self.warnings: list[str] = []

    def from_files(self, flags: Layer) -> Layer:
        user_folder = Path(xdg_folder("XDG_CONFIG_HOME", ".config", self._environment))
        lower = self.stack(
            self._read(user_folder / "config.yaml"), self._read(self._project / "hillclimb.yaml")
        )
        runs_dir = Path(self.resolve(merge(lower, flags)).paths.runs_dir)
        return self.stack(lower, self._read(runs_dir / "config.yaml"))

    def stack(self, lowest: Layer, *higher: Layer) -> Layer:
        """Merge layers. What was stated for one agent or model does not carry over to another."""
        for layer in higher:
            for key in outdated_keys(lowest, layer):
                if lowest.get(key) and key not in layer:
                    self.warnings.append(f"{key} is not used: it was for another agent or model.")
                lowest = {name: value for name, value in lowest.items() if name != key}
            lowest = merge(lowest, layer)
        return lowest

    def from_flags(self, dotted: Mapping[str, Any]) -> Layer:
        return self.check(nest({_SHORT_KEYS.get(key, key): v for key, v in dotted.items()}), FLAGS)

    def check(self, document: Mapping[str, Any], source: str) -> Layer:
        # A block with all of its lines commented out reads as null.
        layer = {k: v for k, v in document.items() if v is not None or k in _OPTIONAL_KEYS}
        for key in _MACHINE_KEYS:
            block, _, name = key.rpartition(".")
            holder = layer.get(block) if block else layer
            if isinstance(holder, dict) and name in holder:
                del holder[name]
                self.warnings.append(
                    f"{source}: {key} is a machine setting and has no effect here. It belongs in"
                    " the daemon's hillclimbd.yaml, which `hillclimb daemon status` names."
                )
        for key in _PROBLEM_KEYS:
            if key in layer:
                inner = layer[key] if isinstance(layer[key], dict) else {}
                named = next((f"{key}.{name}" for name in inner), key)
                home = "evaluation.n_replicates" if key == "n_replicates" else "it"
                raise InvalidArgument(
                    f"{source}: {named} belongs to the problem alone. Set {home} in problem.yaml."
                )
        checked = validate(RunSettings, layer, source).model_dump(exclude_unset=True)
        if checked.get("agent_command") is not None:
            checked.setdefault("agent", "command")
        if checked.get("model"):  # One model, named higher up, replaces a mix.
            checked.setdefault("models", [])
        return checked

    def resolve(self, layer: Layer) -> RunSettings:
        """Return the settings with every path absolute."""
        stated = RunSettings.model_validate(layer)
        paths = {key: self.path(path) for key, path in stated.paths if path}
        sandbox = {
            key: [self.path(path) for path in listed]
            for key, listed in stated.sandbox
            if isinstance(listed, list)
        }
        return RunSettings.model_validate(merge(layer, {"paths": paths, "sandbox": sandbox}))

    def path(self, written: str) -> str:
        """Links stay as they are, or a venv's interpreter would lose its packages."""
        if written == "~" or written.startswith("~/"):
            written = self._environment.get("HOME", os.path.expanduser("~")) + written[1:]
        return os.path.normpath(self._project / written)

    def _read(self, path: Path) -> Layer:
        if not os.path.exists(path):
            return {}
        return self.check(parse_mapping(read_small(path), str(path)), str(path))
