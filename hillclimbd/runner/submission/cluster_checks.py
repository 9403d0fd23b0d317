"""Refusing a problem that a cluster's workers could not measure."""

from pathlib import Path

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.problem import Problem


def require_portable(problem: Problem, source: str, data: str | None) -> None:
    """Workers get the snapshot, and nothing that lies around it."""
    if problem.repository:
        raise InvalidArgument(
            "A repository is built with this machine's toolchain, in folders that stay warm here,"
            " so a cluster cannot measure it. Leave out --cluster."
        )
    outside = [
        path
        for path in (*problem.private, *problem.holdout_inputs)
        if not any(map(Path(path).is_relative_to, filter(None, (source, data))))
    ]
    if outside or problem.levels_above:
        raise InvalidArgument(
            f"The problem uses {outside[0] if outside else 'files'} outside {source}, which a"
            " cluster's workers do not get. Move that into the folder and submit again, or leave"
            " out the cluster."
        )
