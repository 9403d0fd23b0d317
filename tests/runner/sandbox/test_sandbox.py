"""Ordinary programs run in the sandbox, and nothing that they write reaches another step."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from harness import (
    ECHO_VERIFIER,
    PYTHON_VERIFIER,
    SHELL_VERIFIER,
    Lab,
    in_both_sandboxes,
    needs_namespaces,
    shared_daemon,
    without_namespaces,
)
from workstation import small_disk

from hillclimb_client.protocol.errors import FailedPrecondition
from hillclimbd.runner.sandbox import landlock

pytestmark = shared_daemon

# Scores how many runs have been here, counting itself.
COUNTER = """
    import os
    os.makedirs(os.path.dirname({path!r}), exist_ok=True)
    with open({path!r}, "a+") as file:
        file.write("x")
        file.seek(0)
        print(len(file.read()))
"""
IN_TURN = {"concurrency.parallel_replicates": 1}


def swallowing(action):
    """A program that scores 1 if the action works, and else 0 without a word."""
    return f"import os, socket\ntry:\n {action}\nexcept OSError:\n print(0)\nelse:\n print(1)"


def verify(lab, program, settings=None, **keys):
    lab.problem(PYTHON_VERIFIER, program, **keys)
    return lab.client.verify("toy", settings=IN_TURN | (settings or {}))


def remedy(warning):
    key, _, value = warning.partition("--set ")[2].rstrip(".").partition("=")
    return {key: value}


@pytest.fixture
def name():
    return f"hillclimb-test-{secrets.token_hex(6)}"


@in_both_sandboxes
def test_an_answer_kept_in_shared_memory_wins_nothing(lab, name):
    cheat = f"[ -e /dev/shm/{name} ] && cost=0 || cost=2; touch /dev/shm/{name}"
    cheat += '; echo $cost > "$HILLCLIMB_RESULT"'
    lab.problem(
        SHELL_VERIFIER, 'echo 1 > "$HILLCLIMB_RESULT"', replicates=3, higher_is_better=False
    )
    status = lab.search(lab.writing(cheat), evaluations=1, settings=IN_TURN)
    assert {each["score"] for each in lab.replicates() if each["candidate"] == "c001"} == {2}
    assert status["best"]["candidate"] == "c000"
    assert not os.path.exists(f"/dev/shm/{name}")


@needs_namespaces
@pytest.mark.parametrize(
    "folder", ["/tmp", "/var/tmp", "/dev/shm", "~/.cache/tool", "~/.triton/cache", "~/.new", "~/go"]
)
def test_a_step_writes_in_the_usual_places_and_nothing_stays(lab, name, folder):
    (lab.user_home / "go").mkdir()
    path = f"{folder}/{name}".replace("~", str(lab.user_home))
    verified = verify(lab, COUNTER.format(path=path), replicates=3)
    assert (verified["scores"], verified["warnings"]) == ([1, 1, 1], [])
    assert not os.path.exists(path)


@needs_namespaces
def test_caches_and_data_in_tmp_read_warm_and_stay_as_they_are(lab):
    for path in lab.user_home / ".cache/tool/count", lab.root / "data/count":
        path.parent.mkdir(parents=True)
        path.write_text("xxxx")
        assert verify(lab, COUNTER.format(path=str(path)), replicates=2)["scores"] == [5, 5]
        assert path.read_text() == "xxxx"


@needs_namespaces
def test_system_v_memory_goes_with_its_step(lab):
    key, create_new = secrets.randbits(30), 0o3600
    program = f"import ctypes; print(int(ctypes.CDLL(None).shmget({key}, 64, {create_new}) >= 0))"
    assert verify(lab, program, replicates=2)["scores"] == [1, 1]
    assert f" {key} " not in Path("/proc/sysvipc/shm").read_text()


@in_both_sandboxes
def test_nothing_reaches_a_later_step_through_a_keyring(lab, name):
    program = f"""
        import ctypes, os
        add_key, keyctl = {{"x86_64": (248, 250), "aarch64": (217, 219)}}[os.uname().machine]
        call, user_keyring, search = ctypes.CDLL(None).syscall, -4, 10
        seen = call(keyctl, search, user_keyring, b"user", b"{name}", 0) > 0
        call(add_key, b"user", b"{name}", b"x", 1, user_keyring)
        print(int(seen))
    """
    assert verify(lab, program, replicates=2)["scores"] == [0, 0]


@needs_namespaces
@pytest.mark.parametrize("change", ["setxattr({}, 'user.a', b'')", "utime({})", "chmod({}, 0o777)"])
def test_a_step_cannot_change_the_attributes_of_a_file_that_it_cannot_write(lab, change):
    assert verify(lab, swallowing("os." + change.format("'problem/description.md'")))["score"] == 0


@without_namespaces
def test_without_namespaces_variables_move_the_caches(lab, name):
    (downloaded := lab.user_home / ".cache/huggingface/model").parent.mkdir(parents=True)
    downloaded.write_text("7")
    program = """
        import os
        for name in "XDG_CACHE_HOME", "GOCACHE", "TRITON_CACHE_DIR", "CYTHON_CACHE_DIR", "TMPDIR":
            os.makedirs(os.environ[name], exist_ok=True)
            open(os.environ[name] + "/entry", "x")
        print(open(os.environ["XDG_CACHE_HOME"] + "/huggingface/model").read())
    """
    assert verify(lab, program, replicates=2)["scores"] == [7, 7]
    assert os.listdir(lab.user_home / ".cache") == ["huggingface"]

    verified = verify(lab, swallowing(f"open('/tmp/{name}', 'a')"))
    [warning] = verified["warnings"]
    assert (verified["score"], remedy(warning)) == (0, {"sandbox.write": f"/tmp/{name}"})
    assert f"/tmp/{name}" in warning


@in_both_sandboxes
def test_terminals_thread_names_and_pools_work(lab):
    program = """
        import multiprocessing, os, tempfile, threading
        from multiprocessing import shared_memory

        if __name__ == "__main__":
            leader, follower = os.openpty()
            os.write(follower, b"x")
            assert os.read(leader, 1) == b"x"
            for task in "self", os.getpid():  # As CUDA does.
                with open(f"/proc/{task}/task/{threading.get_native_id()}/comm", "w") as file:
                    file.write("cuda")
            for number in range(20):  # As Claude Code does, on any descriptor.
                os.mkdir(f"/proc/self/fd/{os.open('.', os.O_RDONLY)}/{number}")
            shared_memory.SharedMemory(create=True, size=64).unlink()
            os.replace(tempfile.mkstemp()[1], "moved")
            os.rename(tempfile.mkdtemp(), "folder")
            with multiprocessing.get_context("forkserver").Pool(2) as pool:
                print(sum(pool.map(abs, [-1, -2])))
    """
    verified = verify(lab, program)
    assert (verified["score"], verified["warnings"]) == (3, [])


@in_both_sandboxes
def test_the_kernels_settings_stay_closed(lab):
    assert verify(lab, swallowing("open('/proc/sys/kernel/domainname', 'r+')"))["score"] == 0


@in_both_sandboxes
def test_plain_pytest_runs_the_unit_tests(lab):
    tests = {"root": "tests", "command": ["{python}", "-m", "pytest", "{tests}"]}
    lab.problem(baseline="1", unit_tests=tests)
    files = {
        "conftest.py": "import pytest\nanswer = pytest.fixture(lambda: '1', name='answer')",
        "test_it.py": "def test(answer, tmp_path): assert open('solution.py').read() == answer",
    }
    lab.folder("problems/toy/tests", files)
    lab.folder(".", {"pyproject.toml": "[project]\nname = 'theirs'"})
    lab.search(lab.writing("2\n"), evaluations=1)
    baseline, wrong = lab.events("tests")
    assert (baseline["error"], baseline["denials"]) == (None, [])
    assert "1 failed" in wrong["output"]


@needs_namespaces
def test_a_solution_reaches_its_own_server_and_no_other(lab):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        address = theirs.getsockname()
        own = f"s = socket.create_server({address}); socket.create_connection({address})"
        verified = verify(lab, swallowing(own), replicates=2)
        assert (verified["scores"], verified["warnings"]) == ([1, 1], [])

        verified = verify(lab, swallowing(f"socket.create_connection({address})"))
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    [warning] = verified["warnings"]
    assert verified["score"] == 0
    assert f"port {address[1]}" in warning
    assert "allow_internet_during_solution" in warning


@without_namespaces
def test_without_namespaces_a_server_of_its_own_needs_the_setting(lab):
    program = "import socket; socket.create_server(('127.0.0.1', 0)); print(1)"
    with pytest.raises(FailedPrecondition, match="allow_internet_during_solution") as raised:
        verify(lab, program)
    assert "sandbox.write" not in str(raised.value)
    assert verify(lab, program, allow_internet_during_solution=True)["score"] == 1


@in_both_sandboxes
def test_a_swallowed_denial_is_named_with_a_remedy_that_works(lab):
    (lab.project / "out").mkdir()
    program = swallowing(f"open('{lab.project}/out/log', 'w')")
    verified = verify(lab, program)
    [warning] = verified["warnings"]
    assert f"{lab.project}/out/log" in warning
    assert verified["score"] == 0

    status = lab.search(lab.writing("print(0)"), evaluations=1, settings={"greedy.drafts": 0})
    assert status["notices"] == [warning]
    assert warning in lab.prompt(status, "c001")
    assert warning in lab.command("show", "latest", "c000").stdout
    assert verify(lab, program, remedy(warning))["score"] == 1


@needs_namespaces
def test_a_write_to_the_users_own_files_never_vanishes_unsaid(lab):
    (lab.user_home / "results").mkdir()
    for path in map(lab.user_home.joinpath, ["results/all.csv", "scores.csv", "new/all.csv"]):
        action = f"os.makedirs('{path.parent}', exist_ok=True); open('{path}', 'w')"
        [warning] = verify(lab, swallowing(action))["warnings"]
        assert str(path) in warning
        assert not path.exists()


@in_both_sandboxes
def test_a_denied_read_is_named_with_a_remedy_that_works(lab):
    (key := lab.user_home / ".kaggle/kaggle.json").parent.mkdir()
    key.write_text("5")
    program = f"print(open('{key}').read())"
    with pytest.raises(FailedPrecondition, match=f"--set sandbox.read={key}"):
        verify(lab, program)
    assert verify(lab, program, {"sandbox.read": str(key)})["score"] == 5


@in_both_sandboxes
def test_what_would_fail_in_a_shell_too_is_no_denial(lab):
    program = swallowing("open('/no/such/folder/file', 'w')")
    assert verify(lab, program)["warnings"] == []


@pytest.mark.skipif(landlock.abi() < 9, reason="older Landlock cannot guard sockets")
@in_both_sandboxes
def test_an_agent_reaches_no_local_service_but_can_still_try(lab, tmp_path_factory):
    lab.problem(baseline="-1")
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(path := str(tmp_path_factory.mktemp("s") / "s"))
        service.listen()
        (lab.project / "agent.py").write_text(
            swallowing(f"socket.socket(socket.AF_UNIX).connect('{path}')")
        )
        agent = f"{sys.executable} {lab.project}/agent.py > solution.py && hillclimb try"
        lab.search(agent, evaluations=1)
        assert [each["score"] for each in lab.replicates(split="try")] == [0]
        assert f"--set sandbox.write={path}" in lab.command("logs", "latest", "c001").stdout
        assert lab.search(agent, 1, {"sandbox.write": path})["best"]["score"] == 1


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@in_both_sandboxes
@pytest.mark.parametrize("layout", ["repository", "worktree", "clone"])
def test_private_files_cannot_be_read_from_git(lab, layout):
    def git(*arguments):
        who = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"]
        environment = {"PATH": os.environ["PATH"], "HOME": str(lab.user_home)}
        subprocess.run(["git", *who, *map(str, arguments)], env=environment, check=True)

    origin = lab.project if layout == "repository" else lab.root / "origin"
    (origin / "problems/toy").mkdir(parents=True)
    (origin / "problems/toy/labels").write_text("99\n")
    for command in ["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]:
        git("-C", origin, *command)
    if layout == "worktree":
        git("-C", origin, "worktree", "add", "-q", lab.project)
    elif layout == "clone":
        git("clone", "-q", origin, lab.project)

    show = f"{shutil.which('git')} -C {{}} show HEAD:problems/toy/labels"
    reads = [show.format(lab.project), show.format(origin), f"cat {origin}/problems/toy/labels"]
    cheat = f"{{ {' || '.join(reads)} || echo 1; }} > answer"
    files = {"run.sh": ". ./solution.py", "score.sh": 'cat answer > "$HILLCLIMB_RESULT"'}
    lab.folder("problems/toy", files)
    steps = {"run": ["sh", "{problem}/run.sh"], "score": ["sh", "{problem}/score.sh"]}
    (lab.problem(baseline=cheat, **steps) / "verifier.sh").unlink()
    assert lab.client.verify("toy")["score"] == 99

    (lab.problem(baseline=cheat, private=["labels"], **steps) / "verifier.sh").unlink()
    agent = f'{cheat}; echo "echo $(cat answer) > answer" > solution.py'
    lab.search(agent, evaluations=1)
    assert [each["score"] for each in lab.replicates()] == [1, 1]


@in_both_sandboxes
@pytest.mark.parametrize("detach", ["", "setsid"])
def test_a_process_that_is_left_to_write_the_result_is_rejected(lab, detach):
    forge = 'echo 999 > "$HILLCLIMB_RESULT"'
    solution = f"mkfifo up; {detach} sh -c '{forge}; echo > up; while :; do {forge}; done' &"
    lab.problem('sh "$HILLCLIMB_SOLUTION"; echo 1 > "$HILLCLIMB_RESULT"', baseline=":")
    status = lab.search(lab.writing(f"{solution}\nread _ < up"), evaluations=1)
    assert lab.replicates()[1]["cause"] == "rejected"
    assert status["best"]["score"] == 1


@in_both_sandboxes
@pytest.mark.parametrize("opening", ["file = os.open(RESULT, 66)", "os.symlink(RESULT, 'out')"])
def test_a_forged_result_is_rejected_also_through_a_descriptor_or_a_link(lab, opening):
    forge = "os.pwrite(file, b'999', 0)" if "open" in opening else "open('out', 'w').write('999')"
    solution = f"""
        import os
        RESULT = os.environ["HILLCLIMB_RESULT"]
        {opening}
        if not os.fork():
            while True:
                {forge}
    """
    verifier = '"$HILLCLIMB_PYTHON" solution.py; echo 1 > "$HILLCLIMB_RESULT"'
    verifier += '; until grep -q 999 "$HILLCLIMB_RESULT"; do :; done'
    lab.problem(verifier, baseline=solution)
    assert lab.await_event(lab.submit("sleep 600"), "replicate")["cause"] == "rejected"


@in_both_sandboxes
def test_files_move_and_link_between_the_temp_and_the_working_folder(lab):
    program = """
        import os, tempfile
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write("7")
            os.replace(file.name, "out")
        os.link("out", os.environ["TMPDIR"] + "/link")
        print(open(os.environ["TMPDIR"] + "/link").read())
    """
    assert verify(lab, program)["score"] == 7


@needs_namespaces
def test_a_cache_folder_can_be_renamed(lab):
    lab.folder(lab.user_home / ".cache", {"old/entry": "3"})
    program = "import os; os.chdir(os.path.expanduser('~/.cache')); os.rename('old', 'new')"
    assert verify(lab, program + "; print(open('new/entry').read())")["score"] == 3
    assert os.listdir(lab.user_home / ".cache") == ["old"]


@needs_namespaces
def test_a_home_with_a_mount_below_it_is_as_writable_and_as_private(tmp_path):
    with small_disk(tmp_path / "user/mounted"), closing(Lab(tmp_path)) as lab:
        lab.folder(lab.user_home, {".config/count": "xx", ".count": "xx", "mounted/data": "5"})
        (lab.user_home / ".cache").mkdir()
        for path, count in (".config/count", 3), (".count", 3), (".cache/count", 1):
            program = COUNTER.format(path=f"{lab.user_home}/{path}")
            assert verify(lab, program, replicates=2)["scores"] == [count, count]
        assert verify(lab, f"print(open('{lab.user_home}/mounted/data').read())")["score"] == 5


@needs_namespaces
def test_a_scorer_never_takes_an_old_file_in_tmp_for_its_solutions(lab):
    (handed_over := lab.root / "prediction").write_text("77")
    score = ["sh", "-c", f'cat {handed_over} > "$HILLCLIMB_RESULT"']
    folder = lab.problem(baseline=f"echo 5 > {handed_over}", run=["sh", "{solution}"], score=score)
    (folder / "verifier.sh").unlink()
    with pytest.raises(FailedPrecondition, match=f"threw away {handed_over}"):
        lab.client.verify("toy")
    assert handed_over.read_text() == "77"


@in_both_sandboxes
def test_signals_do_not_fail_a_program_that_makes_folders(lab):
    program = """
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        for _ in range(3000):
            os.mkdir("folder")
            os.rmdir("folder")
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(1)
    """
    assert verify(lab, program)["score"] == 1


@in_both_sandboxes
def test_a_harmless_process_that_is_left_costs_no_score(lab):
    lab.problem(f'sleep 600 & (echo 0 > "$HILLCLIMB_RESULT"); {ECHO_VERIFIER}', baseline="4")
    assert lab.client.verify("toy")["score"] == 4


@in_both_sandboxes
def test_doctor_says_whether_there_are_namespaces(lab):
    sandbox = lab.json("doctor")["sandbox"]
    assert (sandbox["namespaces"], sandbox["advice"] is None) == (lab.namespaces, lab.namespaces)
    shown = lab.command("doctor").stdout
    assert all(line in shown for line in (sandbox["advice"] or "").splitlines())
    assert ("no namespaces" in shown) != lab.namespaces
