"""`plot PLOT_PY FOLDER PICTURE`: has a problem's `plot(folder, ax)` draw a solution."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

from ..spaces.importing import import_file

_INCHES = (6.4, 5.2)
_DOTS_PER_INCH = 120


def main(script: str, folder: str, picture: str) -> None:
    pyplot = importlib.import_module("matplotlib.pyplot")
    figure, axes = pyplot.subplots(figsize=_INCHES)
    import_file(Path(script)).plot(Path(folder), axes)
    figure.savefig(picture, format="png", dpi=_DOTS_PER_INCH, bbox_inches="tight")


if __name__ == "__main__":
    main(*sys.argv[1:])
