"""What an agent is asked to do. The runner adds the files, which the daemon never reads."""

import itertools

from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import count, size
from hillclimbd.daemon.search.candidate import Candidate
from hillclimbd.daemon.search.state import RunState
from hillclimbd.model.conclusions import Lesson
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.problem import ProblemText
from hillclimbd.model.routes import Route
from hillclimbd.model.run import RunContext
from hillclimbd.model.steps import Prompt, PromptSource

_LISTED_CANDIDATES = 5
_MAX_NOTE_CHARACTERS = 200

_TASKS = {
    "draft": (
        "Write a new solution. Take an approach that differs from those already tried. Any files"
        " that you are given only show a valid shape, and you may replace all that the rules allow."
    ),
    "pivot": (
        "The search has stalled: the latest attempts gained nothing. Write a new solution with an"
        " approach that differs in kind from all those below, even if it starts out worse."
    ),
    "debug": (
        "The solution that you are given failed, as shown under Feedback. Find the cause and mend"
        " it, and keep its approach."
    ),
    "improve": (
        "The solution that you are given works. Change it so that it scores better. One"
        " well-reasoned change teaches more than several at once."
    ),
    "ensemble": (
        "The budget is nearly spent. Combine the solution that you are given with the other"
        " programs shown, so that the result scores better than any of them."
    ),
}

_REPLY_RULES = """\
- Begin your reply with one line that says what you changed and why. Then give either a whole new
  file in a fenced code block, or edits. For any file but `{main}`, put its name on the line
  before. An edit has this form, and the lines under SEARCH must occur exactly once in the file:

<<<<<<< SEARCH
the lines as they are
=======
the lines as they should be
>>>>>>> REPLACE
"""

_PARAMS_RULE = """\
- Numbers that are worth tuning can go in `params.json`, and are then tuned for you. Declare them as
  `{"rate": {"type": "float", "low": 0.01, "high": 1, "log": true, "default": 0.1}}`, with the type
  `float`, `int`, or `categorical` with `choices`. Python reads them with
  `from hillclimb import spaces; spaces.params()`; other languages from the file."""


def write_prompt(state: RunState, brief: ProblemText, candidate: Candidate, route: Route) -> Prompt:
    context, tree = state.context, state.searches[candidate.search].tree
    parent = tree.candidates[candidate.parent] if candidate.parent else None
    lessons = state.lessons.current() if context.settings.learning.enabled else []
    leaders = itertools.islice(tree.ranked(), _LISTED_CANDIDATES)
    sections = {
        "Problem": brief.description,
        "Contract": brief.contract,
        "Interface": state.setup.interface if state.setup else "",
        "Scoring": _scoring(context),
        f"Your task: {candidate.operator}": _TASKS[
            "pivot" if candidate.origin.pivot else candidate.operator
        ],
        "Parent": _summary(parent) if parent else "",
        "Feedback": _parents_feedback(parent, context) if parent else "",
        "Best so far": "\n".join(f"- {_summary(each)}" for each in leaders),
        "Lessons": "\n".join(map(_lesson, lessons)),
    }
    start = tree.starting_point(candidate)
    how = (
        _REPLY_RULES.format(main=context.problem.solution[0])
        if route.direct
        else _folder_rules(context)
    )
    return Prompt(
        opening="\n".join(
            f"# {title}\n\n{text.strip()}\n" for title, text in sections.items() if text
        ),
        start=_source(start) if start else None,
        inspirations=[_source(state.candidate(name)) for name in candidate.origin.inspirations],
        closing=f"# Rules\n\n{_rules(context)}\n{how.strip()}\n",
    )


def feedback(
    replicate: Measurement, context: RunContext, heaviest: Measurement | None = None
) -> str:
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
    if "disturbed" in replicate.flags:
        parts.append("It shared its cores with other processes, so its timing means little.")
    parts += replicate.denials
    if context.problem.report_in_prompts:
        if replicate.metrics:
            pairs = (f"{name} = {value:.6g}" for name, value in replicate.metrics.items())
            parts.append("Metrics: " + ", ".join(pairs))
        if replicate.report:
            parts.append(f"The verifier's report:\n\n{replicate.report}")
    if replicate.output.strip():
        parts.append(f"The end of its output:\n\n````\n{replicate.output.strip()}\n````")
    return "\n\n".join(parts)


