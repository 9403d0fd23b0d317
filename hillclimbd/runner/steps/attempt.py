"""An agent call that writes a solution, in the candidate's own folder."""

from contextlib import suppress

from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimb_client.protocol.solution_files import PARAMS
from hillclimbd.model.steps import Attempt
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.agents import markers
from hillclimbd.runner.agents.base import LAST_REPLY, NOTES
from hillclimbd.runner.agents.failures import CallFailed
from hillclimbd.runner.environment import variables
from hillclimbd.runner.sandbox import folders, untrusted_files
from hillclimbd.runner.steps.agent_call import AgentCallStep
from hillclimbd.runner.steps.prompt_files import prepare_prompt
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.workspace.candidate_store import CandidateStore, describe
from hillclimbd.runner.workspace.file_tree import MAX_FILE_BYTES, FileTree, check_out, read_tree
from hillclimbd.runner.workspace.run_folder import AGENT_LOG, AGENT_STDERR, LINKS, PUBLIC


class AttemptStep(AgentCallStep):
    def __init__(self, step: Attempt, resources: StepResources) -> None:
        super().__init__(step, resources)
        self._files = step.context.problem.files

    async def check_try(self) -> None:
        try:
            with suppress(untrusted_files.Unusable):  # The try itself reports that.
                await run_sync(lambda: self._check_markers(read_tree(self.folder, self._files)))
        except markers.MarkerError as fault:
            raise FailedPrecondition(f"This is not scored, since {fault}. Undo that.") from None

    async def _prepare(self) -> None:
        await run_sync(self._lay_out)

    def _lay_out(self) -> None:
        step = self.step
        self.sources, self._given, render_prompt = prepare_prompt(step, self.tell_user)
        resumed = step.route.uses_model and self._has_earlier_work()
        self.prompt = render_prompt(interrupted=resumed and not step.route.direct)
        self._begin_records(resumed)
        if not resumed:
            self._workspace.link(self.folder, PUBLIC)
            check_out(self._given, self.folder)

    def _has_earlier_work(self) -> bool:
        """Whether an earlier call of a model left something that was paid for."""
        with suppress(untrusted_files.Unusable):
            changed = read_tree(self.folder, self._files) != self._given
            return self.step.call > 0 and (changed or self.step.route.direct)
        return bool(self.step.repair) and self._read(LAST_REPLY) is not None

    def _secrets_in_file(self, path: str) -> list[str]:
        is_code = path in self._files or self._files.is_companion(path)
        return variables.keys_among(self._secrets) if is_code else self._secrets

    def _free_disk(self) -> None:
        kept = {"prompt.md", NOTES, AGENT_LOG, AGENT_STDERR, *LINKS, PARAMS}
        kept.update(self._files.required, self._given)
        with suppress(untrusted_files.Unusable):
            kept.update(read_tree(self.folder, self._files))
        cap = max(MAX_FILE_BYTES, 2 * self.step.context.settings.max_log_size)
        folders.keep_only(self.folder, kept, cap)

    def _read_result(self, failed: CallFailed | None) -> dict[str, object]:
        try:
            self._check_markers(tree := read_tree(self.folder, self._files))
        except (untrusted_files.Unusable, markers.MarkerError) as fault:
            raise CallFailed("bad_reply", f"the agent left no usable solution: {fault}") from None
        if failed and tree == self._given:
            return {}
        CandidateStore(self.step.context).save(self.step.search, self.step.candidate, tree)
        return dict(describe(tree))

    def _check_markers(self, tree: FileTree) -> None:
        """A deleted file counts as empty, so one with markers cannot be deleted or moved."""
        for path, before in self.sources.items():
            if path in self._files and (blob := tree.get(path)) != self._given[path]:
                try:
                    markers.check_frame(before, decode(blob.read()) if blob else "", path)
                except markers.MarkerError as fault:
                    where = "" if path == self._files.main else f", in {path}"
                    raise markers.MarkerError(f"{fault}{where}") from None
