"""Builds a step's sandbox rules from the run's settings: what it may read, write and use."""

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from hillclimb_client.protocol.locations import functions_folder, xdg_folder
from hillclimbd.model.problem import Problem
from hillclimbd.model.run import RunContext
from hillclimbd.model.settings import Sandbox
from hillclimbd.model.steps import Pinned
from hillclimbd.runner.agents import AGENTS
from hillclimbd.runner.environment.installed_files import supplied_folder
from hillclimbd.runner.environment.variables import DASK_KEYS, value_for_steps
from hillclimbd.runner.sandbox import folders, landlock, seccomp
from hillclimbd.runner.sandbox.messages import Launch, Rules
from hillclimbd.runner.workspace.run_folder import PUBLIC, View, Workspace
from hillclimbd.runner.workspace.version_control import copies_of

# Below the home folder.
_KEYS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".pgpass", ".pypirc", ".npmrc", ".env"),
    *(".aws", ".azure", ".kube", ".docker", ".kaggle", ".config/gcloud", ".config/gh"),
    ".config/dask",
    *(".gemini", ".password-store"),
    *(path for agent in AGENTS.values() for path in agent.login_paths),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".local/share/keyrings"),
)
_CROWDED_FROM = 500
_NAMING_LOGINS = (*(agent.folder_variable for agent in AGENTS.values()), *DASK_KEYS)


class Confinement:
    def __init__(self, state: Path, temp_root: str) -> None:
        self._ours = {str(state), temp_root, folders.WORKERS_FOLDER}
        self._home = os.path.expanduser("~")

    def hide(self, paths: Iterable[str]) -> None:
        """Keep these from all later steps."""
        self._ours = self._ours.union(paths)

    def has_files_in(self, folder: str) -> bool:
        return any(Path(each).resolve().is_relative_to(folder) for each in self._ours)

    def hidden(self, context: RunContext, environment: Mapping[str, str]) -> list[str]:
        homes = {home.rstrip("/") for home in (self._home, environment.get("HOME", "/"))}
        config = xdg_folder("XDG_CONFIG_HOME", ".config", environment)
        problem = context.problem
        withheld = [*problem.private, *problem.holdout_inputs, *problem.secret]
        withheld += context.settings.sandbox.deny_read
        return [
            *self._ours,
            os.path.dirname(context.folder),
            context.settings.paths.runs_dir,
            functions_folder(environment),
            *(f"{home}/{name}" for home in homes for name in _KEYS),
            *(os.path.join(folder, ".env") for folder in (context.project, context.source, config)),
            *filter(None, map(environment.get, _NAMING_LOGINS)),
            *withheld,
            *copies_of(withheld),
        ]

    def rules(
        self,
        context: RunContext,
        environment: Mapping[str, str],
        own: Path,
        offline: bool,
        view: View = PUBLIC,
    ) -> Rules | None:
        sandbox, workspace = context.settings.sandbox, Workspace(context.folder)
        if not sandbox.enabled:
            return None
        return Rules(
            hidden=self.hidden(context, environment),
            crowded=_crowded(context),
            # Python imports only from a folder that it can list.
            listable=list(
                filter(os.path.isabs, value_for_steps(environment, "PYTHONPATH").split(":"))
            ),
            readable=[
                str(workspace.problem_in(view)),
                *([str(workspace.around(view))] if context.problem.levels_above else []),
                *view.shown(context.problem),
                *_own_data(workspace, view),
                _venv(context),
                supplied_folder(),
                *sandbox.read,
            ],
            writable=[str(own), *sandbox.write],
            protected=[context.project, context.source, _venv(context), supplied_folder()],
            links=[str(workspace.data_in(view))],
            sockets=[],
            offline=offline,
        )


def limited(launch: Launch, context: RunContext, on: Pinned) -> Launch:
    """Keep a program from taking the machine's memory or disk."""
    memory, disk = on.memory_cap, context.settings.concurrency.solution_disk
    return launch._replace(
        limited=True, memory_bytes=memory, memory_reserved=bool(on.memory_bytes), disk_bytes=disk
    )


def _crowded(context: RunContext) -> list[str]:
    problem = context.problem
    if problem.repository or not (hidden := (*problem.private, *problem.holdout_inputs)):
        return []
    return _crowded_among(hidden, context.source, context.project, context.folder)


@lru_cache(256)
def _crowded_among(hidden: tuple[str, ...], source: str, project: str, run: str) -> list[str]:
    """Return the problem's large folders that hold hidden files and that no snapshot links to."""
    snapshot = Workspace(run).problem
    in_place = [each.resolve() for each in (snapshot, *snapshot.glob("*")) if each.is_symlink()]
    around = {above for each in hidden for above in Path(each).parents}
    return [
        str(folder)
        for folder in around
        if folder.is_relative_to(source)
        and not any(each.is_relative_to(folder) for each in (Path(project), *in_place))
        and not any(map(folder.is_relative_to, in_place))
        and os.access(folder, os.R_OK)
        and len(os.listdir(folder)) > _CROWDED_FROM
    ]


def _own_data(workspace: Workspace, view: View) -> list[str]:
    """A link leads into the snapshot, or to large data in place, whose hidden parts stay so."""
    data = workspace.data_in(view)
    return [] if data.is_symlink() else [str(data)]


def _venv(context: RunContext) -> str:
    """The cache of runtimes may have been put inside the state folder."""
    folder = os.path.dirname(os.path.dirname(context.python))
    return context.python if context.settings.paths.runtime_python else folder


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