def _parents_feedback(parent: Candidate, context: RunContext) -> str:
    trial, parts = parent.trial, []
    if trial.tests and trial.tests.error:
        return feedback(trial.tests, context)
    if parent.score is None and not trial.failure:
        parts.append(f"It was scored, but {parent.reason}.")
    if parent.files.params_error:
        parts.append(f"It was not tuned, because of {parent.files.params_error}.")
    if len(trial.scores) > 1:
        parts.append("Scores by seed: " + ", ".join(f"{score:.10g}" for score in trial.scores))
    return "\n\n".join([*parts, feedback(trial.typical, context, trial.oversubscribed)])


def _source(candidate: Candidate) -> PromptSource:
    return PromptSource(
        search=candidate.search,
        candidate=candidate.id,
        values=candidate.trial.values,
        summary=f"{candidate.search}/{_summary(candidate)}",
        code_bytes=candidate.files.code_bytes,
    )


def _summary(candidate: Candidate) -> str:
    """A score that may be luck is not passed on."""
    challenge = candidate.trial.challenge
    if candidate.score is None:
        outcome = "failed"
    elif not challenge:
        outcome = f"scored {candidate.score:.10g}"
    elif challenge.outcome == "unclear":
        outcome = f"shows no measurable change from {challenge.leader}"
    else:
        outcome = f"scored about {challenge.adjusted_score:.4g}"
        outcome += ", unconfirmed" * (challenge.outcome == "unconfirmed")
    if candidate.score is not None and candidate.trial.stages_skipped:
        outcome += ", but did not reach the evaluator's last stage"
    note = candidate.headline[:_MAX_NOTE_CHARACTERS]
    return f"{candidate.id} ({candidate.operator}) {outcome}" + (f": {note}" if note else "")


def _lesson(lesson: Lesson) -> str:
    if lesson.score is None:
        outcome = f"failed: {lesson.failure}"
    elif lesson.gain == 0:
        outcome = "no measurable change" + " in the time there was to test it" * lesson.unconfirmed
    else:
        outcome = f"scored {lesson.score:.6g}"
        if lesson.gain:
            outcome += f", {'better' if lesson.gain > 0 else 'worse'} by {abs(lesson.gain):.3g}"
    return f"- {lesson.source} ({lesson.operator}): {lesson.note or 'no note'} -> {outcome}"


def _scoring(context: RunContext) -> str:
    problem = context.problem
    direction = problem.objective.direction
    text = f"A verifier runs your solution and measures `{problem.metric}`: {direction} is better."
    if problem.n_replicates > 1:
        which = "best" if problem.result == "output" else "median"
        text += (
            f" The score is the {which} of {problem.n_replicates} runs, each with its own"
            " `HILLCLIMB_REPLICATE_SEED`. If one fails, the solution has failed."
        )
    if problem.unit_tests:
        text += f" It must also pass the tests in `problem/{problem.unit_tests.root}`."
    if context.uses_holdout:
        text += " The final choice also rests on data that you never see, so do not overfit."
    return f"{text} A run that takes longer than {format_duration(context.time_limit_s)} fails."


def _rules(context: RunContext) -> str:
    asked = context.settings.concurrency
    limits = [count(asked.solution_cpus, "CPU core")]
    limits += [f"{size(asked.solution_memory)} of memory"] if asked.solution_memory else []
    limits += [f"{size(asked.solution_disk)} of disk"] if asked.solution_disk else []
    limits += [count(asked.solution_gpus, "GPU")] if asked.solution_gpus else []
    network = "may use the network" if context.problem.allow_network else "has no network"
    return (
        f"- The solution gets {' and '.join(limits)}. Size every thread or"
        " process pool from the `HILLCLIMB_CPUS` environment variable, and never from"
        " `os.cpu_count()`: more workers only take turns on the same cores.\n"
        f"- The solution {network}, and can write only in its working folder and `$TMPDIR`. Nothing"
        " that it writes is there on its next run. `problem/` and `data/` are there to read."
        " Python code runs under `$HILLCLIMB_PYTHON`.\n"
        "- If a file has EVOLVE-BLOCK markers, change only the lines between them."
    ) + ("" if context.settings.tuning.budget == 0 else f"\n{_PARAMS_RULE}")


def _folder_rules(context: RunContext) -> str:
    names = ", ".join(f"`{name}`" for name in context.problem.solution)
    rules = (
        f"- Work in the current folder, and leave your solution in {names}. Besides that, only"
        " `params.json` and any `candidate_*.py` are kept.\n"
        "- Say in the first line of `notes.md` what you changed and why."
    )
    if tries := context.settings.budget.max_tries:
        rules += (
            f"\n- Run `hillclimb try` to have the verifier score your work so far, up to {tries}"
            " times. It may have to wait for cores. Your own shell shares its cores with other"
            " agents, so timings taken there mean little."
        )
    return rules
