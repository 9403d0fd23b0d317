"""What a step may read and write."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict

from hillclimb_client.locations import xdg_folder
from hillclimbd.model.problem import Problem
from hillclimbd.model.run import Site
from hillclimbd.model.settings import Sandbox
from hillclimbd.model.steps import Pinned
from hillclimbd.process import folders, landlock, seccomp
from hillclimbd.process.messages import Rules
from hillclimbd.runner.environment import DASK_KEYS, SUPPLIED
from hillclimbd.runner.version_control import copies_of
from hillclimbd.runner.workspace import PUBLIC, View, Workspace

# Below the home folder.
_KEYS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".pgpass", ".pypirc", ".npmrc", ".env"),
    *(".aws", ".azure", ".kube", ".docker", ".kaggle", ".config/gcloud", ".config/gh"),
    ".config/dask",
    *(".claude", ".claude.json", ".codex", ".pi", ".gemini", ".password-store"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".local/share/keyrings"),
)
_NAMING_LOGINS = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR", *DASK_KEYS)


class Confinement:
    def __init__(self, state: Path, temp_root: str) -> None:
        self._ours = {str(state), temp_root, folders.OUTPOSTS}
        self._home = os.path.expanduser("~")

    def hide(self, paths: Iterable[str]) -> None:
        """Keep these from all later steps."""
        self._ours = self._ours.union(paths)

    def hidden(self, site: Site, environment: Mapping[str, str]) -> list[str]:
        homes = {home.rstrip("/") for home in (self._home, environment.get("HOME", "/"))}
        config = xdg_folder("XDG_CONFIG_HOME", ".config", environment)
        problem = site.problem
        withheld = [*problem.private, *problem.holdout_inputs, *problem.secret]
        withheld += site.settings.sandbox.deny_read
        return [
            *self._ours,
            os.path.dirname(site.folder),
            site.settings.paths.runs_dir,
            *(f"{home}/{name}" for home in homes for name in _KEYS),
            *(os.path.join(folder, ".env") for folder in (site.project, site.source, config)),
            *filter(None, map(environment.get, _NAMING_LOGINS)),
            *withheld,
            *copies_of(withheld),
        ]

    def rules(
        self,
        site: Site,
        environment: Mapping[str, str],
        own: Path,
        offline: bool,
        view: View = PUBLIC,
    ) -> Rules | None:
        sandbox, workspace = site.settings.sandbox, Workspace(site.folder)
        if not sandbox.enabled:
            return None
        return Rules(
            hidden=self.hidden(site, environment),
            # Python imports only from a folder that it can list.
            listable=[
                each for each in environment.get("PYTHONPATH", "").split(":") if os.path.isabs(each)
            ],
            readable=[
                str(workspace.problem_in(view)),
                *([str(workspace.around(view))] if site.problem.levels_above else []),
                *view.shown(site.problem),
                *_own_data(workspace, view),
                _venv(site),
                SUPPLIED,
                *sandbox.read,
            ],
            writable=[str(own), *sandbox.write],
            protected=[site.project, site.source, _venv(site), SUPPLIED],
            links=[str(workspace.data_in(view))],
            sockets=[],
            offline=offline,
        )


class _Limits(TypedDict):
    limited: bool
    memory_bytes: int | None
    memory_reserved: bool
    disk_bytes: int | None


def limits_of(site: Site, on: Pinned) -> _Limits:
    """Return the fields of a `Launch` that keep it from taking the machine's memory or disk."""
    return _Limits(
        limited=True,
        memory_bytes=on.memory_cap,
        memory_reserved=bool(on.memory_bytes),
        disk_bytes=site.settings.concurrency.solution_disk,
    )


def _own_data(workspace: Workspace, view: View) -> list[str]:
    """A link leads into the snapshot, or to large data in place, whose hidden parts stay so."""
    data = workspace.data_in(view)
    return [] if data.is_symlink() else [str(data)]


def _venv(site: Site) -> str:
    """The cache of runtimes may have been put inside the state folder."""
    folder = os.path.dirname(os.path.dirname(site.python))
    return site.python if site.settings.paths.runtime_python else folder


def sandbox_warnings(sandbox: Sandbox, problem: Problem) -> list[str]:
    hidden = [*problem.private, *problem.holdout_inputs]
    opened = [*sandbox.read, *sandbox.write] if sandbox.enabled and landlock.abi() else ["/"]
    exposed = ", ".join(path for path in hidden if any(map(Path(path).is_relative_to, opened)))
    leak = f"Nothing keeps agents and solutions from reading {exposed}, so scores can be gamed."
    return sandbox_gaps(sandbox) + ([leak] if exposed else [])


def sandbox_gaps(sandbox: Sandbox) -> list[str]:
    if not sandbox.enabled:
        return ["The sandbox is off: generated code can read and change all that you can."]
    warnings = []
    if not landlock.abi():
        warnings.append(
            "This kernel has no Landlock, so there is no sandbox: generated code can read and"
            " change all that you can. Linux 5.13 and later have it, if `lsm=` lists it."
        )
    if not seccomp.available():
        warnings.append(
            "There is no seccomp filter for this machine: generated code can use the network and"
            " leave its cores."
        )
    return warnings
