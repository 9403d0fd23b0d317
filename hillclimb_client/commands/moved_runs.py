"""Telling the user that a run's folder is no longer where the run was made."""

import os
import shlex

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.locations import find_project
from hillclimb_client.views.text import warn


def is_missing(run: Json) -> bool:
    """Another user's folder, which we may not look into, is not missing."""
    try:
        os.stat(run["folder"] or "/")
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def moved_to(run: Json) -> str | None:
    """Return the present project, if the folder that the run lacks is in there."""
    project = find_project(os.getcwd(), os.environ)
    place = os.path.join(project, os.path.relpath(run["folder"] or "/", run["project"] or "/"))
    return project if is_missing(run) and os.path.isdir(place) else None


def missing_folder(run: Json) -> FailedPrecondition:
    text = f"The folder of run {run['run_id']}, {run['folder']}, has been moved or removed."
    remedy = "If it was moved, put it back or leave a link in its place."
    if project := moved_to(run):
        text = f"Run {run['run_id']} was made in {run['project']}, which is now {project}."
        remedy = f"To let its runs follow: {shlex.join(['ln', '-s', project, run['project']])}"
    return FailedPrecondition(f"{text} {remedy}", reason_code="folder_missing")


def warn_if_missing(run: Json) -> None:
    if is_missing(run):
        warn([str(missing_folder(run))])
