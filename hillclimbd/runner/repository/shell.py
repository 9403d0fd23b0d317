"""Running one of a repository's commands, sandboxed, in a copy of it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import Pinned
from hillclimbd.runner.confinement import denials
from hillclimbd.runner.confinement.rules import Confinement, limited
from hillclimbd.runner.environment import variables
from hillclimbd.runner.environment.installed_files import supplied_folder
from hillclimbd.runner.repository import commands, relocation
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.sandbox.messages import Launch, Replacement, Report, Rules
from hillclimbd.runner.sandbox.spawner import Spawner, describe_failure, namespace_obstacle
from hillclimbd.runner.workspace.run_folder import View

_WHO = {"test": "the tests", "bench": "the benchmark", "holdout_bench": "the holdout benchmark"}
# Where `--setup` keeps what it downloads for later, offline steps: by variable and below the home.
_DOWNLOADS = {
    "cargo": ("CARGO_HOME", ".cargo"),
    "rustup": ("RUSTUP_HOME", ".rustup"),
    "go": ("GOPATH", "go"),
    "mvn": ("MAVEN_USER_HOME", ".m2"),
    "gradle": ("GRADLE_USER_HOME", ".gradle"),
    "npm": ("npm_config_cache", ".npm"),
    "uv": ("UV_PYTHON_INSTALL_DIR", ".local/share/uv"),
    "pip": ("XDG_CACHE_HOME", ".cache"),
}

_obstacle = cache(namespace_obstacle)


class Ran(NamedTuple):
    launch: Launch
    report: Report
    # As a sentence.
    failure: str | None


class Copy(NamedTuple):
    """Where a copy of the repository is, and where a step sees it."""

    root: str
    seen: str


@dataclass(frozen=True)
class Shell:
    """Starts the programs of one step."""

    context: RunContext
    on: Pinned
    # The submitter's.
    environment: Mapping[str, str]
    spawner: Spawner
    confinement: Confinement
    # For logs and results. It lies outside the copy.
    records: Path

    @property
    def start(self) -> Start:
        return Start.of(self.context)

    def copy_at(self, root: str) -> Copy:
        """Mounted at the checkout's own path, no absolute path in it can lead back there."""
        top, context = self.start.repository.top, self.context
        holds_run = Path(context.folder).resolve().is_relative_to(top)
        is_needed = holds_run or self.confinement.has_files_in(top)
        can_mount = context.settings.sandbox.enabled and os.path.isdir(top) and not is_needed
        return Copy(root, top if can_mount and not _obstacle() else root)

    async def run(
        self,
        copy: Copy,
        name: str,
        own: Mapping[str, str] | None = None,
        limit_s: float | None = None,
        stdout: str | None = None,
    ) -> Ran:
        """Run the command of this name. `own` are more variables."""
        context, repository = self.context, self.start.repository
        is_setup = name == "setup"
        select = variables.for_installers if is_setup else variables.for_verifiers
        selected = select(self.environment, context)
        folders.remove(log := self.records / f"{name}.log")
        command = relocation.relocated(repository.commands[name], repository.top, copy.seen)
        usual = self.variables(copy, variables.for_steps(selected, context, self.on))
        launch = Launch(
            argv=["/bin/sh", "-c", command],
            folder=self.working_folder(copy),
            environment={**usual, **(own or {})},
            cpus=self.on.mask,
            watched=self.on.watched,
            cgroup=self.on.cgroup,
            rules=self._rules(copy, name),
            time_limit_s=limit_s or context.settings.budget.exec_timeout_s,
            log=str(log),
            log_cap=context.settings.max_log_size,
            secrets=variables.secrets_in(selected, context.routes),
            measured=True,
            stdout=stdout,
        )
        launch = limited(launch, context, self.on)
        report = await self.spawner.run(launch)
        failure = describe_failure(report, launch)
        return Ran(launch, report, failure and f"{_WHO.get(name, f'the {name}')} {failure}")

    def explain(self, ran: Ran) -> list[str]:
        return denials.explain(ran.launch, ran.report, self.context, ran.report["tail"])

    def working_folder(self, copy: Copy) -> str:
        return f"{copy.seen}/{self.start.repository.subfolder}".rstrip("/")

    def variables(self, copy: Copy, usual: Mapping[str, str]) -> dict[str, str]:
        top, found = self.start.repository.top, dict(usual)
        # Without fresh bytecode, each run of a changed module would include compiling it.
        found.pop("PYTHONDONTWRITEBYTECODE", None)
        found.pop("PYTHONPYCACHEPREFIX", None)
        # Nothing of ours can be imported, as it cannot once the change is merged.
        paths = [p for p in found.pop("PYTHONPATH", "").split(":") if p != supplied_folder()]
        if copy.seen != top:
            paths += relocation.editable_installs(usual, top)
        if any(paths):
            found["PYTHONPATH"] = ":".join(paths)
        moved = {name: relocation.relocated(value, top, copy.seen) for name, value in found.items()}
        # Go's builds are incremental only through its cache, so that belongs to the copy.
        go_cache = {"GOCACHE": f"{copy.seen}/.git/go-build"}
        return {"npm_config_update_notifier": "false"} | moved | go_cache

    def confined_to(self, copy: Copy, rules: Rules) -> Rules:
        start, top = self.start, self.start.repository.top
        linked = [f"{top}/{path}" for path in start.manifest.linked]
        rules["writable"].append(copy.seen)
        rules["readable"].append(str(start.objects))
        if copy.seen == top:
            rules["replacement"] = Replacement(folder=copy.root, in_place_of=top, kept=linked)
        else:
            rules["hidden"].append(top)
            rules["readable"] += linked
            rules["protected"] = [
                each for each in rules["protected"] if not Path(each).is_relative_to(top)
            ]
        return rules

    def _rules(self, copy: Copy, name: str) -> Rules | None:
        context, is_setup = self.context, name == "setup"
        offline = not (is_setup or context.problem.allow_network)
        view = View.of(context.problem, False, name == "holdout_bench")
        rules = self.confinement.rules(context, self.environment, self.records, offline, view)
        if rules and is_setup:  # It runs none of a candidate's code.
            rules["writable"] += self._download_folders()
            home = self.environment.get("HOME", "")
            rules["readable"] += [f"{home}/{each}" for each in (".netrc", ".npmrc")]
        return rules and self.confined_to(copy, rules)

    def _download_folders(self) -> list[str]:
        repository, home = self.start.repository, self.environment.get("HOME", "")
        words = commands.words_of(repository.setup or "")
        places = [self.environment.get("GOMODCACHE", "")]
        for tool, (variable, usual) in _DOWNLOADS.items():
            place = self.environment.get(variable, "").partition(":")[0]
            places.append(place := place or os.path.join(home, usual))
            if tool in words and os.path.isabs(place):
                os.makedirs(place, exist_ok=True)
        return [p for p in places if os.path.isabs(p) and not _overlap(p, repository.top)]


def _overlap(a: str, b: str) -> bool:
    return Path(a).is_relative_to(b) or Path(b).is_relative_to(a)
