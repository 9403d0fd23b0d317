"""Reading and checking a user's strategy and templates, and keeping a run's copy of them."""

import symtable
from pathlib import Path

from pydantic import Field

from hillclimb_client.protocol.errors import InvalidArgument, NotFound
from hillclimbd.model.base import Model
from hillclimbd.model.run import RunContext
from hillclimbd.model.settings import RunSettings
from hillclimbd.runner.extensions import openevolve_templates
from hillclimbd.runner.extensions.template_checks import check_templates
from hillclimbd.runner.problems.reading import read_text
from hillclimbd.runner.sandbox.durable_files import write_durably
from hillclimbd.runner.workspace.run_folder import Workspace

_MAX_TEMPLATES = 100


class ExtensionFiles(Model):
    strategy_path: str | None = None
    strategy: str | None = None
    templates: dict[str, str] = Field(default_factory=dict)


def read_extensions(settings: RunSettings) -> ExtensionFiles:
    """None of the user's code runs here."""
    path = settings.strategy_file
    return ExtensionFiles(
        strategy_path=path,
        strategy=_read_strategy(Path(path)) if path else None,
        templates=_read_templates(Path(settings.prompts)) if settings.prompts else {},
    )


def keep_extensions(context: RunContext) -> None:
    """Later edits count only from the next `resume`."""
    if context.settings.strategy_file or context.settings.prompts:
        files = read_extensions(context.settings)
        write_durably(Workspace(context.folder).extensions, files.model_dump_json().encode())


def _read_strategy(path: Path) -> str:
    if not path.is_file():
        raise NotFound(
            f"The strategy {path} is not a file. `hillclimb strategy new NAME` writes one."
        )
    try:
        names = symtable.symtable(source := read_text(path), str(path), "exec")
    except (SyntaxError, ValueError) as fault:
        raise InvalidArgument(f"{path} is not valid Python: {fault}. Mend it.") from None
    if "choose" not in names.get_identifiers():
        raise InvalidArgument(f"{path} has no function `choose(search)`. Define one.")
    return source


def _read_templates(folder: Path) -> dict[str, str]:
    if not folder.is_dir():
        raise NotFound(
            f"prompts names {folder}, which is not a folder. `hillclimb prompt get` makes one."
        )
    paths = sorted(each for each in folder.glob("[!.]*.j2") if each.is_file())
    if len(paths) > _MAX_TEMPLATES:
        raise InvalidArgument(f"{folder} has over {_MAX_TEMPLATES} templates. Remove some.")
    templates = openevolve_templates.translate(folder) | {p.name: read_text(p) for p in paths}
    if not templates:
        raise InvalidArgument(f"{folder} has no *.j2 template. `hillclimb prompt get` copies ours.")
    check_templates(folder, templates)
    return templates
