"""One agent call, from laying out the candidate's folder to reading what the agent left."""

import itertools
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import FailedPrecondition, HillclimbError
from hillclimb_client.protocol.version import is_companion
from hillclimb_client.protocol.wording import spending
from hillclimbd.model.documents import decode
from hillclimbd.model.outcomes import AttemptOutcome, Failure
from hillclimbd.model.prompt_templates import render
from hillclimbd.model.routes import Usage
from hillclimbd.model.steps import Attempt, Source
from hillclimbd.runner.agents import AGENTS, markers
from hillclimbd.runner.agents.base import LAST_REPLY
from hillclimbd.runner.agents.failures import CallFailed
from hillclimbd.runner.agents.logins import Logins
from hillclimbd.runner.confinement import denials
from hillclimbd.runner.confinement.machine_faults import (
    require_blame_for_disk,
    require_sound_machine,
)
from hillclimbd.runner.confinement.rules import Confinement, limits_of
from hillclimbd.runner.environment.variables import (
    for_agents,
    for_steps,
    keys_among,
    secrets_in,
    without_credentials,
)
from hillclimbd.runner.sandbox import folders, untrusted_files
from hillclimbd.runner.sandbox.messages import HEARD, Launch, Report
from hillclimbd.runner.sandbox.output import CappedLog, redact
from hillclimbd.runner.sandbox.spawner import OnLine, Spawner, SupervisorChannel, describe_failure
from hillclimbd.runner.workspace import candidate_store
from hillclimbd.runner.workspace.private_state import PrivateState
from hillclimbd.runner.workspace.run_folder import AGENT_LOG, AGENT_STDERR, LINKS, Workspace
from hillclimbd.system.tasks import first_cause

_MAX_LISTED_BYTES = 400_000
_MAX_INSPIRATION_BYTES = 30_000
_MAX_NOTES_CHARACTERS = 2000
_MAX_QUOTED_CHARACTERS = 400
# A coding agent that is stopped for one of these may well have left a better solution already.
_CUT_OFF: tuple[Failure, ...] = ("timeout", "stall", "allowance")


@dataclass(frozen=True)
class AgentResources:
    """What the runner has for all its calls."""

    spawner: Spawner
    confinement: Confinement
    private_state: PrivateState
    logins: Logins
    # The folder that puts `hillclimb` on an agent's PATH.
    tools: Path


