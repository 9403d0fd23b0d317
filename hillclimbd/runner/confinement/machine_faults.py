"""Checks whether a step failed because of the machine, such as a full disk, and not its code."""

import os
import sys
import tempfile

from hillclimb_client.protocol.errors import FailedPrecondition, Unavailable
from hillclimb_client.protocol.wording import size
from hillclimbd.model.run import RunContext
from hillclimbd.runner.agents import mutate_program
from hillclimbd.runner.sandbox.messages import Report
from hillclimbd.runner.workspace.run_folder import Workspace

_PROBE_BYTES = 1 << 16


def require_sound_machine(context: RunContext) -> None:
    """Call this before blaming a step for its failure. It raises if any step would have failed."""
    Workspace(context.folder).require()
    if not all(map(os.path.exists, (sys.executable, mutate_program.__file__))):
        raise Unavailable(
            "hillclimbd has been reinstalled or removed. Run `hillclimb daemon stop`.",
            reason_code="reinstalled",
        )
    if not (context.problem.repository or os.path.exists(context.python)):
        remedy = "Put it back." if context.settings.paths.runtime_python else "It will be rebuilt."
        raise FailedPrecondition(
            f"The runtime {context.python} is gone. {remedy}", reason_code="runtime_missing"
        )
    for folder in context.folder, tempfile.gettempdir():
        try:
            with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
                os.posix_fallocate(probe.fileno(), 0, _PROBE_BYTES)
        except OSError as error:
            raise FailedPrecondition(
                f"Cannot write in {folder}: {error.strerror}. Fix that first."
            ) from None


def require_blame_for_disk(report: Report, context: RunContext) -> None:
    """Raise if a step ran out of disk because others had filled it."""
    if (shortage := report["shortage"]) and not shortage["blamed"]:
        raise FailedPrecondition(
            f"The disk is almost full: a step in {context.folder} had written"
            f" {size(shortage['held_bytes'])}, with {size(shortage['left_bytes'] or 0)} left."
            " Make room first."
        )
