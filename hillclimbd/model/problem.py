"""A problem, whatever format it was written in."""

from hillclimbd.model.base import Model


class Problem(Model):
    """File names are relative to the problem's folder, so they hold for its snapshot too."""

    id: str
    metric: str
    higher_is_better: bool
    verifier: str
    baseline_file: str | None = None
    baseline_score: float | None = None
    requirements: str | None = None
    output_artifacts: list[str]
    n_replicates: int = 1
    time_limit_s: float | None = None
    allow_network: bool = False
    report_in_prompts: bool = True

    def rank(self, score: float) -> float:
        """Return a number that is lower for better scores."""
        return -score if self.higher_is_better else score


class Brief(Model):
    """What agents are told about a problem."""

    description: str
    contract: str = ""