class AttemptStep:
    """The `AgentCall` that an agent works at."""

    def __init__(self, step: Attempt, resources: AgentResources) -> None:
        self.step = step
        self.logins = resources.logins
        self.channel = SupervisorChannel()
        self.notice: str | None = None
        self.earlier_reply: str | None = None
        self._resources = resources
        self._last_run: tuple[Launch, Report] | None = None
        self._names = step.context.problem.solution
        self._workspace = Workspace(step.context.folder)
        self.folder = self._workspace.candidate(step.search, step.candidate)
        self.private = resources.private_state.call_folder(step.context.run_id, step)

        submitted = resources.private_state.environment(step.context.run_id)
        self._secrets = secrets_in(submitted, step.context.routes)
        own = {
            "PATH": f"{resources.tools}:{submitted.get('PATH', os.defpath)}",
            "HILLCLIMB_SEARCH": step.search,
            "HILLCLIMB_CANDIDATE": step.candidate,
            "HILLCLIMB_OPERATOR": step.operator,
            "HILLCLIMB_SOCKET": step.socket,
            "HILLCLIMB_ATTEMPT": step.try_token,
        }
        self.environment = for_steps(submitted, step.context, step.on) | own
        self.plain_environment = (
            for_steps(for_agents(submitted, step.context), step.context, step.on) | own
        )
        self._outcome = AttemptOutcome(
            agent=step.route.agent, model=step.route.model, started_at=0, ended_at=0
        )

    async def make(self) -> AttemptOutcome:
        await run_sync(self._prepare)
        self._began = time.monotonic()
        failed: CallFailed | None = None
        try:
            await AGENTS[self.step.route.agent].write(self)
        except CallFailed as failure:
            failed = failure
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(OSError, HillclimbError):
                await run_sync(self._tidy)
            raise
        self._outcome = self._outcome.model_copy(update=self._span())
        with anyio.CancelScope(shield=True):  # The call is paid for by now.
            self._outcome = await run_sync(self._collect, failed)
        return self._outcome

    def say(self, text: str) -> None:
        if self._transcript and text:
            self._transcript.write(text.encode(errors="replace"))

    def keep_secret(self, secrets: Iterable[str]) -> None:
        self._secrets += set(secrets) - set(self._secrets)

    def redact(self, text: str) -> str:
        return redact(text.encode(errors="replace"), self._secrets).decode()

    def settings_in(self, prefixes: tuple[str, ...]) -> dict[str, str]:
        found = {n: v for n, v in self.environment.items() if n.startswith(prefixes)}
        return without_credentials(found, self.step.context.routes)

    def charge(self, usage: Usage, cost_usd: float | None = None, estimated: bool = False) -> None:
        price = self.step.route.price
        cost_usd = price.of(usage) if price else float(cost_usd or 0)
        # A model may have thought, unseen, up to its limit before its reply was lost.
        ceiling = (self.step.allowance_usd or 0) if estimated and self.step.route.direct else 0
        spent = {
            "usage": usage,
            "tokens": usage.total,
            "cost_usd": cost_usd,
            "estimated": estimated,
            "doubtful_usd": max(ceiling - cost_usd, 0.0),
        }
        self._outcome = self._outcome.model_copy(update=spent)
        if usage.total:
            # If nothing more is heard of the call, this is how it ended.
            cut_off = {"failure": "interrupted", "error": "the call was interrupted"}
            self._keep_receipt(self._outcome.model_copy(update=cut_off | self._span()))

    def check_allowance(self) -> None:
        if self.step.allowance_usd and self._outcome.cost_usd >= self.step.allowance_usd:
            raise CallFailed.over_allowance(self.step.allowance_usd)

    def check_try(self) -> None:
        """Tell the agent now, while it can still mend it, what would be refused at the end."""
        try:
            with suppress(untrusted_files.Unusable):  # The try itself reports that.
                self._check_markers(candidate_store.read_code(self.folder, self._names))
        except markers.MarkerError as fault:
            raise FailedPrecondition(f"This is not scored, since {fault}. Undo that.") from None

    async def run(
        self,
        argv: list[str],
        environment: dict[str, str],
        on_line: OnLine | None = None,
        writable: Sequence[Path] = (),
    ) -> None:
        step, resources = self.step, self._resources
        rules = resources.confinement.rules(
            step.context, self.environment, self.folder, offline=False
        )
        if rules:
            rules["listable"] += [step.context.project] if step.route.kind == "command" else []
            rules["sockets"] = [step.socket]
            rules["writable"] += map(str, [self.private, *writable])
            rules["readable"] += [str(resources.tools), *_installation(argv[0], rules["hidden"])]
        launch = Launch(
            argv=argv,
            folder=str(self.folder),
            environment=environment,
            stdin=str(self.folder / "prompt.md"),
            cpus=step.on.mask,
            cgroup=step.on.cgroup,
            rules=rules,
            **limits_of(step.context, step.on),
            time_limit_s=step.time_limit_s,
            stall_limit_s=step.stall_limit_s,
            log=str(self.folder / (AGENT_STDERR if on_line else AGENT_LOG)),
            log_cap=step.context.settings.max_log_size,
            secrets=self._secrets,
        )

        async def hear(line: bytes) -> None:
            assert on_line
            self.channel.send(HEARD)
            await on_line(line)

        try:
            report = await resources.spawner.run(launch, hear if on_line else None, self.channel)
        except ExceptionGroup as failures:
            raise first_cause(failures) from None
        self._last_run = launch, report
        if predicate := describe_failure(report, launch):
            said = " ".join(report["tail"].split())[-_MAX_QUOTED_CHARACTERS:]
            failure: Failure = next(
                (kind for kind in _CUT_OFF if kind == report["ending"]), "crash"
            )
            raise CallFailed(failure, f"the agent {predicate}" + (f": {said}" if said else ""))

    def _span(self) -> dict[str, float]:
        """Budgets go by the length of a call, which a jump of the clock must not change."""
        now = time.time()
        return {"started_at": now - (time.monotonic() - self._began), "ended_at": now}

    def _prepare(self) -> None:
        step, workspace = self.step, self._workspace
        self._given = self._read(step.prompt.start) if step.prompt.start else {}
        self.sources = {name: decode(content) for name, content in self._given.items()}
        if step.repair:
            with suppress(untrusted_files.Unusable):
                reply = untrusted_files.read_regular(
                    self.folder / LAST_REPLY, candidate_store.MAX_CODE_BYTES
                )
                self.earlier_reply = decode(reply)

        resumed = step.route.uses_model and self._has_earlier_work()
        self.prompt = self._render_prompt(interrupted=resumed and not step.route.direct)
        if resumed:
            workspace.require()
            for name in "prompt.md", AGENT_STDERR:
                folders.remove(self.folder / name)
        else:
            workspace.lay_out(self.folder)
            candidate_store.write_code(self.folder, self._given | self._members())
        (self.folder / "prompt.md").write_text(self.prompt, encoding="utf-8")
        if step.route.kind == "coding":
            folders.remove(self.private)
            self.private.mkdir(0o700, parents=True)
        self._transcript = self._open_transcript() if step.route.uses_model else None

    def _read(self, source: Source) -> candidate_store.Code:
        folder = self._workspace.candidate(source.search, source.candidate)
        return candidate_store.with_values(
            candidate_store.read_code(folder, self._names), source.values, "default"
        )

    def _render_prompt(self, interrupted: bool) -> str:
        prompt, listing = self.step.prompt, candidate_store.listing
        return render(
            "prompt",
            opening=prompt.opening,
            inspirations=[
                {
                    "summary": each.summary,
                    "files": listing(self._read(each), _MAX_INSPIRATION_BYTES),
                }
                for each in prompt.inspirations
            ],
            importable=list(self._members()),
            files=listing(self._given, _MAX_LISTED_BYTES),
            closing=prompt.closing,
            interrupted=interrupted,
        )

    def _members(self) -> candidate_store.Code:
        """An ensemble of Python programs may call its members."""
        main = self._names[0]
        if self.step.operator != "ensemble" or not main.endswith(".py"):
            return {}
        names = (f"candidate_{number}.py" for number in itertools.count(1))
        free = (name for name in names if name not in self._given)
        return {next(free): self._read(member)[main] for member in self.step.prompt.inspirations}

    def _has_earlier_work(self) -> bool:
        """Whether an earlier call of a model left something that was paid for."""
        with suppress(untrusted_files.Unusable):
            changed = (
                candidate_store.read_code(self.folder, self._names) != self._given | self._members()
            )
            return self.step.call > 0 and (changed or self.step.route.direct)
        return self.earlier_reply is not None

    def _open_transcript(self) -> CappedLog:
        path, cap = self.folder / AGENT_LOG, self.step.context.settings.max_log_size
        earlier = b""
        with suppress(untrusted_files.Unusable):
            earlier = untrusted_files.read_regular(path, cap)
        folders.remove(path)
        transcript = CappedLog(str(path), cap, self._secrets)
        transcript.write(earlier)
        return transcript

    def _tidy(self) -> None:
        """Leave no key behind, and nothing that could mislead the runner."""
        if self._transcript:
            self._transcript.close()
            self._transcript = None
        folders.remove(self.private)
        self._workspace.require()
        self.folder.chmod(self.folder.stat().st_mode | 0o700)
        # The runner makes replicates' folders there, so a link of that name could send it anywhere.
        folders.remove(self._workspace.trials(self.step.search, self.step.candidate))
        if self._secrets:
            untrusted_files.scrub(self.folder, self._secrets_in_file)

    def _secrets_in_file(self, name: str) -> list[str]:
        is_code = name in self._names or is_companion(name)
        return keys_among(self._secrets) if is_code else self._secrets

    def _collect(self, failed: CallFailed | None) -> AttemptOutcome:
        report = self._last_run[1] if self._last_run else None
        if report and report["ending"] == "disk":
            cap = max(candidate_store.MAX_CODE_BYTES, 2 * self.step.context.settings.max_log_size)
            folders.keep_only(self.folder, self._is_kept, cap)
        if (denied := self._denials()) and not self._transcript:
            with suppress(OSError):  # A command's log was its supervisor's.
                self._transcript = self._open_transcript()
        self.say("".join(f"[{each}]\n" for each in filter(None, [*denied, failed])))
        if self._outcome.tokens:
            self.say(f"[{spending(dict(self._outcome))}]\n")
        self._tidy()
        found: dict[str, object] = {"notes": self._notes(), "notice": self.notice}
        ran_out = report and report["ending"] in ("memory", "disk")
        is_cut_off = ran_out or (failed and failed.failure in _CUT_OFF)
        if not failed or (is_cut_off and self.step.route.kind == "coding"):
            try:
                written = self._read_solution()
            except CallFailed as unusable:
                failed = failed or unusable
            else:
                if not failed or written != self._given | self._members():
                    found |= dict(candidate_store.describe(written))
        # On a full disk, an agent may also exit with 0 and leave nothing.
        suspect = failed.failure in ("crash", "bad_reply") if failed else not found["code_bytes"]
        if suspect and not found.get("digest") and report and report["ending"] == "disk":
            require_blame_for_disk(report, self.step.context)
        if suspect:
            require_sound_machine(self.step.context)
        if failed:
            error = self.redact(". ".join([str(failed), *denied[:1]]))
            found |= {
                "failure": failed.failure,
                "error": error,
                "retry_after_s": failed.retry_after_s,
            }
        outcome = self._outcome.model_copy(update=found)
        self._keep_receipt(outcome)
        return outcome

    def _is_kept(self, name: str) -> bool:
        ours = ("prompt.md", "notes.md", AGENT_LOG, AGENT_STDERR, *LINKS)
        return name in ours or name in self._names or is_companion(name)

    def _denials(self) -> list[str]:
        if not self._last_run:
            return []
        return denials.explain(*self._last_run, self.step.context, self._last_run[1]["tail"])

    def _read_solution(self) -> candidate_store.Code:
        try:
            written = candidate_store.read_code(self.folder, self._names)
            self._check_markers(written)
        except (untrusted_files.Unusable, markers.MarkerError) as fault:
            raise CallFailed("bad_reply", f"the agent left no usable solution: {fault}") from None
        # The journal is about to promise that these files exist.
        untrusted_files.sync(*(self.folder / name for name in written), self.folder)
        return written

    def _check_markers(self, written: candidate_store.Code) -> None:
        for name in self._names:
            markers.check_frame(self.sources.get(name, ""), decode(written[name]), name)

    def _notes(self) -> str:
        with suppress(untrusted_files.Unusable):
            raw = untrusted_files.read_regular(
                self.folder / "notes.md", candidate_store.MAX_CODE_BYTES
            )
            return decode(raw).strip()[:_MAX_NOTES_CHARACTERS]
        return ""

    def _keep_receipt(self, outcome: AttemptOutcome) -> None:
        with suppress(OSError):
            self._resources.private_state.keep_receipt(self.step.context.run_id, self.step, outcome)


def _installation(program: str, hidden: list[str]) -> list[str]:
    """An agent may be installed beside its login, as in `~/.claude/local`."""
    return [
        os.path.join(folder, path.removeprefix(f"{folder}/").partition("/")[0])
        for path in {program, os.path.realpath(program)}
        for folder in hidden
        if path.startswith(f"{folder}/")
    ]
