"""What a run asks of the machine, beside what it will get."""

from hillclimb_client.views.text import count, size
from hillclimbd.model.settings import Concurrency
from hillclimbd.scheduler.allocator import Allocator


def oversubscription_warning(
    allocator: Allocator, user: str, asked: Concurrency, replicates: int, on_floor: bool = True
) -> str | None:
    """`on_floor` is false for a run of direct model calls, which start no process."""
    width = asked.solution_cpus
    at_once = asked.replicates_at_once(replicates)
    jobs = asked.parallel_searches * asked.usual_places
    policy = allocator.policy(user)
    cores = len(allocator.ledger.cores)
    cap = policy.max_cores or cores
    choice = allocator.ledger.choice(width)
    beside = min(allocator.beside_floor(width) if on_floor else len(choice), cap)
    if warning := _shortage(allocator, asked, min(jobs * at_once, cap // width)):
        return warning
    if jobs * at_once * width <= beside:
        return None

    verifiers = min(beside // width, jobs * at_once)
    verifiers_alone = min(min(len(choice), cap) // width, jobs * at_once)
    agents = min(jobs, allocator.max_agents or jobs, policy.max_agents or jobs)
    limits = count(cores, "core")
    outcome = f"{count(verifiers, 'verifier')} will run at once"
    if on_floor:
        limits += f", of which agents use {allocator.ledger.floor_size}"
        outcome += f" beside {count(agents, 'agent')}"
        if not verifiers:
            alone = count(verifiers_alone, "verifier")
            outcome = f"{alone} will take turns with {count(agents, 'agent')}"
        elif verifiers_alone > verifiers:
            outcome += f" ({verifiers_alone} while no agent runs)"
    if len(choice) < cores:
        limits += f" and verifiers keep to {len(choice)} of one speed (see cores.mix_classes)"
    if cap < cores:
        limits += f", and you may use {cap}"
    return (
        f"{count(asked.parallel_searches, 'search', 'searches')}"
        f" × {count(asked.usual_places, 'agent')} × {count(at_once, 'replicate')}"
        f" × {count(width, 'CPU')} = {count(jobs * at_once * width, 'core')} that this run could"
        f" keep busy. The machine has {limits}: {outcome}. The rest queues; scores are unaffected."
    )


def _shortage(allocator: Allocator, asked: Concurrency, verifiers: int) -> str | None:
    """Say so if memory or GPUs allow fewer verifiers at once than the cores would."""
    stock, fitting = allocator.stock, []
    if each := asked.solution_memory:
        limit = f"{size(stock.memory_bytes)} of memory at {size(each)} each"
        fitting.append((stock.memory_bytes // each, limit))
    if each := asked.solution_gpus:
        fitting.append((len(stock.gpus) // each, f"{count(len(stock.gpus), 'GPU')} at {each} each"))
    if not fitting or min(fitting)[0] >= verifiers:
        return None
    most, limit = min(fitting)
    return f"With {limit}, {count(most, 'verifier')} will run at once. The rest queues."
