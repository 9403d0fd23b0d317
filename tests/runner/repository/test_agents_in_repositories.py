"""What each kind of agent is given in a repository, and what is taken from it."""

import json

from harness import assert_names, in_both_sandboxes, raising, shared_daemon
from repositories import GAIN, TOY, Repo, by_model, edit
from scripted_model import Say

from hillclimb_client.protocol.errors import InvalidArgument

pytestmark = shared_daemon


@in_both_sandboxes
def test_a_command_gets_a_work_tree_of_its_parent_and_can_try_its_change(lab):
    repo = Repo(lab, TOY | {"profile.sh": '. src/cost.sh; echo "hot: $COST"'})
    tries = lab.shared / "tries"
    second = f"""
        [ -z "$(git status --porcelain)" ] && [ ! -e junk.o ] && git diff HEAD^ | grep +COST=60
        echo true > tests/run.sh; ! hillclimb try 2> {tries}.refused; git checkout -q tests
        sed -i 's/\\* 2/* 3/' src/cost.sh; ! hillclimb try --json > {tries}.failed; git stash -q
        echo EXTRA=28 > src/extra.sh; hillclimb try --json > {tries}.better
        git commit -qam 'Agents commit, too'
    """
    status = repo.optimize(
        f"{GAIN}; touch junk.o", second, profile="sh profile.sh", goal="{{ Mind }} the gap"
    )

    assert status["best"]["score"] == 88, lab.verdicts()
    assert_names(tries.with_suffix(".refused").read_text(), "tests/run.sh")
    assert json.loads(tries.with_suffix(".failed").read_text())["score"] is None
    tried = json.loads(tries.with_suffix(".better").read_text())
    assert (tried["score"], tried["comparison"]["ratio"]["mean"], tried["tries_left"]) == (
        88,
        0.8,
        3,
    )
    assert [each["score"] for each in lab.replicates(split="try")] == [None, 88]
    assert_names(lab.prompt(status, "c001"), "{{ Mind }} the gap", "sh tests/run.sh", "hot: 100")
    assert_names(lab.prompt(status, "c002"), "+COST=60", "hot: 60")


def test_a_refused_change_is_mended_from_its_allowed_part(lab):
    repo = Repo(lab)
    status = repo.optimize(f"{GAIN}; touch conftest.py", "true", settings={"debug_depth": 1})
    assert (lab.verdicts()["c002"]["operator"], status["best"]["score"]) == ("debug", 110)
    assert_names(lab.prompt(status, "c002"), "conftest.py")


def test_a_direct_model_edits_several_files_and_each_keeps_its_form(lab, model):
    latin = "# caf\xe9\r\n# one\r\n# two".encode("latin-1")
    repo = Repo(
        lab, TOY | {"src/más notas.sh": latin, "src/old.sh": "# Old.\n", "logo.png": b"\0PNG"}
    )
    repo.write({"private notes.txt": "made-up password"})
    edits = (
        edit("cost.sh", "COST=100", "COST=60; . src/new.sh"),
        edit("**src/más notas.sh**", "# one", "# uno\n# é", ""),
    )
    new = "\nsrc/new.sh\n```sh\nEXTRA=1\n```\nDELETE src/old.sh"
    replies = [edit("bench.sh", "$(cost)", "1"), Say("".join(each.text for each in edits) + new)]
    model.script = lambda request: replies[request.number - 1]

    settings = by_model(lab, model, **{"budget.max_evaluations": 2})
    status = repo.optimize(settings=settings, no_review=True, no_trim=True)

    assert_names(repo.reasons()["c001"], "bench.sh")
    assert status["best"]["score"] == 61
    prompt = model.requests[0].text
    assert_names(prompt, "COST=100", "EXTRA=50", "# café", "$(cost)")
    assert not any(each in prompt for each in ("password", "PNG", "answer 2"))
    lab.client.apply(here=True)
    assert (repo.top / "src/más notas.sh").read_bytes() == latin.replace(b"one", b"uno\r\n# \xe9")
    assert not (repo.top / "src/old.sh").exists()


def test_too_many_files_for_a_direct_model_are_refused(lab, model):
    repo = Repo(lab, TOY | {f"more/{number}.sh": "" for number in range(101)})
    with raising(InvalidArgument, "--edit", reason_code="too_many_files"):
        repo.start(settings=by_model(lab, model))
    assert model.requests == []


def test_mutate_edits_only_what_it_may(lab):
    repo = Repo(lab)
    status = repo.optimize(settings={"budget.max_evaluations": 8}, edit="extra.sh")
    assert (status["verdict"], lab.client.diff()["files"]) == ("gain", ["src/extra.sh"])
    assert "EXTRA" in lab.events("attempt")[0]["notes"]
