"""Each run's environment and call receipts, in the runner's private folder, for restarts."""

import json
import os
from contextlib import suppress
from pathlib import Path

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.model.outcomes import AttemptOutcome
from hillclimbd.model.steps import CallName
from hillclimbd.runner.environment.credentials import is_credential
from hillclimbd.runner.sandbox import folders
from hillclimbd.runner.sandbox.durable_files import write_durably
from hillclimbd.runner.workspace.disk_reserve import DiskReserve

_ENVIRONMENT = "environment.json"


class PrivateState:
    def __init__(self, folder: Path) -> None:
        self._runs = folder / "runs"
        self._scratch = folder / "scratch"
        self._env_values = folder / "env"
        self._environments: dict[str, dict[str, str]] = {}
        self._reserves: dict[str, DiskReserve] = {}
        # Nothing resumes a `verify`.
        folders.remove(self._scratch)

    def scratch(self, run_id: str) -> Path:
        return self._scratch / run_id

    def keep_environment(self, run_id: str, environment: dict[str, str], durable: bool) -> None:
        if durable:
            try:
                (folder := self._runs / run_id).mkdir(0o700, parents=True, exist_ok=True)
                self._reserve(run_id).allocate()
                write_durably(folder / _ENVIRONMENT, json.dumps(environment).encode())
            except OSError as error:  # A failed write names no file.
                raise OSError(error.errno, error.strerror, str(self._runs)) from None
        self._environments[run_id] = environment

    def environment(self, run_id: str) -> dict[str, str]:
        if run_id not in self._environments:
            try:
                kept = json.loads((self._runs / run_id / _ENVIRONMENT).read_bytes())
            except (FileNotFoundError, ValueError):
                raise FailedPrecondition("The run's environment is no longer on file.") from None
            self._environments[run_id] = kept
        return self._environments[run_id]

    def keep_env_values(self, run_id: str, values: dict[str, str]) -> None:
        """These outlast the run, since no shell can supply them again. Credentials are dropped."""
        if values:
            kept = {n: None if is_credential(n, value) else value for n, value in values.items()}
            self._env_values.mkdir(0o700, exist_ok=True)
            write_durably(self._env_values / run_id, json.dumps(kept).encode())
        else:
            (self._env_values / run_id).unlink(missing_ok=True)

    def env_values(self, run_id: str) -> dict[str, str | None]:
        """Return what `env` gave as NAME=VALUE, with None for each credential."""
        with suppress(FileNotFoundError):
            return dict(json.loads((self._env_values / run_id).read_bytes()))
        return {}

    def call_folder(self, run_id: str, call: CallName) -> Path:
        return self._runs / run_id / f"call-{call.search}-{call.candidate}"

    def keep_receipt(self, run_id: str, call: CallName, outcome: AttemptOutcome) -> None:
        """With a receipt, a call that ends just as the daemon dies is not paid for again."""
        name, text, reserve = _receipt(call), outcome.model_dump_json(), self._reserve(run_id)
        if name not in reserve.texts:
            with suppress(OSError):
                path = f"{self._runs}/{run_id}/{name}"
                with open(draft := f"{path}.new", "wb") as file:
                    file.write(text.encode())
                os.replace(draft, path)
                return
        reserve.keep(name, text)

    def receipt(self, run_id: str, call: CallName) -> AttemptOutcome | None:
        path = self._runs / run_id / _receipt(call)
        with suppress(FileNotFoundError, ValueError):
            text = self._reserve(run_id).texts.get(path.name) or path.read_bytes()
            return AttemptOutcome.model_validate_json(text)
        return None

    def close(self, run_id: str) -> None:
        self._environments.pop(run_id, None)
        self._reserves.pop(run_id, None)
        folders.remove(self.scratch(run_id))
        folders.remove(self._runs / run_id)

    def _reserve(self, run_id: str) -> DiskReserve:
        if run_id not in self._reserves:
            self._reserves.setdefault(run_id, DiskReserve(self._runs / run_id / "reserve"))
        return self._reserves[run_id]


def _receipt(call: CallName) -> str:
    return f"receipt-{call.search}-{call.candidate}-{call.call}.json"
