"""An agent call that changes a repository: in a work tree, or in a few of its files."""

import itertools
import os
import random
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.git import joined
from hillclimbd.model.outcomes import PROVIDER_FAULTS, AttemptOutcome
from hillclimbd.model.steps import Attempt
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.agents.base import NOTES
from hillclimbd.runner.agents.failures import CallFailed
from hillclimbd.runner.environment import variables
from hillclimbd.runner.repository import changes
from hillclimbd.runner.repository.benchmark import Baseline
from hillclimbd.runner.repository.edit_rules import is_source
from hillclimbd.runner.repository.layered_folder import LayeredFolder
from hillclimbd.runner.repository.start import Start, read_blob
from hillclimbd.runner.repository.stored_changes import save_change, try_name
from hillclimbd.runner.repository.work_folder import WorkFolder
from hillclimbd.runner.sandbox import folders, output, untrusted_files
from hillclimbd.runner.sandbox.messages import Launch
from hillclimbd.runner.steps.agent_call import AgentCallStep
from hillclimbd.runner.steps.repository_prompt import attempt_prompt, change_of
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.workspace import patch
from hillclimbd.runner.workspace.candidate_store import CandidateStore
from hillclimbd.runner.workspace.file_tree import LINK, Blob, FileTree

# `mutate` picks a file that it can edit from this many.
_FILES_FOR_A_BLIND_AGENT = 10


def attempt_for(step: Attempt, resources: StepResources) -> "ChangeAttempt":
    """Only an agent that can run commands needs a whole copy of the repository."""
    needs_tree = step.route.kind in ("coding", "command")
    return (WorkTreeAttempt if needs_tree else FilesAttempt)(step, resources)


class ChangeAttempt(AgentCallStep):
    def __init__(self, step: Attempt, resources: StepResources) -> None:
        super().__init__(step, resources)
        self._start = Start.of(step.context)
        self._parent: FileTree = {}

    @abstractmethod
    def _read_change(self) -> tuple[FileTree, str | None]:
        """Return the change that is allowed, and why any other is refused."""

    def _checked(self, root: str, paths: Iterable[str]) -> tuple[FileTree, str | None]:
        baseline, keys = Baseline.of(self._start), variables.keys_among(self._secrets)
        generated = baseline.generated if baseline else frozenset()
        change, refused = changes.read_change(self._start, root, paths, generated)
        for key, blob in change.items():
            change[key] = self._redacted(key, blob, keys)
        return change, refused

    def _redacted(self, key: str, blob: Blob, secrets: list[str]) -> Blob:
        """What the user's own file holds already, such as a default, is no leak."""
        old = self._start.blob(key).read() if secrets else b""
        new = [each for each in secrets if os.fsencode(each) not in old]
        return Blob.of(output.redact(blob.read(), new), blob.mode)

    def _read_result(self, failed: CallFailed | None) -> dict[str, object]:
        step = self.step
        try:
            change, refused = self._read_change()
        except untrusted_files.Unusable as fault:
            raise CallFailed("bad_reply", f"the agent left no usable change: {fault}") from None
        if failed and change == self._parent:
            return {}
        written = save_change(step.context, step.search, step.candidate, change, refused)
        return dict(written) | {"notes": decode(self._read(NOTES) or b"") or self.last_message}


class FilesAttempt(ChangeAttempt):
    """The agent gets some of the files, in a folder that goes when the call ends."""

    async def _prepare(self) -> None:
        await run_sync(self._lay_out)

    def _lay_out(self) -> None:
        step, start = self.step, self._start
        self._parent = change_of(step, step.prompt.start)
        blobs = ((key, self._parent.get(key) or start.blob(key)) for key in self._keys_to_give())
        given = {k: b for k, b in blobs if b.mode and b.mode != LINK and not patch.is_binary(b)}
        self.sources = {key: decode(blob.read()) for key, blob in given.items()}
        shown = self.sources if step.route.direct else {}
        self.prompt = attempt_prompt(step, self._parent, shown, interrupted=False)
        self._begin_records(resumed=step.route.direct and step.call > 0)

        self._files = LayeredFolder(str(self.records / "files"), [])
        self._files.fill()
        self._files.make_folder(start.repository.subfolder.rstrip("/"))
        self._given: list[str] = []
        for key, blob in (self._parent | given).items():
            if blob.mode != LINK:  # The runner writes a direct model's edits, and would follow it.
                self._files.write(path := start.path_of(key), blob)
                self._given.append(path)
        self.folder = Path(self._files.root, start.repository.subfolder)

    def _keys_to_give(self) -> list[str]:
        step, manifest = self.step, self._start.manifest
        if step.route.direct:
            return [*manifest.shown, *self._parent]
        editable = [*manifest.editable, *self._parent]
        code = list(filter(is_source, editable)) or editable
        chance = random.Random(f"{step.context.settings.seed}/{step.search}/{step.candidate}")
        return chance.sample(code, min(len(code), _FILES_FOR_A_BLIND_AGENT))

    def _secrets_in_file(self, path: str) -> list[str]:
        return [] if path.startswith("files/") else self._secrets

    def _read_change(self) -> tuple[FileTree, str | None]:
        self._files.rescan()
        change, refused = self._checked(self._files.root, {*self._given, *self._files.files})
        links = {key: blob for key, blob in self._parent.items() if blob.mode == LINK}
        return links | change, refused

    async def make(self) -> AttemptOutcome:
        try:
            return await super().make()
        finally:
            with anyio.CancelScope(shield=True), suppress(OSError):
                await run_sync(folders.remove, self.records / "files")


