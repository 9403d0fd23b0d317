"""One agent call: its variables, sandbox, transcript, cost and receipt."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from hillclimb_client.protocol.errors import HillclimbError
from hillclimb_client.protocol.wording import spending
from hillclimbd.model.outcomes import AttemptOutcome, Failure
from hillclimbd.model.routes import Usage
from hillclimbd.model.steps import Attempt
from hillclimbd.model.text_encoding import decode
from hillclimbd.runner.agents import AGENTS, tcp_activity
from hillclimbd.runner.agents.base import LAST_REPLY, NOTES
from hillclimbd.runner.agents.failures import CallFailed
from hillclimbd.runner.confinement import denials, machine_faults
from hillclimbd.runner.confinement.rules import limited
from hillclimbd.runner.environment import variables
from hillclimbd.runner.sandbox import folders, untrusted_files
from hillclimbd.runner.sandbox.messages import HEARD, Launch, Report
from hillclimbd.runner.sandbox.output import CappedLog, redact
from hillclimbd.runner.sandbox.spawner import OnLine, SupervisorChannel, describe_failure
from hillclimbd.runner.steps.shared import StepResources
from hillclimbd.runner.workspace.file_tree import MAX_FILE_BYTES
from hillclimbd.runner.workspace.run_folder import AGENT_LOG, AGENT_STDERR, Workspace
from hillclimbd.system.tasks import first_cause

_MAX_NOTES_CHARACTERS = 2000
_MAX_QUOTED_CHARACTERS = 400
# A coding agent that is stopped for one of these may have left a better solution already.
_CUT_OFF: tuple[Failure, ...] = ("timeout", "stall", "allowance")


class AgentCallStep(ABC):
    """Implements `AgentCall`. A subclass says what the agent is given, and reads what it leaves."""

    def __init__(self, step: Attempt, resources: StepResources, subfolder: str = "") -> None:
        self.step = step
        self.logins = resources.logins
        self.channel = SupervisorChannel()
        self._notices: list[str] = []
        self.prompt = self.last_message = ""
        self.sources: dict[str, str] = {}
        self.earlier_reply: str | None = None
        self._transcript: CappedLog | None = None
        self._resources = resources
        self._last_run: tuple[Launch, Report] | None = None
        self._workspace = Workspace.at(step.context.folder)
        self.records = self._workspace.candidate(step.search, step.candidate) / subfolder
        self.folder = self.records
        self.private = resources.private_state.call_folder(step.context.run_id, step)

        submitted = resources.private_state.environment(step.context.run_id)
        self._secrets = variables.secrets_in(submitted, step.context.routes)
        own = {
            "PATH": f"{resources.tools}:{submitted.get('PATH', os.defpath)}",
            "HILLCLIMB_SEARCH": step.search,
            "HILLCLIMB_CANDIDATE": step.candidate,
            "HILLCLIMB_OPERATOR": step.operator,
            "HILLCLIMB_NOTES": str(self.records / NOTES),
            "HILLCLIMB_SOCKET": step.socket,
            "HILLCLIMB_ATTEMPT": step.try_token,
        }
        self.environment = variables.for_steps(submitted, step.context, step.on) | own
        plain = variables.for_agents(submitted, step.context)
        self.plain_environment = variables.for_steps(plain, step.context, step.on) | own
        self._outcome = AttemptOutcome(
            agent=step.route.agent, model=step.route.model, started_at=0, ended_at=0
        )

    async def make(self) -> AttemptOutcome:
        await self._prepare()
        self._began = time.monotonic()
        failed: CallFailed | None = None
        try:
            await self._call_agent()
        except CallFailed as failure:
            failed = failure
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(OSError, HillclimbError):
                await run_sync(self._clean_up)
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
        return variables.without_credentials(found, self.step.context.routes)

    def tell_user(self, notice: str) -> None:
        self._notices.append(notice)

    def charge(self, usage: Usage, cost_usd: float | None, estimated: bool = False) -> None:
        if price := self.step.route.stated_price:
            cost_usd = price.of(usage)
        # A model may have thought, unseen, up to its limit before its reply was lost.
        is_doubtful = estimated and (self.step.route.direct or cost_usd is None)
        ceiling, cost_usd = (self.step.allowance_usd or 0) * is_doubtful, float(cost_usd or 0)
        spent = {
            "usage": usage,
            "tokens": usage.total,
            "cost_usd": cost_usd,
            "estimated": estimated,
            "doubtful_usd": max(ceiling - cost_usd, 0.0),
        }
        self._outcome = self._outcome.model_copy(update=spent)
        if usage.total:
            # This receipt stands if the runner dies before the call ends.
            cut_off = {"failure": "interrupted", "error": "the call was interrupted"}
            self._keep_receipt(self._outcome.model_copy(update=cut_off | self._span()))

    def check_allowance(self) -> None:
        if self.step.allowance_usd and self._outcome.cost_usd >= self.step.allowance_usd:
            raise CallFailed.over_allowance(self.step.allowance_usd)

    async def run(
        self,
        argv: list[str],
        environment: dict[str, str],
        on_line: OnLine | None = None,
        writable: Sequence[Path] = (),
    ) -> None:
        step, resources = self.step, self._resources
        rules = resources.confinement.rules(
            step.context, self.environment, self.records, offline=False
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
            stdin=str(self.records / "prompt.md"),
            cpus=step.on.mask,
            cgroup=step.on.cgroup,
            rules=rules,
            time_limit_s=step.time_limit_s,
            stall_limit_s=step.stall_limit_s,
            log=str(self.records / (AGENT_STDERR if on_line else AGENT_LOG)),
            log_cap=step.context.settings.max_log_size,
            secrets=self._secrets,
        )
        launch = limited(self._confined(launch), step.context, step.on)

        async def relay(line: bytes) -> None:
            assert on_line
            self.channel.send(HEARD)
            await on_line(line)

        try:
            async with anyio.create_task_group() as tasks:
                if on_line and step.stall_limit_s:
                    tasks.start_soon(self._count_pings_as_life, step.stall_limit_s)
                report = await resources.spawner.run(launch, on_line and relay, self.channel)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as failures:
            raise first_cause(failures) from None
        self._last_run = launch, report
        if predicate := describe_failure(report, launch):
            said = " ".join(report["tail"].split())[-_MAX_QUOTED_CHARACTERS:]
            failure: Failure = next((k for k in _CUT_OFF if k == report["ending"]), "crash")
            raise CallFailed(failure, f"the agent {predicate}" + (f": {said}" if said else ""))

    async def _count_pings_as_life(self, stall_limit_s: float) -> None:
        """A coding agent prints nothing while its provider sends only pings."""
        mark, interval_s = f"HILLCLIMB_ATTEMPT={self.step.try_token}", stall_limit_s / 4
        while True:
            await anyio.sleep(interval_s)
            if await run_sync(tcp_activity.seconds_since_data, mark) < interval_s:
                self.channel.send(HEARD)

    def _span(self) -> dict[str, float]:
        """Budgets go by the length of a call, which a jump of the clock must not change."""
        now = time.time()
        return {"started_at": now - (time.monotonic() - self._began), "ended_at": now}

    async def check_try(self) -> None:  # noqa: B027
        """Tell the agent now, while it can still fix it, what would be refused at the end."""

    @abstractmethod
    async def _prepare(self) -> None:
        """Lay out `records` and `folder`, and set the prompt."""

    @abstractmethod
    def _read_result(self, failed: CallFailed | None) -> dict[str, object]:
        """Store what the agent left, and return fields of the outcome. Raise if it is unusable.

        After a failure, only what differs from the starting point counts.
        """

    async def _call_agent(self) -> None:
        await AGENTS[self.step.route.agent].write(self)

    def _confined(self, launch: Launch) -> Launch:
        return launch

    def _free_disk(self) -> None:  # noqa: B027
        """Remove what filled the disk."""

    def _begin_records(self, resumed: bool) -> None:
        """Set the prompt first. A call that is resumed adds to the transcript of the one before."""
        step, workspace = self.step, self._workspace
        reply = self._read(LAST_REPLY) if step.repair else None
        self.earlier_reply = None if reply is None else decode(reply)
        workspace.require()
        for name in ("prompt.md", AGENT_STDERR) if resumed else (".",):
            folders.remove(self.records / name)
        self.records.mkdir(parents=True, exist_ok=True)
        (self.records / "prompt.md").write_text(self.prompt, encoding="utf-8")
        if step.route.kind == "coding":
            folders.remove(self.private)
            self.private.mkdir(0o700, parents=True)
        self._transcript = self._open_transcript() if step.route.uses_model else None

    def _open_transcript(self) -> CappedLog:
        path, cap = self.records / AGENT_LOG, self.step.context.settings.max_log_size
        earlier = self._read(AGENT_LOG, cap) or b""
        folders.remove(path)
        transcript = CappedLog(str(path), cap, self._secrets)
        transcript.write(earlier)
        return transcript

    def _clean_up(self) -> None:
        """Redact secrets, and remove what could mislead the runner."""
        if self._transcript:
            self._transcript.close()
            self._transcript = None
        folders.remove(self.private)
        self._workspace.require()
        self.records.chmod(self.records.stat().st_mode | 0o700)
        # The runner makes replicates' folders there, so a link of that name could send it anywhere.
        folders.remove(self.records / "trials")
        if self._secrets:
            untrusted_files.scrub(self.records, self._secrets_in_file)

    def _secrets_in_file(self, path: str) -> list[str]:
        return self._secrets

    def _collect(self, failed: CallFailed | None) -> AttemptOutcome:
        step, report, denied = self.step, None, []
        if self._last_run:
            launch, report = self._last_run
            if report["ending"] == "disk":
                self._free_disk()
            denied = denials.explain(launch, report, step.context, report["tail"])
        if denied and not self._transcript:
            with suppress(OSError):  # So far, a command's supervisor wrote its log.
                self._transcript = self._open_transcript()
        self.say("".join(f"[{each}]\n" for each in filter(None, [*denied, failed])))
        if self._outcome.tokens:
            self.say(f"[{spending(dict(self._outcome))}]\n")
        self._clean_up()
        found: dict[str, object] = {"notice": " ".join(self._notices) or None}
        ran_out = report and report["ending"] in ("memory", "disk")
        is_cut_off = ran_out or (failed and failed.failure in (*_CUT_OFF, "refused"))
        if not failed or (is_cut_off and step.route.kind == "coding"):
            try:
                found |= self._read_result(failed)
            except CallFailed as unusable:
                failed = failed or unusable
        notes = found.get("notes") or decode(self._read(NOTES) or b"")
        found["notes"] = self.redact(str(notes).strip())[:_MAX_NOTES_CHARACTERS]
        # On a full disk, an agent may also exit with 0 and leave nothing.
        suspect = (
            failed.failure in ("crash", "bad_reply") if failed else not found.get("code_bytes")
        )
        if suspect and not found.get("digest") and report and report["ending"] == "disk":
            machine_faults.require_blame_for_disk(report, step.context)
        if suspect:
            machine_faults.require_sound_machine(step.context)
        if failed:
            found["error"] = self.redact(". ".join([str(failed), *denied[:1]]))
            found |= {"failure": failed.failure, "retry_after_s": failed.retry_after_s}
            found["unreachable"] = failed.unreachable
        outcome = self._outcome.model_copy(update=found)
        self._keep_receipt(outcome)
        return outcome

    def _read(self, name: str, cap: int = MAX_FILE_BYTES) -> bytes | None:
        with suppress(untrusted_files.Unusable):
            return untrusted_files.read_regular(self.records / name, cap)
        return None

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
