"""Simulated machines."""

from hillclimbd.daemon.scheduler.topology import Core, Topology

GIB = 1 << 30


def machine(cores, threads=1, nodes=1, slow=0, quota=None, gpus=0):
    """Siblings are numbered as Linux does on x86. The `slow` cores have one thread each."""
    cpus = [
        Core(cpu, tuple(range(core, cores * threads, cores)), node=core * nodes // cores)
        for core in range(cores)
        for cpu in range(core, cores * threads, cores)
    ]
    first_slow = cores * threads
    cpus += [Core(cpu, (cpu,), speed_class=1) for cpu in range(first_slow, first_slow + slow)]
    in_order = tuple(sorted(cpus, key=lambda each: each.cpu))
    return Topology(in_order, quota, 64 * GIB, tuple(map(str, range(gpus))))


MACHINES = {
    "one CPU": machine(1),
    "two CPUs": machine(2, gpus=1),
    "SMT": machine(4, threads=2),
    "two nodes": machine(8, nodes=2, gpus=3),
    "mixed cores": machine(2, threads=2, slow=4),
    "256 CPUs": machine(128, threads=2, nodes=2),
}
