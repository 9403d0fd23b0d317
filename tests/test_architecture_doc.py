import re

from harness import REPOSITORY


def test_every_path_in_the_architecture_page_exists():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    named = set(re.findall(r"`(\w+/[\w/.]*)`", page)) - {"best/"}
    roots = REPOSITORY, REPOSITORY / "hillclimbd"
    assert len(named) > 40
    assert [path for path in named if not any((root / path).exists() for root in roots)] == []
