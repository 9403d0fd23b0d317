"""The first two terms of the Taylor series. Agents rewrite this file."""

from pathlib import Path

from hillclimb import spaces

params = spaces.params({"a": 1.0, "b": -0.1667})
Path("answer.txt").write_text(f"{params['a']} {params['b']}\n")
