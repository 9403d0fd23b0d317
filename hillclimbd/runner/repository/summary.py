"""Writing a result up: `summary.md` for a pull request, and a commit message."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterator
from functools import cached_property

from hillclimb_client.protocol.ratios import change as change_in_words
from hillclimb_client.protocol.wording import clip, count, escaped, first_few
from hillclimbd.model.conclusions import Interval
from hillclimbd.model.prompt_templates import code_block
from hillclimbd.model.repository import CLOCK, METRIC, Case, Summary
from hillclimbd.model.run import RunContext
from hillclimbd.runner.repository.benchmark import Baseline
from hillclimbd.runner.repository.edit_rules import is_test
from hillclimbd.runner.repository.start import Start
from hillclimbd.runner.workspace import patch
from hillclimbd.runner.workspace.candidate_store import CandidateStore
from hillclimbd.runner.workspace.file_tree import Blob, FileTree

_SUBJECT_CHARACTERS = 72
_MOST_ROWS = 200


class ChangeReport:
    """All text from users, agents and benchmarks is quoted, so that it stays text."""

    def __init__(self, context: RunContext, search: str, change: FileTree, facts: Summary) -> None:
        self._context = context
        self._search = search
        self._start = Start.of(context)
        self._repository = self._start.repository
        self._changes = self._start.between({}, change)
        self._facts = facts
        self.patch = self._start.patch(change)

    def summary(self) -> str:
        sections = {
            "What changed, and why": self._what_changed(),
            "Measurement": self._measurement(),
            "Checks": self._checks(),
            "To repeat the measurement": self._repeating(),
        }
        lines = [f"# {_text(self._subject)}", "", f"**{_text(self._verdict)}**", ""]
        if reasons := _text("; ".join(self._facts.suspicious)):
            lines += [f"**Marked suspicious:** {reasons}. Read it closely.", ""]
        for title, body in sections.items() if self._changes else ():
            lines += [f"## {title}", "", *body, ""]
        cost = f" Cost: {self._facts.cost}." if self._facts.cost else ""
        lines.append(f"Found by hillclimb, in run {_code(self._context.run_id)}.{cost}\n")
        return "\n".join(lines)

    def commit_message(self) -> str:
        facts = self._facts
        notes = [each for each in self._notes if each != self._subject]
        measured = f"{self._verdict} Measured with: {clip(self._repository.bench or '', 200)}"
        remarks = [measured]
        if facts.suspicious:
            remarks.append(f"Suspicious: {'; '.join(facts.suspicious)}.")
        if self._worse_cases:
            remarks.append(f"Got worse: {first_few(self._worse_cases, 10)}.")
        # Indented, an agent's text cannot pass for a trailer such as Signed-off-by.
        paragraphs = [self._subject, *(textwrap.indent(each, "  ") for each in notes)]
        paragraphs += (textwrap.fill(each, _SUBJECT_CHARACTERS) for each in remarks)
        paragraphs.append(f"Hillclimb-Run: {self._context.run_id}\n")
        return escaped("\n\n".join(paragraphs))

    @cached_property
    def _notes(self) -> list[str]:
        """Those of the ancestors whose own edits are still part of the change."""
        store, remaining = CandidateStore(self._context), _edited_lines(self._changes)
        notes, before = [], FileTree()
        for candidate, note in self._facts.notes.items():
            after = store.load(self._search, candidate)
            if note and remaining & _edited_lines(self._start.between(before, after)):
                notes.append(note)
            before = after
        return notes

    @property
    def _subject(self) -> str:
        if not self._changes:
            return "No change"
        if len(self._notes) == 1:
            return clip(self._notes[0].partition("\n")[0], _SUBJECT_CHARACTERS)
        what = f"Improve {self._repository.metric} in" if self._repository.metric else "Speed up"
        return clip(f"{what} {self._context.problem.id}", _SUBJECT_CHARACTERS)

    @property
    def _verdict(self) -> str:
        facts = self._facts
        found = self._in_words(facts.ratio) if facts.ratio else "the benchmark's score is better"
        pairs = f", over {count(facts.pairs, 'fresh pair')}" if facts.pairs else ""
        if not self._changes:
            return "Nothing was shown to beat the baseline."
        if facts.verdict == "gain":
            return f"Confirmed: {'within the limits, and ' * bool(facts.limits)}{found}{pairs}."
        if facts.verdict == "no_gain":
            return f"No gain was confirmed: {found}{pairs}." if facts.ratio else "No gain."
        if facts.verdict == "unconfirmed":
            return f"Unconfirmed: it may be {found}{pairs}." if facts.ratio else "Unconfirmed."
        return "The run has not completed, so no gain is confirmed."

    def _in_words(self, ratio: Interval) -> str:
        problem, baseline = self._context.problem, self._facts.baseline_score
        words = change_in_words(ratio.model_dump(), problem.metric, problem.objective, baseline)
        return "".join(words)

    @property
    def _worse_cases(self) -> list[str]:
        return [each.name for each in self._facts.cases if each.ratio and each.ratio.low > 1]

    def _what_changed(self) -> Iterator[str]:
        for note in self._notes or ["The agent left no note."]:
            yield from (f"> {_text(line)}".rstrip() for line in note.splitlines())
            yield ""
        for path, (old, new) in sorted(self._changes.items()):
            yield f"- {_code(path)}{_how_changed(old, new)}"
        baseline = Baseline.of(self._start)
        rewritten = self._start.files.intersection(baseline.generated if baseline else ())
        if left_out := sorted(rewritten - self._changes.keys()):
            named = first_few(list(map(_code, left_out)), 5)
            yield from ("", f"The commands write {named}, which the change omits. Run them again.")

    def _measurement(self) -> Iterator[str]:
        facts, scored_by = self._facts, self._facts.baseline.scored_by
        what = {
            CLOCK: "The running time, in seconds, of",
            METRIC: f"The {_code(self._context.problem.metric)} that is reported by",
        }.get(scored_by, f"The geometric mean, in seconds, of what {scored_by} reports for")
        bench = _code(self._repository.bench or "")
        yield f"{what} {bench} went from {facts.baseline_score:.4g} to {facts.score:.4g}."
        if facts.ratio and facts.pairs:
            mean, low, high = facts.ratio.mean, facts.ratio.low, facts.ratio.high
            yield (
                f"The ratio is {mean:.4g}, with a 95% interval of {low:.4g} to {high:.4g}."
                " It comes from pairs of runs on leased cores, none of which helped to choose the"
                " change."
            )
        elif facts.ratio:
            yield f"The ratio is {facts.ratio.mean:.4g}. Both scores repeat exactly."
        for limit, value in facts.limits.items():
            yield f"It keeps to the limit {_code(limit)}, with {value:.6g}."
        if facts.cases:
            yield from ("", "| Case | Before | After | Change |", "|---|---|---|---|")
            worse = set(self._worse_cases)
            cases = sorted(facts.cases, key=lambda each: each.name not in worse)
            yield from map(self._row, cases[:_MOST_ROWS])
            named = ", ".join(map(_code, self._worse_cases))
            yield ""
            yield f"**Got worse:** {named}." if named else "No case was shown to get worse."

    def _row(self, case: Case) -> str:
        name = _code(case.name).replace("|", "\\|")
        said = self._in_words(case.ratio) if case.ratio else "-"
        return f"| {name} | {case.baseline:.4g} s | {case.result:.4g} s | {said} |"

    def _checks(self) -> Iterator[str]:
        facts, repository, context = self._facts, self._repository, self._context
        rows = dict.fromkeys(("Tests", "Edits", "Broken copy", "Output"), "not run")
        rows |= dict.fromkeys(("Holdout", "Review", "Trimming"), "not run")
        if repository.test:
            rows["Tests"] = f"{_code(repository.test)} passed"
        rows["Edits"] = "no file that is known as a test or a benchmark was changed"
        if any(map(self._is_of_tests, self._changes)):
            rows["Edits"] = "a test or a benchmark was changed, as `--edit` allowed"
        rows["Broken copy"] = "it did not score, so the benchmark runs this code"
        if facts.baseline.same_output:
            rows["Output"] = "the same as the baseline's"
        elif not repository.any_output:
            rows["Output"] = "not compared, since it varies"
        if facts.holdout:
            rows["Holdout"] = self._in_words(facts.holdout)
        if facts.reviewer:
            rows["Review"] = f"{_text(facts.reviewer)} found no gaming"
        elif context.reviewer:
            rows["Review"] = "the model gave no verdict on this change"
        if facts.trims_tried:
            tried = count(facts.trims_tried, "part")
            rows["Trimming"] = f"dropped {facts.trims_kept} of the {tried} tried"
            if facts.trimmed_from:
                shown = _code(f"hillclimb diff {context.run_id} best {facts.trimmed_from}")
                rows["Trimming"] += f", which {shown} shows"
        elif not repository.no_trim:
            rows["Trimming"] = "no part was tried"
        return (f"- {name}: {said}." for name, said in rows.items())

    def _is_of_tests(self, path: str) -> bool:
        key = self._start.key_of(path)
        return is_test(key) or key in self._repository.protected

    def _repeating(self) -> Iterator[str]:
        repository, branch = self._repository, f"hillclimb/{self._context.run_id}"
        words = ["hillclimb", "compare", "--rev", f"{branch}^", "--rev", branch]
        for name in "setup", "build", "bench", "metric":
            words += [f"--{name}", value] if (value := getattr(repository, name)) else []
        words += ["--maximize"] if repository.maximize else []
        words += (word for name in self._context.settings.env for word in ("--env", name))
        if opened := self._context.settings.sandbox.read:
            words += ["--set", f"sandbox.read={json.dumps(opened)}"]
        words += ["--set", "allow_network=true"] if self._context.problem.allow_network else []
        cpus = self._context.settings.concurrency.solution_cpus
        words += ["--cpus", str(cpus)] if cpus > 1 else []
        where = f", in {_code(repository.subfolder)}" if repository.subfolder else ""
        yield f"After `hillclimb apply`{where}:"
        yield ""
        yield code_block(shlex.join(words), "command.sh")


def _edited_lines(changes: patch.Changes) -> set[tuple[str, bytes | int]]:
    found: set[tuple[str, bytes | int]] = set()
    for path, (old, new) in changes.items():
        lines = {*patch.lines_of(old)} ^ {*patch.lines_of(new)}
        # A change of mode or of order has no line of its own.
        found |= {(path, line) for line in lines if line.strip()} or {(path, new.mode)}
    return found


def _how_changed(old: Blob, new: Blob) -> str:
    return " (new)" if not old.mode else " (deleted)" if not new.mode else ""


def _text(text: str) -> str:
    """An agent's code spans stay. Nothing else can make a link, an image, a mention or HTML."""
    pieces = re.split(r"(`[^`\n]+`)", escaped(text))
    pieces[::2] = (
        re.sub(r"[\\`*_\[\]<>#|~&]", r"\\\g<0>", each).replace("@", "`@`") for each in pieces[::2]
    )
    return "".join(pieces)


def _code(text: str) -> str:
    fence = max(["", *re.findall("`+", text)], key=len) + "`"
    pad = " " * ("`" in text)
    return f"{fence}{pad}{' '.join(escaped(text).splitlines())}{pad}{fence}"
