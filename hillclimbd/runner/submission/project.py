"""The project that a command is run in: its settings, its problems and its suite files."""

import os
from collections.abc import Mapping
from pathlib import Path

from hillclimb_client.protocol.errors import (
    FailedPrecondition,
    HillclimbError,
    InvalidArgument,
    NotFound,
)
from hillclimb_client.protocol.locations import find_project
from hillclimbd.model import project_steps
from hillclimbd.model.prompt_templates import REPLACEABLE
from hillclimbd.model.settings import RunSettings
from hillclimbd.model.validation import did_you_mean
from hillclimbd.runner.agents import AGENTS
from hillclimbd.runner.environment.variables import with_dotenv
from hillclimbd.runner.problems.formats.problem_yaml import STATED_BASELINE
from hillclimbd.runner.problems.locate import CATALOG, EXAMPLE_REPOSITORY, Loader, problems_in
from hillclimbd.runner.submission.settings_layers import Layers
from hillclimbd.strategies import STRATEGIES

_TEMPLATE = CATALOG.with_name("template")


class Project:
    def __init__(self, here: str, environment: Mapping[str, str]) -> None:
        self.folder = Path(find_project(here, environment))
        if environment.get("HILLCLIMB_DIR") and not os.path.isdir(self.folder):
            raise NotFound(f"HILLCLIMB_DIR names {self.folder}, which is not a folder. Unset it.")
        self.environment = with_dotenv(environment, str(self.folder))
        self.layers = Layers(self.folder, self.environment)

    def settings(self) -> RunSettings:
        return self.layers.resolve(self.layers.from_files({}))


def list_problems(call: project_steps.ListProblems) -> project_steps.Problems:
    own = Path(Project(call.project, call.environment).settings().paths.problems_dir)
    summaries = [
        _summary(folder / name, loader)
        for folder in (own, CATALOG)
        for name, loader in problems_in(folder).items()
    ]
    example = project_steps.ProblemSummary(
        name=EXAMPLE_REPOSITORY,
        path=str(CATALOG / EXAMPLE_REPOSITORY),
        bundled=True,
        repository=True,
        metric="seconds",
        higher_is_better=False,
    )
    return project_steps.Problems(problems=[*summaries, example])


def _summary(folder: Path, loader: Loader) -> project_steps.ProblemSummary:
    found = project_steps.ProblemSummary(
        name=folder.name, path=str(folder), bundled=folder.parent == CATALOG
    )
    try:
        problem = loader({}).problem
    except HillclimbError as fault:
        return found.model_copy(update={"error": str(fault)})
    lines = (score for label, score in problem.chart_baselines.items() if label != STATED_BASELINE)
    facts = {
        "metric": problem.metric,
        "higher_is_better": problem.higher_is_better,
        "best_known": min(lines, key=problem.objective.loss, default=None),
    }
    return found.model_copy(update=facts)


def fetch_problem(call: project_steps.FetchProblem) -> project_steps.ProblemFiles:
    bundled = [*problems_in(CATALOG), EXAMPLE_REPOSITORY]
    if not call.new and call.name not in bundled:
        hint = did_you_mean(call.name, bundled) or f" It has: {', '.join(bundled)}."
        raise NotFound(f"The catalog has no problem {call.name!r}.{hint}")
    if "/" in call.name or call.name.startswith(".") or not call.name.isprintable():
        raise InvalidArgument(f"{call.name!r} cannot name a problem. Give a plain folder name.")
    source = _TEMPLATE if call.new else CATALOG / call.name
    target = Path(Project(call.project, call.environment).settings().paths.problems_dir, call.name)
    if os.path.lexists(target):
        raise FailedPrecondition(f"{target} exists already. Move it away, or use it as it is.")
    paths = (p for p in sorted(source.rglob("*")) if p.is_file() and "__pycache__" not in p.parts)
    files = {str(path.relative_to(source)): path.read_text(encoding="utf-8") for path in paths}
    return project_steps.ProblemFiles(
        folder=str(target), files=files, repository=source.name == EXAMPLE_REPOSITORY
    )


def list_choices(_call: project_steps.ListChoices) -> project_steps.Choices:
    return project_steps.Choices(agent=list(AGENTS), strategy=list(STRATEGIES))


def fetch_templates(_call: project_steps.FetchTemplates) -> project_steps.Templates:
    return project_steps.Templates(files=dict(sorted(REPLACEABLE.items())))
