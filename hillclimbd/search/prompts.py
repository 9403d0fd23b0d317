"""What an agent is asked to do. The runner adds the files, which the daemon never reads."""

import itertools

from hillclimb_client.durations import format_duration
from hillclimbd.model.problem import Brief
from hillclimbd.model.run import Site
from hillclimbd.search.candidate import Candidate
from hillclimbd.search.tree import Tree

_LISTED_CANDIDATES = 5

_TASKS = {
    "draft": (
        "Write a new solution. Take an approach that differs from those already tried. If a"
        " `solution.py` is here, it only shows a valid shape, and you may replace it whole."
    ),
    "debug": (
        "The `solution.py` here failed, as shown under Feedback. Find the cause and mend it, and"
        " keep its approach."
    ),
    "improve": (
        "The `solution.py` here works. Change it so that it scores better. One well-reasoned"
        " change teaches more than several at once."
    ),
}


def write_prompt(site: Site, brief: Brief, tree: Tree, candidate: Candidate) -> str:
    parent = tree.candidates[candidate.parent] if candidate.parent else None
    sections = {
        "Problem": brief.description,
        "Contract": brief.contract,
        "Scoring": _scoring(site),
        f"Your task: {candidate.operator}": _TASKS[candidate.operator],
        "Parent": _summary(parent) if parent else "",
        "Feedback": _feedback(parent, site) if parent else "",
        "Best so far": "\n".join(
            f"- {_summary(each)}" for each in itertools.islice(tree.ranked(), _LISTED_CANDIDATES)
        ),
        "Rules": _rules(site),
    }
    return "\n".join(f"# {title}\n\n{text.strip()}\n" for title, text in sections.items() if text)


def _scoring(site: Site) -> str:
    problem = site.problem
    direction = "higher" if problem.higher_is_better else "lower"
    text = f"A verifier runs your solution and measures `{problem.metric}`: {direction} is better."
    if problem.n_replicates > 1:
        text += (
            f" The score is the median of {problem.n_replicates} runs, each with its own"
            " `HILLCLIMB_REPLICATE_SEED`. If one fails, the solution has failed."
        )
    return f"{text} A run that takes longer than {format_duration(site.time_limit_s)} fails."


def _rules(site: Site) -> str:
    cpus = site.settings.concurrency.solution_cpus
    network = "may use the network" if site.problem.allow_network else "has no network"
    return (
        "- Work in the current folder, and leave your solution in `solution.py`. Only that file,"
        " `params.json` and any `candidate_*.py` are scored.\n"
        "- Say in the first line of `notes.md` what you changed and why.\n"
        f"- The solution gets {cpus} CPU {'core' if cpus == 1 else 'cores'}. Size every thread or"
        " process pool from the `HILLCLIMB_CPUS` environment variable, and never from"
        " `os.cpu_count()`: more workers only take turns on the same cores.\n"
        f"- The solution runs under `$HILLCLIMB_PYTHON`, {network}, and can write only in its"
        " working folder. `problem/` and `data/` are there to read."
    )


def _summary(candidate: Candidate) -> str:
    outcome = "failed" if candidate.score is None else f"scored {candidate.score:.10g}"
    note = candidate.notes.partition("\n")[0]
    return f"{candidate.id} ({candidate.operator}) {outcome}" + (f": {note}" if note else "")


def _feedback(parent: Candidate, site: Site) -> str:
    replicate = parent.typical
    parts = [
        f"It failed: {replicate.error}" if replicate.error else f"It took {replicate.wall_s:.2f} s."
    ]
    if len(parent.scores) > 1:
        parts.append("Scores by seed: " + ", ".join(f"{score:.10g}" for score in parent.scores))
    if heaviest := parent.oversubscribed:
        parts.append(
            f"It was oversubscribed ({heaviest.load_mark}): it kept {heaviest.load:.1f} threads or"
            f" processes runnable on {heaviest.cpus} CPU. Size its pools from `HILLCLIMB_CPUS`."
        )
    if site.problem.report_in_prompts:
        if replicate.metrics:
            pairs = (f"{name} = {value:.6g}" for name, value in replicate.metrics.items())
            parts.append("Metrics: " + ", ".join(pairs))
        if replicate.report:
            parts.append(f"The verifier's report:\n\n{replicate.report}")
    if replicate.output.strip():
        parts.append(f"The end of its output:\n\n````\n{replicate.output.strip()}\n````")
    return "\n\n".join(parts)
