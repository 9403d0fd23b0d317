"""Times the solution from outside, on an input that does not exist until it runs.

The solution shares this folder and this user, so the record is written only when all its processes
are gone. If it kills the stopwatch instead, the step fails.
"""

import ctypes
import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from tempfile import TemporaryFile

import workload

PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
MAX_ANSWER_BYTES = 100


def guard_this_process() -> None:
    """Keep the solution out of this process's memory, and adopt whatever it leaves running."""
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    for option, value in (PR_SET_DUMPABLE, 0), (PR_SET_CHILD_SUBREAPER, 1):
        if prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
            sys.exit(f"prctl: {os.strerror(ctypes.get_errno())}")


def await_descendants() -> None:
    with suppress(ChildProcessError):
        while True:
            os.wait()


def time_solution(solution: str, values: list[int]) -> tuple[float, str]:
    with TemporaryFile() as question, TemporaryFile() as answer:
        question.write("".join(f"{value}\n" for value in values).encode())
        question.seek(0)
        start = time.perf_counter()
        code = subprocess.call([sys.executable, solution], stdin=question, stdout=answer)
        if code:
            sys.exit(f"the solution exited with {code}")
        await_descendants()
        seconds = time.perf_counter() - start
        answer.seek(0)
        return seconds, answer.read(MAX_ANSWER_BYTES).decode(errors="replace").strip()


def main() -> None:
    guard_this_process()
    # Not the replicate's seed, for which a solution could store the answer.
    seed = secrets.randbits(128)
    seconds, answer = time_solution(os.environ["HILLCLIMB_SOLUTION"], workload.draw(seed))
    try:
        with open("timing.json", "x") as file:
            json.dump({"seconds": seconds, "seed": seed, "answer": answer}, file)
    except FileExistsError:
        sys.exit("timing.json is the stopwatch's to write, not the solution's")


if __name__ == "__main__":
    main()
