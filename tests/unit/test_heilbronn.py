"""The bundled scorer, on arrangements whose scores follow from geometry."""

import json
import math
import subprocess
import sys

import pytest

from hillclimbd.problems.locate import CATALOG

REGULAR = [(math.cos(2 * math.pi * n / 13), math.sin(2 * math.pi * n / 13)) for n in range(13)]
# Three neighbouring corners, over 13 sectors.
REGULAR_SCORE = 4 * math.sin(math.pi / 13) ** 2 / 13


def as_csv(points):
    return "id,x,y\n" + "".join(f"{n},{x},{y}\n" for n, (x, y) in enumerate(points))


def score(folder, text):
    (folder / "submission.csv").write_text(text)
    command = [sys.executable, CATALOG / "heilbronn-convex-13/score.py"]
    scorer = subprocess.run(
        command,
        cwd=folder,
        env={"HILLCLIMB_RESULT": "result"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Traceback" not in scorer.stderr
    return None if scorer.returncode else json.loads((folder / "result").read_text())["score"]


@pytest.mark.parametrize("scale", [1, 1e-170, 1e170])
def test_the_regular_polygon_at_any_scale_and_shear(tmp_path, scale):
    points = [(scale * (x + 2 * y), scale * y) for x, y in REGULAR]
    assert score(tmp_path, as_csv(points)) == pytest.approx(REGULAR_SCORE, rel=1e-12)


@pytest.mark.parametrize("points", [[(n, 2 * n) for n in range(13)], [*REGULAR[:12], REGULAR[0]]])
def test_points_on_a_line_score_zero(tmp_path, points):
    assert score(tmp_path, as_csv(points)) == 0


@pytest.mark.parametrize(
    "text",
    [
        "",
        as_csv(REGULAR[:12]),
        as_csv([*REGULAR, (0, 0)]),
        as_csv([*REGULAR[:12], (math.nan, 0)]),
        as_csv([*REGULAR[:12], (math.inf, 0)]),
        as_csv(REGULAR).replace("\n12,", "\n11,"),
        as_csv(REGULAR).replace("\n3,", "\n3,4,"),
    ],
    ids=["empty", "too few", "too many", "NaN", "infinite", "an id twice", "a long row"],
)
def test_bad_submissions_have_no_score(tmp_path, text):
    assert score(tmp_path, text) is None
