"""Simulated machines."""

from hillclimbd.scheduler.topology import Core, Topology


def machine(cores, threads=1, nodes=1, slow=0, quota=None):
    """Siblings are numbered as Linux does on x86. The `slow` cores have one thread each."""
    cpus = [
        Core(cpu, tuple(range(core, cores * threads, cores)), node=core * nodes // cores)
        for core in range(cores)
        for cpu in range(core, cores * threads, cores)
    ]
    first_slow = cores * threads
    cpus += [Core(cpu, (cpu,), speed_class=1) for cpu in range(first_slow, first_slow + slow)]
    return Topology(tuple(sorted(cpus, key=lambda each: each.cpu)), quota)


MACHINES = {
    "one CPU": machine(1),
    "two CPUs": machine(2),
    "SMT": machine(4, threads=2),
    "two nodes": machine(8, nodes=2),
    "mixed cores": machine(2, threads=2, slow=4),
    "256 CPUs": machine(128, threads=2, nodes=2),
}
