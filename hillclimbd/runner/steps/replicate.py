"""One verifier run, from laying out its folder to its measurement."""

import itertools
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.solution_files import PARAMS
from hillclimbd.model.outcomes import Measurement
from hillclimbd.model.params import defaults
from hillclimbd.model.steps import Replicate
from hillclimbd.runner.confinement import denials, machine_faults
from hillclimbd.runner.confinement.rules import Confinement, limited
from hillclimbd.runner.environment import variables
from hillclimbd.runner.problems.result import MAX_RESULT_BYTES, RESULT_FILE, NoScore, parse_result
from hillclimbd.runner.sandbox import folders, output, untrusted_files
from hillclimbd.runner.sandbox.messages import Launch, Report
from hillclimbd.runner.sandbox.spawner import Spawner, describe_failure
from hillclimbd.runner.steps.measurement import CAUSES, measurement_of
from hillclimbd.runner.workspace import file_tree, leftovers, run_folder, runtimes
from hillclimbd.runner.workspace.candidate_store import CandidateStore, describe, with_values
from hillclimbd.runner.workspace.file_tree import MAX_FILE_BYTES, Blob, FileTree
from hillclimbd.runner.workspace.run_folder import SOLUTION_LOG, VERIFIER_LOG, View, Workspace

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_INTERRUPTED = "Interrupted system call"
_RECORDS = (SOLUTION_LOG, VERIFIER_LOG, RESULT_FILE, *run_folder.LINKS)


