import pytest
from machines import machine

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.daemon.host.config import read_machine
from hillclimbd.daemon.host.topology_reader import read_topology
from hillclimbd.daemon.scheduler.allocator import Allocator
from hillclimbd.daemon.scheduler.ledger import Ledger
from hillclimbd.model.machine import Cores, MachineSettings

CPU = "sys/devices/system/cpu/cpu"
# Two fast cores of two threads each, and four slow ones.
SIBLINGS = {
    f"{CPU}{cpu}/topology/thread_siblings_list": text
    for cpu, text in enumerate(["0-1", "0-1", "2-3", "2-3", "4", "5", "6", "7"])
}


def read(root, files, mask=range(8)):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return read_topology(root, mask)


@pytest.mark.parametrize(
    "speeds",
    [
        {"sys/devices/cpu_atom/cpus": "4-7"},
        {f"{CPU}{cpu}/cpu_capacity": 1024 if cpu < 4 else 446 for cpu in range(8)},
        {
            f"{CPU}{cpu}/cpufreq/cpuinfo_max_freq": speed
            for cpu, speed in enumerate([5100, 5100, 4900, 4900, 3300, 3300, 3300, 3300])
        },
    ],
)
def test_verifiers_keep_to_one_class_and_agents_get_the_other(tmp_path, speeds):
    ledger = Ledger(read(tmp_path, SIBLINGS | speeds), Cores())
    assert [core.threads for core in ledger.cores.values()][:3] == [(0, 1), (2, 3), (4,)]
    assert ledger.choice(1) == ledger.choice(2) == {0, 2}
    assert ledger.choice(3) == ledger.floor_choice == {4, 5, 6, 7}
    assert len(ledger.choice(5)) == 6


def test_only_the_daemons_own_cpus_are_leased(tmp_path):
    topology = read(tmp_path, SIBLINGS, mask=[1, 2, 3, 6])
    assert set(Ledger(topology, Cores()).cores) == {1, 2, 6}
    assert set(Ledger(topology, Cores(smt="share", allowed="2-3")).cores) == {2, 3}
    with pytest.raises(InvalidArgument, match=r"cores\.allowed names CPU 0.*1,2,3,6"):
        Ledger(topology, Cores(allowed="0-1"))


def test_nodes(tmp_path):
    nodes = {
        f"sys/devices/system/node/node{n}/cpulist": t for n, t in enumerate(["0-3", "4-7", ""])
    }
    assert [each.node for each in read(tmp_path, nodes).cpus] == [0] * 4 + [1] * 4


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, 8),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250000 100000"}, 2),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "2:cpuset:/\n1:cpu,cpuacct:/x",
                "sys/fs/cgroup/cpu,cpuacct/x/cpu.cfs_quota_us": 300000,
                "sys/fs/cgroup/cpu,cpuacct/x/cpu.cfs_period_us": 100000,
            },
            3,
        ),
    ],
)
def test_a_cgroups_quota_limits_the_ledger(tmp_path, files, cores):
    assert len(Ledger(read(tmp_path, files), Cores()).cores) == cores


@pytest.mark.parametrize(
    ("topology", "agents", "floor"),
    [(machine(1), 1, 1), (machine(4, threads=2), 6, 1), (machine(16), 8, 4), (machine(128), 8, 8)],
)
def test_defaults_follow_the_machine(topology, agents, floor):
    allocator = Allocator(topology, MachineSettings(), 0)
    assert (allocator.max_agents, allocator.ledger.floor_size) == (agents, floor)


def test_leases_shun_busy_cores_within_a_node_and_the_floor_takes_them():
    ledger = Ledger(machine(8, nodes=2), Cores())
    ledger.busy = {0, 1, 2, 7}
    assert {core.cpu for core in ledger.take(3, set(ledger.free))} == {4, 5, 6}
    assert {core.cpu for core in ledger.take(2, set(ledger.free), for_floor=True)} <= {0, 1, 2}
    assert [core.cpu for core in ledger.take(1, set(ledger.free))] == [3]


def test_a_blank_machine_setting_keeps_its_default(tmp_path):
    (path := tmp_path / "hillclimbd.yaml").write_text("users:\nlimits:\n  max_active_runs:\n")
    assert read_machine(path, required=True)[1] == MachineSettings()
