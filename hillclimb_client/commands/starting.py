"""The commands that start runs, and follow them to their end."""

from argparse import Namespace
from collections.abc import Sequence

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.errors import HillclimbError
from hillclimb_client.views import problems, runs
from hillclimb_client.views.progress import showing_progress
from hillclimb_client.views.text import note, report, say, warn

EXIT_CODES = {"completed": 0, "failed": 1, "paused": 2, "stopped": 2}


def submit(client: FullClient, arguments: Namespace) -> int:
    """Start a run on a problem, or one for each entry of a suite file."""
    if arguments.problem.endswith((".yaml", ".yml")):
        suite = client.suite(arguments.problem)
        if suite["entries"]:
            return _submit_suite(client, suite, arguments)
    asked = arguments.problem, arguments.settings, arguments.seed_from
    if arguments.dry_run:
        planned = client.dry_run(*asked)
        warn(planned["warnings"])
        report(planned, arguments.json, problems.preview)
        return 0
    started = client.submit(*asked, name=arguments.name, queue=arguments.queue)
    return _report_start(client, started, arguments, "Started")


def optimize(client: FullClient, arguments: Namespace) -> int:
    """Make a Git repository faster, and keep the change for `diff` and `apply`."""
    asked = arguments.path, arguments.settings, arguments.seed_from
    if arguments.dry_run:
        with showing_progress() as show:
            planned = client.dry_run(*asked, repository=True, on_progress=show)
        warn(planned["warnings"])
        report(planned, arguments.json, problems.preview)
        return 0
    try:
        with showing_progress() as show:
            started = client.optimize(
                *asked, name=arguments.name, queue=arguments.queue, on_progress=show
            )
    except KeyboardInterrupt:
        note("Detached; a run that has started goes on. To end it: hillclimb stop")
        raise
    return _report_start(client, started, arguments, "Started")


def resume(client: FullClient, arguments: Namespace) -> int:
    """Go on with a run that is at rest, or extend a completed one."""
    started = client.resume(
        arguments.run, arguments.budget, arguments.settings, queue=arguments.queue
    )
    return _report_start(client, started, arguments, "Resumed")


def _report_start(client: FullClient, started: Json, arguments: Namespace, verb: str) -> int:
    warn(started["warnings"])
    if not arguments.follow:
        text = runs.started(started, verb, detached=True)
        report(started, arguments.json, lambda _: text, runs.next_step(started))
        return 0
    (note if arguments.json else say)(runs.started(started, verb))
    status = _follow(client, [started], arguments.json)
    report(status, arguments.json, runs.outcome, runs.next_step(status))
    return EXIT_CODES[status["state"]]


def _follow(client: FullClient, remaining: Sequence[Json], as_json: bool) -> Json:
    """Follow the first of these runs."""
    started = remaining[0]
    try:
        from hillclimb_client.views.follow import follow  # Only this view needs Rich.

        status = follow(client.updates(started["run_id"]), started, to_stderr=as_json)
    except KeyboardInterrupt:
        for each in remaining:
            note(f"Detached; the run goes on. To end it: hillclimb stop {each['run_id']}")
        raise
    return {**status, "warnings": started["warnings"]}


def _submit_suite(client: FullClient, suite: Json, arguments: Namespace) -> int:
    """No entry starts until all pass their checks. Those beyond the limit of active runs queue."""
    entries, as_json = suite["entries"], arguments.json
    settings, seeds = arguments.settings, arguments.seed_from
    asked = [(e["problem"], e["settings"] | settings, e["seeds"] + seeds) for e in entries]
    plans = []
    for number, submission in enumerate(asked, 1):
        try:
            plans.append(client.dry_run(*submission, needs_agents=not arguments.dry_run))
        except HillclimbError as error:
            raise type(error)(f"{arguments.problem}, entry {number}: {error}") from None
    remarks = (warning for each in (suite, *plans) for warning in each["warnings"])
    warn(warnings := list(dict.fromkeys(remarks)))
    if arguments.dry_run:
        text = "\n\n".join(map(problems.preview, plans))
        report({"runs": plans, "warnings": warnings}, as_json, lambda _: text)
        return 0

    tell, statuses = note if as_json else say, list[Json]()
    for entry, submission in zip(entries, asked, strict=True):
        name = entry["name"] or arguments.name
        statuses.append(client.submit(*submission, name=name, queue=True))
        tell(runs.started(statuses[-1], "Started", detached=not arguments.follow))
    for number in range(len(statuses) if arguments.follow else 0):
        statuses[number] = _follow(client, statuses[number:], as_json)
        tell(runs.outcome(statuses[number]))
    reply = {"run_id": statuses[-1]["run_id"], "runs": statuses, "warnings": warnings}
    report(reply, as_json, runs.listing, "report RUN RUN ..." if arguments.follow else "watch")
    return max(EXIT_CODES.get(each["state"], 0) for each in statuses) if arguments.follow else 0
