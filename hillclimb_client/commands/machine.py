"""The commands about the machine and the daemon."""

from argparse import Namespace

from hillclimb_client.full_client import FullClient
from hillclimb_client.protocol.connection import Json, NoDaemon
from hillclimb_client.protocol.wording import count
from hillclimb_client.views import machine, runs
from hillclimb_client.views.text import note, report, warn


def ps(client: FullClient, arguments: Namespace) -> None:
    """Show who holds each core and agent slot, and who waits."""
    view = machine.usage if arguments.usage else machine.ledger
    report(client.ps(), arguments.json, view, "top  (the same, live)")


def metrics(client: FullClient, arguments: Namespace) -> None:
    """Print queue lengths, waits, use and spend in Prometheus's text format."""
    report(client.metrics(), arguments.json, machine.prometheus)


def doctor(client: FullClient, arguments: Namespace) -> None:
    """Show the daemon, the sandbox's level, and for each agent whether it is ready and who pays."""
    health = client.doctor()
    then = runs.FIRST_RUN
    if ready := next((each for each in health["agents"] if each["ready"]), None):
        model = "" if ready["program"] else " --model NAME"  # Only a program has a default model.
        then = f"run PROBLEM --agent {ready['agent']}{model} --max-cost 2"
    report(health, arguments.json, machine.diagnosis, then)


def start(client: FullClient, arguments: Namespace) -> None:
    """Start your personal daemon, if it is not running."""
    report(client.start_daemon(), arguments.json, machine.daemon, "doctor")


def status(client: FullClient, arguments: Namespace) -> None:
    """Show the daemon's process, release and files. This starts none."""
    report(client.daemon_status(), arguments.json, machine.daemon, "ps")


def reload(client: FullClient, arguments: Namespace) -> None:
    """Apply the settings in hillclimbd.yaml. A bad file changes nothing."""
    reloaded = client.reload_daemon()
    warn(reloaded["warnings"])
    report(reloaded, arguments.json, lambda daemon: f"Reloaded {daemon['config']}", "ps")


def stop(client: FullClient, arguments: Namespace) -> None:
    """Stop the daemon. Active runs go on when it next starts."""

    def tell(daemon: Json) -> None:
        if arguments.drain and daemon.get("agent_calls"):  # An older daemon does not count them.
            note(f"The daemon {machine.draining(daemon)}. To stop at once: hillclimb daemon stop")
        if active := daemon.get("active_runs"):
            note(f"{count(active, 'active run')} will go on with the next daemon.")

    try:
        pid = client.stop_daemon(arguments.drain, tell)["pid"]
    except NoDaemon:
        pid = None
    text = f"Stopped the daemon (pid {pid})." if pid else "No daemon was running."
    report({"pid": pid}, arguments.json, lambda _: text, "daemon start")
