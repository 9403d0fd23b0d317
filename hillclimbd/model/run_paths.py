"""The paths in a run's folder that both the runner and the daemon need."""


def search_folder(run_folder: str, search: str) -> str:
    return f"{run_folder}/searches/{search}"


def candidate_folder(run_folder: str, search: str, candidate: str) -> str:
    return f"{search_folder(run_folder, search)}/candidates/{candidate}"


def best_folder(run_folder: str, search: str) -> str:
    return f"{search_folder(run_folder, search)}/best"


def record_folder(run_folder: str, search: str) -> str:
    return f"{search_folder(run_folder, search)}/record"