class ReplicateStep:
    """A verifier, the unit tests, or a solution followed by its scorer."""

    def __init__(
        self, step: Replicate, environment: dict[str, str], confinement: Confinement
    ) -> None:
        self._step = step
        self._context = step.context
        self._environment = environment
        self._variables = variables.for_verifiers(environment, step.context)
        # A verifier has only the secrets that `env` gives it.
        self._secrets = variables.secrets_in(self._variables, step.context.routes)
        self._confinement = confinement
        self._workspace = Workspace.at(step.context.folder)
        self._folder = self._workspace.replicate(
            step.search, step.candidate, step.trial, step.split, step.seed
        )
        self._flags = ["--holdout"] if step.split == "holdout" else []
        self._tree: FileTree = {}
        self._view, *self._scorers_view = run_folder.views_of(step)

    async def measure(self, spawner: Spawner) -> Measurement:
        try:
            run = await self._measure(spawner, monitored=True)
            # A signal can interrupt a call that waits for the syscall monitor, so retry without it.
            if run.error and _INTERRUPTED in run.output + run.report + run.error:
                return await self._measure(spawner, monitored=False)
            return run
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await run_sync(self._remove_scratch)
            raise

    async def _measure(self, spawner: Spawner, monitored: bool) -> Measurement:
        launch = (await run_sync(self._prepare))._replace(monitored=monitored)
        runs = [(launch, await spawner.run(launch))]
        who = "the unit tests" if self._step.split == "tests" else "the verifier"
        if self._scorers_view:
            who = "the solution"
            if not describe_failure(runs[0][1], launch):
                who, launch = "the scorer", await run_sync(self._prepare_scorer)
                launch = launch._replace(monitored=monitored, absent=runs[0][1]["temp_files"])
                runs.append((launch, await spawner.run(launch)))
        if len(runs) == 1:  # Report the limit without the allowance for outside load.
            launch = launch._replace(time_limit_s=self._step.own_time_limit_s)
        failure = describe_failure(runs[-1][1], launch)
        return await run_sync(self._collect, runs, failure and f"{who} {failure}")

    def _prepare(self) -> Launch:
        problem, view = self._context.problem, self._view
        self._workspace.require()
        if not self._context.settings.paths.runtime_python:
            runtimes.mark_used(self._context.python)
        self._tree = self._load_tree()
        self._workspace.lay_out(self._folder, view)
        if self._step.candidate == "c000":
            for name, source in problem.baseline_files.items():
                shutil.copyfile(self._workspace.problem / source, self._folder / name)
        file_tree.check_out(self._tree, self._folder)
        if self._step.split == "tests":
            assert problem.unit_tests
            return self._launch(problem.unit_tests.command, view, VERIFIER_LOG, first=True)
        if problem.run:
            return self._launch(problem.run, view, SOLUTION_LOG, first=True)
        assert problem.verifier
        return self._launch([*problem.verifier, *self._flags], view, VERIFIER_LOG, first=True)

    def _load_tree(self) -> FileTree:
        step = self._step
        if step.split != "try":
            tree = CandidateStore(self._context).load(step.search, step.candidate)
            return with_values(tree, step.values, "value")
        folder = self._workspace.candidate(step.search, step.candidate)
        try:
            tree = file_tree.read_tree(folder, self._context.problem.files)
        except untrusted_files.Unusable as fault:
            raise FailedPrecondition(f"There is nothing to score: {fault}.") from None
        described = describe(tree)
        if described.params_error:
            raise FailedPrecondition(f"Fix or remove {described.params_error}.")
        tree = with_values(tree, defaults(described.params) if described.params else None, "value")
        keys = variables.keys_among(variables.secrets_in(self._environment, self._context.routes))
        return {path: Blob.of(output.redact(blob.read(), keys)) for path, blob in tree.items()}

    def _prepare_scorer(self) -> Launch:
        """Remove what the solution, which has ended, could have left to mislead the scorer."""
        problem = self._context.problem
        assert problem.score
        [view] = self._scorers_view
        folders.remove_links(self._folder)
        for name in RESULT_FILE, VERIFIER_LOG, *run_folder.LINKS:
            folders.remove(self._folder / name)
        self._workspace.link(self._folder, view)
        return self._launch([*problem.score, *self._flags], view, VERIFIER_LOG, first=False)

    def _launch(self, command: list[str], view: View, log: str, first: bool) -> Launch:
        step, context, folder = self._step, self._context, self._folder
        snapshot, tests = self._workspace.problem_in(view), context.problem.unit_tests
        snapshot = snapshot.resolve() if context.problem.levels_above else snapshot
        places = {
            "python": context.python,
            "engine_python": sys.executable,
            "problem": str(snapshot),
            "solution": f"{folder}/{context.problem.solution[0]}",
            "result": f"{folder}/{RESULT_FILE}",
            "tests": str(snapshot / tests.root) if tests else "",
        }
        own = {
            "HILLCLIMB_SOLUTION": places["solution"],
            "HILLCLIMB_RESULT": places["result"],
            "HILLCLIMB_SPLIT": step.split if step.split in ("holdout", "tests") else "validation",
        }
        if step.split == "tests":
            own["HILLCLIMB_TESTS"] = places["tests"]
        if step.seeded:
            own["HILLCLIMB_REPLICATE_SEED"] = own["HILLCLIMB_TRIAL_SEED"] = str(step.seed)
        if step.split == "confirm":
            own |= variables.for_pair(self._environment, step.seed)
        if PARAMS in self._tree:
            own["HILLCLIMB_PARAMS"] = str(folder / PARAMS)
        offline = not context.problem.allow_network
        is_scoring = log == VERIFIER_LOG and step.split != "tests"
        launch = Launch(
            argv=[_PLACEHOLDER.sub(lambda m: places.get(m[1], m[0]), word) for word in command],
            folder=str(folder),
            environment=variables.for_steps(self._variables, context, step.on) | own,
            cpus=step.on.mask,
            watched=step.on.watched,
            result=places["result"] if is_scoring else None,
            cgroup=step.on.cgroup,
            rules=self._confinement.rules(context, self._environment, folder, offline, view),
            time_limit_s=step.time_limit_s if first else context.settings.budget.exec_timeout_s,
            log=f"{folder}/{log}",
            log_cap=context.settings.max_log_size,
            secrets=self._secrets,
            measured=True,
        )
        return limited(launch, context, step.on)

    def _collect(self, runs: list[tuple[Launch, Report]], failure: str | None) -> Measurement:
        measured, last = measurement_of([report for _, report in runs], self._step.on), runs[-1][1]
        if last["ending"] == "disk":
            cap = max(MAX_FILE_BYTES, 2 * self._context.settings.max_log_size)
            folders.keep_only(self._folder, {SOLUTION_LOG, VERIFIER_LOG, *self._tree}, cap)
            machine_faults.require_blame_for_disk(last, self._context)
        findings: dict[str, object] = {}
        try:
            if failure:
                raise NoScore(failure, CAUSES.get(last["ending"], "crash"))
            if self._step.split != "tests":
                findings = vars(parse_result(_read_result(self._folder, self._secrets)))
        except NoScore as no_score:
            machine_faults.require_sound_machine(self._context)
            findings = {"cause": no_score.cause, "error": str(no_score), "report": no_score.report}
        self._remove_scratch()
        if self._secrets:
            untrusted_files.scrub(self._folder, lambda _name: self._secrets)
        measured = measured.model_copy(update=findings)
        return measured.model_copy(update=self._feedback(runs, measured))

    def _remove_scratch(self) -> None:
        # `verify` checks all outputs against the interface, and then removes the whole folder.
        if self._step.search != "verify":
            wanted = {*_RECORDS, *self._tree, *self._context.problem.output_artifacts}
            with suppress(OSError):  # The score stands.
                leftovers.remove_scratch(self._folder, wanted)

    def _feedback(self, runs: list[tuple[Launch, Report]], run: Measurement) -> dict[str, object]:
        printed = f"{run.output}\n{run.report}\n{run.error}"
        said = (denials.explain(*each, self._context, printed) for each in runs)
        explained = list(dict.fromkeys(itertools.chain(*said)))
        if self._context.problem.private_output:
            # A candidate could leak hidden data through a denied path. The baseline is trusted.
            is_own = self._step.candidate == "c000"
            return {"output": "", "denials": explained if is_own else []}
        return {"denials": explained}


def _read_result(folder: Path, secrets: list[str]) -> bytes:
    try:
        raw = untrusted_files.read_regular(folder / RESULT_FILE, MAX_RESULT_BYTES)
        # A password of digits alone may be part of the score by chance.
        return output.redact(raw, [secret for secret in secrets if not secret.isdigit()])
    except untrusted_files.Unusable as fault:
        raise NoScore(f'no "score" was written to $HILLCLIMB_RESULT: {fault}') from None
