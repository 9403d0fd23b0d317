"""What the runner keeps of each run in its private folder, to go on after a restart."""

import json
from pathlib import Path

from hillclimb_client.errors import FailedPrecondition
from hillclimbd.model.outcomes import AttemptOutcome
from hillclimbd.model.steps import CallName
from hillclimbd.process import folders
from hillclimbd.process.files import write_durably

_ENVIRONMENT = "environment.json"


class Vault:
    def __init__(self, folder: Path) -> None:
        self._runs = folder / "runs"
        self._scratch = folder / "scratch"
        self._environments: dict[str, dict[str, str]] = {}
        # Nothing resumes a `verify`.
        folders.remove(self._scratch)

    def scratch(self, run_id: str) -> Path:
        return self._scratch / run_id

    def keep_environment(self, run_id: str, environment: dict[str, str], durable: bool) -> None:
        if durable:
            write_durably(self._folder(run_id) / _ENVIRONMENT, json.dumps(environment).encode())
        self._environments[run_id] = environment

    def environment(self, run_id: str) -> dict[str, str]:
        if run_id not in self._environments:
            try:
                kept = json.loads((self._runs / run_id / _ENVIRONMENT).read_bytes())
            except (FileNotFoundError, ValueError):
                raise FailedPrecondition("The run's environment is no longer on file.") from None
            self._environments[run_id] = kept
        return self._environments[run_id]

    def call_folder(self, run_id: str, call: CallName) -> Path:
        return self._runs / run_id / f"call-{call.search}-{call.candidate}"

    def keep_receipt(self, run_id: str, call: CallName, outcome: AttemptOutcome) -> None:
        """With a receipt, a call that ends just as the daemon dies is not paid for again."""
        draft = self._folder(run_id) / f"{_receipt(call)}.new"
        draft.write_text(outcome.model_dump_json(), encoding="utf-8")
        draft.replace(draft.with_suffix(""))

    def receipt(self, run_id: str, call: CallName) -> AttemptOutcome | None:
        try:
            return AttemptOutcome.model_validate_json(
                (self._runs / run_id / _receipt(call)).read_bytes()
            )
        except (FileNotFoundError, ValueError):
            return None

    def close(self, run_id: str) -> None:
        self._environments.pop(run_id, None)
        folders.remove(self.scratch(run_id))
        folders.remove(self._runs / run_id)

    def _folder(self, run_id: str) -> Path:
        folder = self._runs / run_id
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return folder


def _receipt(call: CallName) -> str:
    return f"receipt-{call.search}-{call.candidate}-{call.call}.json"