class WorkTreeAttempt(ChangeAttempt):
    """The agent gets a built copy of the repository, whose last commit is its parent.

    A work tree in which a model's call was cut off belongs to its candidate, until that goes on.
    """

    def __init__(self, step: Attempt, resources: StepResources) -> None:
        super().__init__(step, resources)
        self._name = f"{step.search}/{step.candidate}"
        self._shell = resources.shell(step.context, step.on, self.records)

    async def make(self) -> AttemptOutcome:
        self._tree, self._resumed = self._find_work_tree()
        is_paid = self.step.route.uses_model
        async with self._tree.lock, AsyncExitStack() as afterwards:
            afterwards.push_async_callback(self._leave)
            self._goes_on = is_paid
            outcome = await super().make()
            self._goes_on = is_paid and outcome.failure in PROVIDER_FAULTS
            return outcome

    async def keep_try(self) -> None:
        try:
            change, refused = await run_sync(self._read_change)
        except untrusted_files.Unusable as fault:
            change, refused = {}, str(fault)
        if refused:
            raise FailedPrecondition(f"This is not scored, since {refused}. Undo that.")
        step = self.step
        await run_sync(
            CandidateStore(step.context).save, step.search, try_name(step.candidate), change
        )

    def _find_work_tree(self) -> tuple[WorkFolder, bool]:
        """Also return whether it holds this candidate's earlier work."""
        work_folders = self._resources.work_folders
        owners = {each.stem: each.read_text() for each in self._start.work_folders.glob("*.owner")}
        if own := next((name for name, owner in owners.items() if owner == self._name), None):
            return work_folders.get(self._shell, own), self.step.call > 0
        names = (f"agent-{number}" for number in itertools.count())
        trees = (work_folders.get(self._shell, name) for name in names if name not in owners)
        return next(tree for tree in trees if not tree.lock.locked()), False

    @property
    def _owner_file(self) -> Path:
        return self._tree.place.with_suffix(".owner")

    async def _prepare(self) -> None:
        if not self._resumed:
            self._owner_file.unlink(missing_ok=True)
            self._shell = shell = self._resources.shell(
                self.step.context, self.step.on, self._tree.place / "logs"
            )
            await run_sync(lambda: shell.records.mkdir(parents=True, exist_ok=True))
            await self._tree.reset(shell)
        await run_sync(self._lay_out)

    def _lay_out(self) -> None:
        step, tree = self.step, self._tree
        self._parent = change_of(step, step.prompt.start)
        self.prompt = attempt_prompt(step, self._parent, {}, self._resumed)
        self._begin_records(self._resumed)
        self.folder = Path(self._shell.working_folder(tree.copy))
        self.environment = self._shell.variables(tree.copy, self.environment)
        self.plain_environment = self._shell.variables(tree.copy, self.plain_environment)
        if not self._resumed:
            self._commit_parent()
        tree.expect_writes()
        if step.route.uses_model:
            self._owner_file.write_text(self._name)

    def _commit_parent(self) -> None:
        if not (paths := self._start.between({}, self._parent)):
            return
        self._tree.write(self._parent)
        self._tree.expect_writes()
        git, flags = self._start.git(self._tree.copy.root), ("--add", "--remove", "--replace")
        git.output("update-index", *flags, "-z", "--stdin", given=joined(paths))
        tree = git.line("write-tree")
        commit = git.line("commit-tree", "-p", "HEAD", "-m", "The change so far", tree)
        git.output("update-ref", "HEAD", commit)

    def _confined(self, launch: Launch) -> Launch:
        rules = launch.rules and self._shell.confined_to(self._tree.copy, launch.rules)
        return launch._replace(rules=rules)

    def _read_change(self) -> tuple[FileTree, str | None]:
        tree, start = self._tree, self._start
        tree.expect_writes()
        # After a restart nothing is known of its earlier state, so every file is compared.
        paths = tree.changed().union(() if tree.files.layers else start.files)
        # Agents that know our other problems leave their notes there.
        if (notes := start.path_of(NOTES)) in paths - start.files:
            paths.remove(notes)
            self.last_message = decode(read_blob(tree.copy.root, notes).read())
        return self._checked(tree.copy.root, paths)

    def _free_disk(self) -> None:
        tree = self._tree
        tree.expect_writes()
        for path in tree.changed() - self._start.files:
            if not (is_source(path) or os.path.isdir(f"{tree.copy.root}/{path}")):
                tree.files.remove(path)

    async def _leave(self) -> None:
        with anyio.CancelScope(shield=True), suppress(OSError):
            await run_sync(self._keep_work if self._goes_on else self._give_up_work_tree)

    def _keep_work(self) -> None:
        """Without the keys that the agent may have written there."""
        tree, keys = self._tree, variables.keys_among(self._secrets)
        tree.expect_writes()
        for path in tree.changed() if keys else ():
            with suppress(untrusted_files.Unusable):
                blob = read_blob(tree.copy.root, path)
                if (redacted := self._redacted(self._start.key_of(path), blob, keys)) != blob:
                    tree.files.write(path, redacted)

    def _give_up_work_tree(self) -> None:
        self._owner_file.unlink(missing_ok=True)
        self._tree.clean()
