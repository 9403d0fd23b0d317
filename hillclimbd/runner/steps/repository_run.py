"""Making a run's folder from a repository."""

import json
from pathlib import Path

from hillclimb_client.protocol.wording import first_few
from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import Plan
from hillclimbd.runner.repository import changes, seeds
from hillclimbd.runner.repository.checkout import Checkout
from hillclimbd.runner.repository.snapshot import take_snapshot
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.repository.stored_changes import STARTS, start_name
from hillclimbd.runner.sandbox import durable_files
from hillclimbd.runner.workspace import linked_files
from hillclimbd.runner.workspace.candidate_store import CandidateStore
from hillclimbd.runner.workspace.run_folder import Workspace

_SCORING_KEYS = {"setup", "build", "test", "bench", "metric", "maximize", "subfolder"}


def fill_run_folder(
    plan: Plan, context: RunContext, environment: dict[str, str], excluded: set[Path], durable: bool
) -> tuple[str, list[str]]:
    """Return the digest that runs share whose results compare, and warnings."""
    start, store, workspace = Start.of(context), CandidateStore(context), Workspace(context.folder)
    repository = start.repository
    checkout = Checkout(repository.folder, environment)
    # In case the runs' folder lies in the checkout.
    (workspace.folder / ".gitignore").write_text("*\n")
    revisions = plan.seeds[:2] if repository.compares_revisions else []
    needed = [path for each in revisions for path in seeds.differing_paths(checkout, each)]
    tree = take_snapshot(plan, start, checkout, excluded, needed)

    store.save(STARTS, start_name(None), changes.with_parameters(start, {}))
    if revisions:
        a, b = (seeds.read_revision(start, checkout, each) for each in revisions)
        given = [a, b, seeds.broken_where_different(start, a, b)]
    else:
        given = [seeds.read_patch(start, each) for each in plan.seeds]
    for number, change in enumerate(given):
        store.save(STARTS, start_name(number), change)
    linked = start.manifest.linked
    if durable:
        # The user goes on working on the rest of a large repository.
        data = [f"{checkout.top}/{p}" for p in linked if p.startswith(repository.subfolder)]
        linked_files.watch(workspace, data, sorted(map(str, excluded)))
        durable_files.sync_file_system(workspace.folder)
    scoring = json.dumps(repository.model_dump(include=_SCORING_KEYS), sort_keys=True)
    named = first_few(list(filter(str.isprintable, linked)), 5, len(linked))
    warning = f"Too large to copy: {named}. Leave that alone: the run reads it in place."
    return linked_files.digest([tree, scoring, *map(str, plan.problem.limits)]), [
        warning
    ] if linked else []
