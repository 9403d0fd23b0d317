"""The machine's ledger and the daemon as text."""

import time
from types import SimpleNamespace

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration, format_time
from hillclimb_client.protocol.wording import count, size
from hillclimb_client.views.text import cpus, table


def ledger(machine: Json) -> str:
    agents, cores = machine["agents"], machine["cores"]
    rows = [
        (cpus(core["cpus"]), *holder_cells(core["holder"]), "busy with outside work" * core["busy"])
        for core in cores
    ]
    lines = [
        f"Cores: {leased(cores)} of {len(cores)} leased",
        *table(rows, "  "),
        *_pool("Agents", agents, f", on a floor of {count(agents['floor'], 'core')}"),
    ]
    if (calls := machine["generators"])["used"] or calls["waiting"]:
        lines += _pool("Model calls", calls)
    if (memory := machine["memory"])["reserved_bytes"]:
        lines.append(
            f"Memory: {size(memory['reserved_bytes'])} of {size(memory['limit_bytes'])} reserved"
        )
    if gpus := machine["gpus"]:
        lines += [
            f"GPUs: {leased(gpus)} of {len(gpus)} leased",
            *table([(f"GPU {gpu['device']}", *holder_cells(gpu["holder"])) for gpu in gpus], "  "),
        ]
    lines += [line for cluster in machine["clusters"] for line in _cluster(cluster)]
    if machine["queue"]:
        waiters = [
            (f"{each['place']}.", f"for {each['waits_for']}", *holder_cells(each))
            for each in machine["queue"]
        ]
        lines += ["Waiting:", *table(waiters, "  ")]
    return "\n".join(lines)


def leased(devices: list[Json]) -> int:
    """Count the cores or GPUs that have a holder."""
    return sum(each["holder"] is not None for each in devices)


def _pool(name: str, pool: Json, remark: str = "") -> list[str]:
    used = f"{pool['used']} of {pool['limit'] or 'unlimited'} slots used, {pool['waiting']} waiting"
    return [f"{name}: {used}{remark}", *table(list(map(holder_cells, pool["running"])), "  ")]


def _cluster(cluster: Json) -> list[str]:
    """There may be thousands of cores, so each host's free ones share a line."""
    rows = []
    for host in cluster["hosts"]:
        held = [core for core in host["cores"] if core["holder"]]
        free = f"{len(host['cores']) - len(held)} of {count(len(host['cores']), 'core')} free"
        rows.append((host["host"], free, host["cpu_model"], "", ""))
        rows += [("", cpus(core["cpus"]), *holder_cells(core["holder"])) for core in held]
    held_cores, cores = cluster_use(cluster)
    headline = f"{held_cores} of {count(cores, 'core')} leased, {cluster['waiting']} waiting"
    return [f"Cluster {cluster['address']}: {headline}", *table(rows, "  ")]


def cluster_use(cluster: Json) -> tuple[int, int]:
    """Return how many cores are leased, and how many there are."""
    cores = [core for host in cluster["hosts"] for core in host["cores"]]
    return leased(cores), len(cores)


def usage(machine: Json) -> str:
    users, since = machine["users"], format_time(machine["usage_since"])
    if not users:
        return f"Nobody has used the machine since {since}."
    measures = ["core", "agent"] + ["gpu"] * any(user["gpu_s"] for user in users)
    header = "USER", "WEIGHT", *(f"{each.upper()}-HOURS" for each in measures), "HOLDS NOW"
    rows = [
        (
            user["user"],
            f"{user['weight']:g}",
            *(f"{user[f'{each}_s'] / 3600:.3f}" for each in measures),
            f"{count(user['cores'], 'core')}, {count(user['agents'], 'slot')}",
        )
        for user in users
    ]
    return "\n".join([f"Since {since}", *table([header, *rows])])


def prometheus(reply: Json) -> str:
    from prometheus_client import Metric, generate_latest  # No other command should load it.

    families = []
    for each in reply["metrics"]:
        families.append(Metric(each["name"].removesuffix("_total"), each["help"], each["kind"]))
        for sample in each["samples"]:
            families[-1].add_sample(each["name"], sample["labels"], sample["value"])
    return generate_latest(SimpleNamespace(collect=lambda: families)).decode().rstrip()


def holder_cells(holder: Json | None) -> tuple[str, str, str]:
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
        ("serves", "the machine's users" if status["shared"] else "its own user alone"),
    ]
    headline = (
        f"hillclimbd {status['release']} has run for {age} as pid {status['pid']},"
        f" with {count(status['active_runs'], 'active run')}"
    )
    stopping = [f"It {draining(status)}."] if status.get("draining") else []
    return "\n".join([headline, *stopping, *table(facts)])


def draining(status: Json) -> str:
    return f"starts no agent call, and stops after the {status['agent_calls']} in progress"


def diagnosis(found: Json) -> str:
    sandbox = found["sandbox"]
    features = f"Landlock version {sandbox['landlock']}" if sandbox["landlock"] else "no Landlock"
    features += ", seccomp" if sandbox["seccomp"] else ", no seccomp"
    features += ", namespaces" if sandbox["namespaces"] else ", no namespaces"
    agents = [("mutate", "ready", "costs nothing")]
    for each in found["agents"]:
        verdict = f"paid by {each['payer']}" if each["ready"] else each["error"]
        agents.append((each["agent"], "ready" if each["ready"] else "not ready", verdict))
        agents += [("", "", f"installed at {each['program']}")] if each["program"] else []
    return "\n".join(
        [
            daemon(found["daemon"]),
            *(f"warning: {warning}" for warning in found["warnings"]),
            f"\nSandbox: {sandbox['level']} ({features})",
            *(f"  does not stop {gap}" for gap in sandbox["gaps"]),
            *(f"  {line}" for line in (sandbox["advice"] or "").splitlines()),
            f"\nLimits: {_how_limits_are_held(found['daemon']['cgroup_controllers'])}",
            f"  memory to reserve: {size(found['memory']['limit_bytes'])}",
            f"  GPUs to lease: {', '.join(found['gpus']) or 'none'}",
            "\nAgents:",
            *table(agents, "  "),
        ]
    )


def _how_limits_are_held(controllers: list[str] | None) -> str:
    if controllers is None:
        return "held by the launcher, which samples memory; there is no delegated cgroup"
    others = "" if "memory" in controllers else "; the launcher samples memory"
    return f"a cgroup for each step ({', '.join(controllers) or 'no controller'}){others}"
