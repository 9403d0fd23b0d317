"""The machine's ledger and the daemon as text."""

import time

from hillclimb_client.connection import Json
from hillclimb_client.durations import format_duration
from hillclimb_client.views.text import count, cpus, table


def ledger(machine: Json) -> str:
    agents, cores = machine["agents"], machine["cores"]
    leased = sum(core["holder"] is not None for core in cores)
    lines = [
        f"Cores: {leased} of {len(cores)} leased",
        *table([(cpus(core["cpus"]), *_holder(core["holder"])) for core in cores], "  "),
        f"Agents: {agents['used']} of {agents['limit'] or 'unlimited'} slots used,"
        f" {agents['waiting']} waiting, on a floor of {count(agents['floor'], 'core')}",
        *table([_holder(each) for each in agents["running"]], "  "),
    ]
    if (calls := machine["generators"])["used"] or calls["waiting"]:
        lines += [
            f"Model calls: {calls['used']} of {calls['limit'] or 'unlimited'} slots used,"
            f" {calls['waiting']} waiting",
            *table([_holder(each) for each in calls["running"]], "  "),
        ]
    if machine["queue"]:
        waiters = [
            (f"{each['place']}.", f"for {each['waits_for']}", *_holder(each))
            for each in machine["queue"]
        ]
        lines += ["Waiting:", *table(waiters, "  ")]
    return "\n".join(lines)


def _holder(holder: Json | None) -> tuple[str, str, str]:
    if holder is None:
        return "free", "", ""
    where = " ".join(dict.fromkeys(filter(None, (holder["run_id"], holder["search"]))))
    return holder["purpose"], holder["user"] or "", where


def daemon(status: Json) -> str:
    age = format_duration(time.time() - status["started_at"])
    facts = [
        ("socket", status["socket"]),
        ("settings", status["config"]),
        ("state", status["state_dir"]),
    ]
    headline = (
        f"hillclimbd {status['release']} has run for {age} as pid {status['pid']},"
        f" with {count(status['active_runs'], 'active run')}"
    )
    return "\n".join([headline, *table(facts)])


def diagnosis(found: Json) -> str:
    sandbox = found["sandbox"]
    means = f"Landlock version {sandbox['landlock']}" if sandbox["landlock"] else "no Landlock"
    means += ", seccomp" if sandbox["seccomp"] else ", no seccomp"
    agents = [("mutate", "ready", "costs nothing")]
    for each in found["agents"]:
        verdict = f"paid by {each['payer']}" if each["ready"] else each["problem"]
        agents.append((each["agent"], "ready" if each["ready"] else "not ready", verdict))
        agents += [("", "", f"installed at {each['program']}")] if each["program"] else []
    return "\n".join(
        [
            daemon(found["daemon"]),
            *(f"warning: {warning}" for warning in found["warnings"]),
            f"\nSandbox: {sandbox['level']} ({means})",
            *(f"  does not stop {gap}" for gap in sandbox["gaps"]),
            "\nAgents:",
            *table(agents, "  "),
        ]
    )
