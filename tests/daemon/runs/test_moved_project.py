"""After a project's folder is renamed, each command that needs a run's files names the move."""

import pytest
from harness import assert_names, shared_daemon

pytestmark = shared_daemon


@pytest.fixture
def moved(lab):
    """Return the project's old place. `lab.project` is the new one."""
    lab.problem()
    lab.search(evaluations=1)
    old, lab.project = lab.project, lab.project.rename(lab.root / "renamed")
    return old


def test_commands_in_the_renamed_project_name_both_places(lab, moved):
    for command in ["summit"], ["summit", "toy"], ["summit", "problems/toy/"], ["rm", "latest"]:
        assert_names(lab.refusal("FAILED_PRECONDITION", *command), moved, lab.project)
    for command in "show", "status", "report":
        assert_names(lab.command(command).stderr, moved, lab.project)
    for command in ["diff"], ["logs", "c001"], ["resume", "--set", "budget.max_evaluations=2"]:
        assert_names(lab.refusal("FAILED_PRECONDITION", *command), moved)


def test_runs_follow_a_link_in_the_old_place(lab, moved):
    moved.symlink_to(lab.project)
    lab.client.resume("latest", settings={"budget.max_evaluations": 2})
    lab.finish("latest")
    assert lab.json("summit", "problems/toy")["score"] == 2
    assert lab.json("show")["files"][0]["text"] == "2\n"
    lab.command("rm", "latest", "--best")
    assert list((lab.project / "runs").iterdir()) == []


def test_elsewhere_rm_names_the_folder_that_it_could_not_remove(lab, moved):
    assert_names(lab.refusal("FAILED_PRECONDITION", "summit", cwd=lab.shared), moved)
    assert_names(lab.command("rm", "latest", cwd=lab.shared).stderr, moved)
    assert lab.client.runs() == []
