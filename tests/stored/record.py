"""Stores runs with every kind of event, as `v<format version>*.sql`, for later releases to open.

From the repository's root: PYTHONPATH=tests .venv/bin/python tests/stored/record.py
"""

import json
import platform
import socket
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from harness import PYTHON_VERIFIER, Lab
from repositories import Repo, by_model, edit
from scripted_model import Fail, Say, ScriptedModel

from hillclimbd.daemon.store.journal import connect
from hillclimbd.daemon.store.schema import version_of

SOLUTION = """\
import os
from hillclimb import spaces
print({} + spaces.params()["x"] + int(os.environ.get("HILLCLIMB_REPLICATE_SEED", 0)) / 100)
"""
RENEW_CHECKSUMS = """
UPDATE run SET spec_checksum = checksum(spec), status_checksum = checksum(status);
UPDATE events SET checksum = checksum(seq, search, candidate, body);
"""


def replacing(*pairs):
    """SQL that edits the text of all that a journal stores."""
    return "; ".join(
        f"UPDATE {table} SET {column} = replace({column}, '{old}', '{new}')"
        for table, column in (("run", "spec"), ("run", "status"), ("events", "body"))
        for old, new in pairs
    )


def reply(request):
    if request.number == 1:
        return Fail(401)
    return Say(f"Start higher.\n```python\n{SOLUTION.format(10)}```")


def make_run(lab, model):
    folder = lab.problem(
        PYTHON_VERIFIER,
        SOLUTION.format(0),
        evaluation={"n_replicates": 2},
        unit_tests={"root": "tests", "command": ["{python}", "-c", ""]},
    )
    (folder / "tests").mkdir()
    space = {"x": {"type": "float", "low": 0, "high": 1, "default": 0}}
    (folder / "params.json").write_text(json.dumps(space))
    direct = {"agent": "openai", "model": "m", "base_url": f"{model.url}/v1", "concurrency": 1}
    others = {"price": {"input": 1, "output": 2}, "tuning.budget": 1, "on_finish": "exit 1"}
    others |= {"budget.remeasure_floor_s": 0.5, "budget.verdict_s": 0.5}  # To keep the file small.
    others |= {"require": "score < 10.005", "objectives": "code_bytes:min"}
    run = lab.submit(None, 2, direct | others)
    lab.finish(run, "paused")
    lab.client.resume(run, settings={"concurrency.parallel_agents": 2})
    lab.finish(run)
    lab.client.hint(run, "Go higher.")
    lab.client.focus(run, "c000")
    lab.client.reject(run, "c001", "It only adds ten.")
    lab.client.add(run, folder / "baseline.py")
    lab.client.reject(run, "c001", undo=True)


def make_repository_run(lab, model):
    change = (
        edit("src/cost.sh", "COST=100", "COST=60").text
        + edit("src/extra.sh", "50", "50 # Hm.").text
    )
    model.script = lambda request: Say(change if request.number == 1 else "VERDICT: honest")
    Repo(lab).optimize(settings=by_model(lab, model), holdout_bench="sh bench.sh 7")


def record(make, suffix):
    with tempfile.TemporaryDirectory() as root, ScriptedModel(reply) as model:
        with closing(lab := Lab(Path(root))):
            make(lab, model)
        neutral = replacing(
            (root, "/srv"),
            (sys.executable, "/usr/bin/python3"),
            (f'"{socket.gethostname()}"', '"host"'),
            (platform.release(), "6.1.0"),
        )
        with closing(connect(next(lab.state.glob("journals/*/*.db")))) as database:
            database.executescript(f"{neutral}; {RENEW_CHECKSUMS}")
            version = version_of(database)
            dump = "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"])
    with Path(__file__).with_name(f"v{version}{suffix}.sql").open("x") as file:
        file.write(dump)


if __name__ == "__main__":
    record(make_run, "")
    record(make_repository_run, "-repository")
