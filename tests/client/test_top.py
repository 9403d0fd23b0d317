"""`hillclimb top`, against a real daemon, and on the ledger of a far larger machine."""

import re
from asyncio import to_thread

import pytest
from harness import CPUS, SHELL_VERIFIER
from viewer import on_terminal, viewing

from hillclimb_client.live.async_client import Watcher
from hillclimb_client.live.cores import badges, core_map
from hillclimb_client.live.top import TopScreen


class Recording(Watcher):
    """In place of a client, for a machine that this one is not."""

    def __init__(self, environment, ledger):
        super().__init__(environment)
        self._ledger = ledger

    def ledger_updates(self):
        return [self._ledger]


def holder(user, purpose):
    return {"user": user, "run_id": None, "search": None, "purpose": purpose}


def large_machine(ledger):
    """256 cores on two nodes: 8 for the floor, 128 in leases of 4, and the last one busy."""
    users = ["user1", "user2", "[b]\x1b[2J"]

    def holder_of(cpu):
        if cpu < 8:
            return holder(None, "the agents' floor")
        return holder(users[cpu // 64], f"c{cpu // 4:03d} verifier") if cpu < 136 else None

    cores = [
        {"cpus": [cpu], "node": cpu // 128, "holder": holder_of(cpu), "busy": cpu == 255}
        for cpu in range(256)
    ]
    used = {"weight": 1, "cores": 0, "agents": 0, "waiting": 0, "agent_s": 0}
    return ledger | {
        "cores": cores,
        "users": [{"user": user, "core_s": 60 * n, **used} for n, user in enumerate(users, 1)],
        "memory": {"reserved_bytes": 64 << 30, "limit_bytes": 256 << 30},
        "gpus": [
            {"device": "0", "holder": None},
            {"device": "1", "holder": holder("user1", "c002")},
        ],
        "queue": [holder("user2", "c900") | {"waits_for": "200 cores", "place": 1}],
    }


async def test_it_follows_cores_slots_and_queues_and_outlasts_the_daemon(lab):
    lab.configure(concurrency={"machine_max_agents": 1})
    agent, verifier = lab.checkpoint(), lab.checkpoint()
    lab.problem(SHELL_VERIFIER, baseline=f'{verifier.hold()}; echo 1 > "$HILLCLIMB_RESULT"')
    # This starts the daemon.
    with on_terminal(lab, "top") as terminal:
        terminal.shows(f"Cores: 0 of {len(CPUS)} leased")

    async with viewing(lambda: Watcher(lab.environment), TopScreen()) as view:
        await view.shows(f"Cores: 0 of {len(CPUS)} leased", rf"{CPUS[0]}!? free", "Nothing waits")

        settings = {"concurrency.parallel_agents": 2}
        run = await to_thread(lab.submit, agent.hold(), settings=settings)
        user = re.escape(lab.client.status(run)["owner"])
        await view.shows(rf"\d!? {user}", rf"^CPU \d+ +{user} +c000 verifier, seed 0 +{run} s1")

        verifier.release()
        await view.shows(
            r"\d!? agents' floor",
            r"^Agents +■+ +1 of 1 slots, 1 waiting",
            rf"^\w {user} +1 +\d +1 +1 +■+ 100%",
            rf"^slot +{user} +c001 command",
            rf"^1\. +for an agent slot +{user} +agent +{run}",
        )

        await to_thread(lab.client.stop_daemon)
        await view.shows("Reconnecting")
        await to_thread(lab.client.stop, run)
        await view.shows("Cores: 0 of", "Nothing is held")
        assert "Reconnecting" not in view.text


async def test_256_cores_fit_80_by_24_and_names_stay_text(lab):
    ledger = large_machine(lab.client.ps())

    async with viewing(lambda: Recording(lab.environment, ledger), TopScreen()) as view:
        await view.shows("Cores: 136 of 256 leased", r"^CPU 8-11 +user1 +c002 verifier")

        rows = [line[8:] for line in view.text.split("\n")[1:5]]
        assert "".join(rows) == "#" * 8 + "u" * 56 + "s" * 64 + "b" * 8 + "·" * 119 + "!"
        await view.shows(
            r"^Memory +■{5}·{15} +64 GiB of 256 GiB",
            r"^GPUs .* 1 of 2 leased",
            r"^b \[b\]\\x1b\[2J .* 50% 3m",
            r"^1\. +for 200 cores +user2",
        )


@pytest.mark.parametrize("width", [20, 79, 200])
@pytest.mark.parametrize(("cores", "nodes"), [(1, 1), (2, 1), (12, 1), (64, 8), (256, 2), (999, 3)])
def test_every_core_has_a_tile_within_the_width(cores, nodes, width):
    machine = [
        {"cpus": [cpu], "node": cpu * nodes // cores, "holder": holder("x", ""), "busy": False}
        for cpu in range(cores)
    ]
    rows = core_map(machine, badges(["x"]), width, height=4)

    assert sum(row.plain.count("x") for row in rows) == cores
    assert max(row.cell_length for row in rows) <= width


def test_without_a_terminal_it_names_the_plain_command(lab):
    assert "hillclimb ps" in lab.refusal("FAILED_PRECONDITION", "top")
