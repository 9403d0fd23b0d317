"""Checks the solution's output and works out the score. Never trust one that a solution reports."""

import math
import os
import sys
from pathlib import Path

a, b = map(float, Path("answer.txt").read_text().split())
if not (math.isfinite(a) and math.isfinite(b)):
    sys.exit("a and b must be finite")  # The next agent reads this.

points = (math.pi / 2 * step / 1000 for step in range(1001))
error = max(abs(a * x + b * x**3 - math.sin(x)) for x in points)
Path(os.environ["HILLCLIMB_RESULT"]).write_text(str(error))
