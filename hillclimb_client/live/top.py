"""The screen of `top`: the machine's cores, slots, queues and shares."""

from itertools import groupby

from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content

from hillclimb_client.live.app import LiveScreen
from hillclimb_client.live.cores import BUSY, FLOOR, FREE, Badge, badges, core_map
from hillclimb_client.live.widgets import Pane, end_of, plain, stacked
from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import count, size
from hillclimb_client.views.machine import cluster_use, holder_cells, leased
from hillclimb_client.views.text import table

_WIDEST_METER, _BESIDE_METER = 20, 42
_SHARE_WIDTH = 8


class TopScreen(LiveScreen):
    AUTO_FOCUS = "#holders"

    def __init__(self) -> None:
        super().__init__()
        self._ledger: Json | None = None
        self._machine, self._holders, self._queues = map(Pane, ("machine", "holders", "queues"))

    def body(self) -> ComposeResult:
        yield self._machine
        yield Container(self._holders, self._queues, id="lists")

    def on_mount(self) -> None:
        self.start(self._follow, vital=True)

    def draw(self) -> None:
        if (ledger := self._ledger) is None:
            return
        cores, users = ledger["cores"], badges(each["user"] for each in ledger["users"])
        floor = count(ledger["agents"]["floor"], "core")
        # One column is left for the scrollbar.
        tiles = core_map(cores, users, self.size.width - 1, self.size.height // 5)
        legend = Content("  ").join(badge.content for badge in (FREE, FLOOR, BUSY))
        parts = [*tiles, legend], _meters(ledger, self.size.width), _shares(ledger["users"], users)
        self._machine.show(
            Content("\n\n").join(stacked(part) for part in parts if part),
            f"Cores: {leased(cores)} of {len(cores)} leased; the agents' floor is {floor}",
        )
        _show_list(self._holders, _holders(ledger), "Holders", "Nothing is held.")
        waiters = [
            (f"{each['place']}.", f"for {each['waits_for']}", *_who(each))
            for each in ledger["queue"]
        ]
        _show_list(self._queues, waiters, f"Queues: {len(waiters)} waiting", "Nothing waits.")

    async def _follow(self) -> None:
        async for ledger in self.daemon.follow(lambda client: client.ledger_updates()):
            self._ledger = ledger


def _bar(fraction: float, width: int) -> str:
    filled = max(round(min(fraction, 1) * width), fraction > 0)
    return "■" * filled + "·" * (width - filled)


def _with_bars(line: Content) -> Content:
    return line.highlight_regex("■+", style="$secondary").highlight_regex("·+", style="dim")


def _meters(ledger: Json, width: int) -> list[Content]:
    rows = []
    for name, pool in ("Agents", ledger["agents"]), ("Model calls", ledger["generators"]):
        used = f"{pool['used']} of {pool['limit'] or 'unlimited'} slots, {pool['waiting']} waiting"
        rows.append((name, pool["used"] / pool["limit"] if pool["limit"] else 0, used))
    reserved, limit = ledger["memory"]["reserved_bytes"], ledger["memory"]["limit_bytes"]
    if reserved and limit:
        rows.append(("Memory", reserved / limit, f"{size(reserved)} of {size(limit)} reserved"))
    if gpus := ledger["gpus"]:
        rows.append(("GPUs", leased(gpus) / len(gpus), f"{leased(gpus)} of {len(gpus)} leased"))
    for cluster in ledger["clusters"]:
        held, cores = cluster_use(cluster)
        used = f"{held} of {count(cores, 'core')} on {count(len(cluster['hosts']), 'host')}"
        rows.append(("Cluster", held / (cores or 1), f"{used}, {cluster['waiting']} waiting"))
    bar_width = min(max(width - _BESIDE_METER, 2), _WIDEST_METER)
    cells = [(name, _bar(fraction, bar_width), used) for name, fraction, used in rows]
    return [_with_bars(plain(line)) for line in table(cells)]


def _shares(users: list[Json], signs: dict[str, Badge]) -> list[Content]:
    """A share is of the time that all users together have had so far."""
    if not users:
        return []

    def share(user: Json, key: str) -> str:
        fraction = user[key] / (sum(each[key] for each in users) or 1)
        return f"{_bar(fraction, _SHARE_WIDTH)} {fraction:4.0%} {format_duration(user[key])}"

    rows = [
        (
            each["user"],
            *(f"{each[key]:g}" for key in ("weight", "cores", "agents", "waiting")),
            share(each, "core_s"),
            share(each, "agent_s"),
        )
        for each in users
    ]
    titles = "USER", "WEIGHT", "CORES", "AGENTS", "WAITING", "CORE TIME", "AGENT TIME"
    header, *lines = table([titles, *rows])
    badged = (
        signs[each["user"]]._replace(name=line).content
        for each, line in zip(users, lines, strict=True)
    )
    return [plain(f"  {header}", "bold"), *map(_with_bars, badged)]


def _holders(ledger: Json) -> list[tuple[str, ...]]:
    gpus = [gpu for gpu in ledger["gpus"] if gpu["holder"]]
    slots = [*ledger["agents"]["running"], *ledger["generators"]["running"]]
    remote = [host for cluster in ledger["clusters"] for host in cluster["hosts"]]
    return [
        *_leases("CPU", ledger["cores"]),
        *(row for host in remote for row in _leases(f"{host['host']} CPU", host["cores"])),
        *((f"GPU {gpu['device']}", *_who(gpu["holder"])) for gpu in gpus),
        *(("slot", *_who(holder)) for holder in slots),
    ]


def _leases(label: str, cores: list[Json]) -> list[tuple[str, ...]]:
    leases: dict[tuple[str, ...], list[int]] = {}
    for core in cores:
        if core["holder"]:
            leases.setdefault(_who(core["holder"]), []).append(core["cpus"][0])
    return [(f"{label} {_ranges(cpus)}", *who) for who, cpus in leases.items()]


def _who(holder: Json) -> tuple[str, ...]:
    purpose, user, where = holder_cells(holder)
    return user, purpose, where


def _ranges(numbers: list[int]) -> str:
    """Such as `0-3,8`."""
    groups = groupby(enumerate(sorted(numbers)), lambda each: each[1] - each[0])
    spans = ([number for _, number in group] for _, group in groups)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _show_list(pane: Pane, rows: list[tuple[str, ...]], title: str, if_none: str) -> None:
    """The last cell of a row names a run."""
    room = pane.size.width - max(map(len, table([row[:-1] for row in rows])), default=0) - 3
    lines = table([(*row[:-1], end_of(row[-1], room)) for row in rows])
    pane.show(plain("\n".join(lines)) if rows else plain(if_none, "dim"), title)
