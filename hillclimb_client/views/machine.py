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
