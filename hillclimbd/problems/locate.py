"""Finding the problem that a user named."""

from pathlib import Path

from hillclimb_client.errors import NotFound
from hillclimbd.model.validation import did_you_mean

CATALOG = Path(__file__).parent / "catalog"
PROBLEM_FILE = "problem.yaml"


def locate(target: str, project: Path, problems_dir: Path) -> Path:
    """Return the problem file of a path, of a name under `problems_dir`, or of a bundled name."""
    named = project / target
    if named.is_file() and named.suffix in (".yaml", ".yml"):
        return named
    places = [named, problems_dir / target, CATALOG / target]
    for folder in places:
        if (folder / PROBLEM_FILE).is_file():
            return folder / PROBLEM_FILE
    if existing := next((place for place in places if place.exists()), None):
        raise NotFound(f"{existing} is not a folder with a {PROBLEM_FILE}. Name one that is.")
    own, bundled = (_names(folder) for folder in (problems_dir, CATALOG))
    raise NotFound(
        f"There is no problem {target!r} here, under {problems_dir} or in the catalog."
        + (did_you_mean(target, own + bundled) or f" The catalog has: {', '.join(bundled)}.")
    )


def _names(folder: Path) -> list[str]:
    return sorted(path.parent.name for path in folder.glob(f"*/{PROBLEM_FILE}"))
