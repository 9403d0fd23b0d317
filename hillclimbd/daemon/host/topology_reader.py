"""Reads the cores, NUMA nodes, memory limits and GPUs of the machine."""

import itertools
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import structlog

from hillclimbd.daemon.scheduler.topology import Core, Topology
from hillclimbd.model.base import parse_cpu_list
from hillclimbd.system import kernel_files
from hillclimbd.system.memory import cgroup_limits, cgroups_above

# Cores of one design differ by a few percent in their top speed. A larger step is another class.
_CLASS_STEP = 0.8
_GPU_QUERY_S = 20.0

log = structlog.get_logger()


def read_topology(root: Path = Path("/"), mask: Iterable[int] | None = None) -> Topology:
    """`root` and `mask` stand in for the file system and this process's affinity."""
    numbers = sorted(os.sched_getaffinity(0) if mask is None else mask)
    system = root / "sys/devices/system"
    nodes = {
        cpu: int(node.name.removeprefix("node"))
        for node in system.glob("node/node[0-9]*")
        for cpu in parse_cpu_list(_read(node / "cpulist"))
    }
    classes = _speed_classes(root, numbers)
    cpus = []
    for cpu in numbers:
        siblings = parse_cpu_list(_read(system / f"cpu/cpu{cpu}/topology/thread_siblings_list"))
        cpus.append(Core(cpu, tuple(siblings or [cpu]), nodes.get(cpu, 0), classes[cpu]))
    memory = min(_memory_limits(root), default=0)
    quota = min(_quotas(root), default=None)
    return Topology(tuple(cpus), quota, memory, cpu_count=os.cpu_count() or 0)


def with_gpus(topology: Topology, named: Sequence[str] | None) -> Topology:
    """Add the GPUs that are named, or with None all that nvidia-smi lists."""
    uuids = _list_gpus() if named is None or named else {}
    topology = replace(topology, gpu_uuids=uuids)
    by_id = {topology.gpu_id(each): each for each in (uuids if named is None else named)}
    return replace(topology, gpus=tuple(by_id.values()))


def _list_gpus() -> dict[str, str]:
    """Return the UUID of each index, or the index again where there is none."""
    command = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    try:
        listed = subprocess.run(
            command, capture_output=True, text=True, timeout=_GPU_QUERY_S, check=True
        )
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.warning("nvidia-smi failed, so only gpus.devices names GPUs", error=str(error))
        return {}
    rows = re.findall(r"^ *(\d+)(?:, *(GPU-[\w-]+))?(?:,.*| *)$", listed.stdout, re.MULTILINE)
    return {index: uuid or index for index, uuid in rows}


def _read(path: Path) -> str:
    return os.fsdecode(kernel_files.read(path)).strip()


def _speed_classes(root: Path, cpus: list[int]) -> dict[int, int]:
    if efficient := parse_cpu_list(_read(root / "sys/devices/cpu_atom/cpus")):
        return {cpu: int(cpu in efficient) for cpu in cpus}
    for measure in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        texts = {cpu: _read(root / f"sys/devices/system/cpu/cpu{cpu}/{measure}") for cpu in cpus}
        if all(map(str.isdigit, texts.values())) and len(set(texts.values())) > 1:
            speeds = sorted({int(text) for text in texts.values()}, reverse=True)
            class_of = {speeds[0]: 0}
            for faster, speed in itertools.pairwise(speeds):
                class_of[speed] = class_of[faster] + (speed < _CLASS_STEP * faster)
            return {cpu: class_of[int(text)] for cpu, text in texts.items()}
    return dict.fromkeys(cpus, 0)


def _quotas(root: Path) -> Iterator[float]:
    for folder in map(Path, cgroups_above("cpu", str(root))):
        quota = _read(folder / "cpu.max").split() or [
            _read(folder / "cpu.cfs_quota_us"),
            _read(folder / "cpu.cfs_period_us"),
        ]
        if all(map(str.isdigit, quota)):
            yield int(quota[0]) / int(quota[1])


def _memory_limits(root: Path) -> Iterator[int]:
    if total := re.search(r"MemTotal: *(\d+) kB", _read(root / "proc/meminfo")):
        yield int(total[1]) * 1024
    yield from (limit for limit, *_ in cgroup_limits(str(root)))
