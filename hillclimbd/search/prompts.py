"""What an agent is asked to do. The runner adds the files, which the daemon never reads."""

import itertools

from hillclimb_client.durations import format_duration
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.problem import Brief
from hillclimbd.model.routes import Route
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

_REPLY_RULES = """\
- Begin your reply with one line that says what you changed and why. Then give either the whole new
  `solution.py` in one fenced code block, or edits to it. An edit has this form, and the lines
  under SEARCH must occur exactly once in the file:

<<<<<<< SEARCH
the lines as they are
=======
the lines as they should be
>>>>>>> REPLACE
"""


def write_prompt(site: Site, brief: Brief, tree: Tree, candidate: Candidate, route: Route) -> str:
    parent = tree.candidates[candidate.parent] if candidate.parent else None
    sections = {
        "Problem": brief.description,
        "Contract": brief.contract,
        "Scoring": _scoring(site),
        f"Your task: {candidate.operator}": _TASKS[candidate.operator],
        "Parent": _summary(parent) if parent else "",
        "Feedback": _parents_feedback(parent, site) if parent else "",
        "Best so far": "\n".join(
            f"- {_summary(each)}" for each in itertools.islice(tree.ranked(), _LISTED_CANDIDATES)
        ),
        "Rules": _rules(site) + "\n" + (_REPLY_RULES if route.direct else _folder_rules(site)),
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
        f"- The solution gets {cpus} CPU {'core' if cpus == 1 else 'cores'}. Size every thread or"
        " process pool from the `HILLCLIMB_CPUS` environment variable, and never from"
        " `os.cpu_count()`: more workers only take turns on the same cores.\n"
        f"- The solution runs under `$HILLCLIMB_PYTHON`, {network}, and can write only in its"
        " working folder. `problem/` and `data/` are there to read.\n"
        "- If the file has EVOLVE-BLOCK markers, change only the lines between them."
    )


def _folder_rules(site: Site) -> str:
    rules = (
        "- Work in the current folder, and leave your solution in `solution.py`. Only that file,"
        " `params.json` and any `candidate_*.py` are scored.\n"
        "- Say in the first line of `notes.md` what you changed and why."
    )
    if tries := site.settings.budget.max_tries:
        rules += (
            f"\n- Run `hillclimb try` to have the verifier score your work so far, up to {tries}"
            " times. It may have to wait for cores. Your own shell shares its cores with other"
            " agents, so timings taken there mean little."
        )
    return rules


def _summary(candidate: Candidate) -> str:
    outcome = "failed" if candidate.score is None else f"scored {candidate.score:.10g}"
    note = candidate.notes.partition("\n")[0]
    return f"{candidate.id} ({candidate.operator}) {outcome}" + (f": {note}" if note else "")


def _parents_feedback(parent: Candidate, site: Site) -> str:
    scores = ", ".join(f"{score:.10g}" for score in parent.scores)
    by_seed = f"Scores by seed: {scores}\n\n" if len(parent.scores) > 1 else ""
    return by_seed + feedback(parent.typical, site, parent.oversubscribed)


def feedback(replicate: Measurement, site: Site, heaviest: Measurement | None = None) -> str:
    """`heaviest` is an oversubscribed replicate of the same trial."""
    heaviest = heaviest or (replicate if "oversubscribed" in replicate.flags else None)
    parts = [
        f"It failed: {replicate.error}" if replicate.error else f"It took {replicate.wall_s:.2f} s."
    ]
    if heaviest:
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
