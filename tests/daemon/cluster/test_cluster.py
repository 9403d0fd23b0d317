"""Replicates on a real Dask cluster, whose hosts see none of the workstation's files."""

import itertools
import os
import shutil
import site
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
from cluster import Dask, Unsupported
from harness import (
    CPUS,
    ECHO_VERIFIER,
    PATIENCE_S,
    SHELL_VERIFIER,
    Checkpoint,
    Lab,
    assert_names,
    await_exit,
    below,
    holds,
    is_alive,
    naming,
    needs_two_cpus,
    raising,
)
from viewer import viewing

from hillclimb_client import FailedPrecondition, InvalidArgument
from hillclimb_client.live.async_client import Watcher
from hillclimb_client.live.top import TopScreen
from hillclimb_client.protocol.version import RELEASE
from hillclimbd.runner.sandbox import folders, landlock

pytestmark = needs_two_cpus

SCORE_ONE = 'echo 1 > "$HILLCLIMB_RESULT"'
# Enough releases for the repeats of each leader too.
EVERY_RUN = 20
_ports = itertools.count(8800)


class Workstation(Lab):
    """A lab whose daemon is on the cluster's network."""

    def __init__(self, root, dask, host=None):
        # Workers claim in the default group. Their network namespace keeps other tests apart.
        super().__init__(root, host, claim_group="default")
        self.dask = dask
        if not host:
            start = [*dask.inside, sys.executable, "-m", "hillclimb_client", "daemon", "start"]
            subprocess.run(start, env=self.environment, check=True, capture_output=True)

    def checkpoint(self):
        self._checkpoints.append(Checkpoint(self.dask.root / f"checkpoint{next(_ports)}"))
        return self._checkpoints[-1]

    def on(self, scheduler, use="only", **more):
        checkpoints = [str(each) for each in self.dask.root.glob("checkpoint*")]
        stated = {"address": scheduler.address, "use": use, **more}
        return {f"cluster.{key}": value for key, value in stated.items()} | {
            "sandbox.write": [str(self.shared), *checkpoints]
        }


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    try:
        dask = Dask(CPUS, unseen=tmp_path_factory.getbasetemp())
    except Unsupported as cause:
        pytest.skip(str(cause))
    yield dask
    dask.close()


@pytest.fixture(scope="module")
def north(dask):
    """Two workers on one host, each with both of its cores."""
    scheduler = dask.scheduler(next(_ports))
    scheduler.workers = [dask.worker(scheduler, "north") for _ in range(2)]
    for each in scheduler.workers:
        each.ready()
    return scheduler


@pytest.fixture(scope="module")
def workstation(tmp_path_factory, dask):
    host = Workstation(tmp_path_factory.mktemp("host"), dask)
    yield host
    host.close()


@pytest.fixture
def lab(tmp_path, dask, workstation):
    lab = Workstation(tmp_path, dask, workstation)
    yield lab
    lab.close()


def descendants(*workers):
    return [each for w in workers for each in psutil.Process(w.pid).children(recursive=True)]


def test_a_worker_gives_a_solution_only_the_allowed_variables(lab, north):
    lab.environment |= {"FAVOURITE": "made-up", "DB_PASS": "made-up", "GH_PAT": "given-on-purpose"}
    solution = f'env > out.txt; echo "$GH_PAT"; {SCORE_ONE}'
    lab.problem(SHELL_VERIFIER, solution, output_artifacts=["out.txt"])
    settings = lab.on(north) | {"env": ["GH_PAT", "LEVEL=3"]}
    status = lab.search("echo >> solution.py", 1, settings)

    seen = (lab.candidate_folder(status, "c001") / "trials/t0/replicates/r0/out.txt").read_text()
    assert {"LEVEL=3", "GH_PAT=[redacted]"} <= set(seen.splitlines())
    assert lab.files_holding("made-up") + lab.files_holding("given-on-purpose") == []


def test_a_search_scores_the_same_here_and_on_the_cluster(lab, north):
    verifier = """
        read n < "$HILLCLIMB_SOLUTION"; read factor < data/factor
        echo $((n * factor + HILLCLIMB_REPLICATE_SEED)) > "$HILLCLIMB_RESULT"
        grep Cpus_allowed_list /proc/self/status > out.txt
        echo "$COLOUR ${MY_API_KEY:-no key}"
    """
    folder = lab.problem(verifier, replicates=3, output_artifacts=["out.txt"])
    (folder / "factor").write_text("7\n")
    lab.environment |= {"COLOUR": "teal", "MY_API_KEY": "sk-0123456789abcdef"}
    wide = {"concurrency.parallel_agents": 3}

    def scores(status):
        replicates = lab.replicates(status["run_id"])
        return {(e["candidate"], e["split"], e["seed"]): e["score"] for e in replicates}

    here = lab.search(evaluations=3, settings=wide)
    there = lab.search(evaluations=3, settings=wide | lab.on(north))
    assert scores(there) == scores(here)
    assert {(each["best"]["candidate"], each["verdict"]) for each in (here, there)} == {
        ("c003", "gain")
    }
    pairs = defaultdict(list)
    for each in lab.replicates(there["run_id"], "confirm"):
        pairs[each["seed"]].append(each["host"])
    assert ["north", "north"] in pairs.values()
    assert there["notices"] == []

    replicates = lab.replicates(there["run_id"])
    assert {(e["host"], e["cpu_model"]) for e in replicates} == {("north", "Usual CPU")}
    for one, other in itertools.combinations(replicates, 2):
        together = one["started_at"] < other["ended_at"] and other["started_at"] < one["ended_at"]
        assert not (together and one["cores"] == other["cores"])
    first = next(e for e in replicates if (e["candidate"], e["seed"]) == ("c003", 0))
    left = lab.candidate_folder(there, "c003") / "trials/t0/replicates/r0"
    assert (left / "out.txt").read_text().split()[1] == str(*first["cores"])
    assert (left / "verifier.log").read_text() == "teal no key\n"
    assert Path(there["best"]["path"], "out.txt").exists()
    for worker in north.workers:
        assert len(below(worker.folder, "snapshots/*/problem/factor")) <= 1


def test_a_worker_gets_a_solutions_subfolders(lab, north):
    verifier = 'cat src/lib/*.txt > "$HILLCLIMB_RESULT"'
    folder = lab.problem(verifier, baseline=None, solution=["src/main.txt", "src/"])
    lab.folder(folder, {"src/main.txt": "", "src/lib/a.txt": "1"})
    status = lab.search("rm src/lib/a.txt; echo 2 > src/lib/b.txt", 1, lab.on(north))
    assert [(e["host"], e["score"]) for e in lab.replicates()] == [("north", 1), ("north", 2)]
    assert os.listdir(Path(status["best"]["path"], "src/lib")) == ["b.txt"]


def test_overflow_fills_local_cores_first_shows_the_rest_and_stops_them(lab, north):
    gate = lab.checkpoint()
    lab.problem(f"setsid sleep 600 & {gate.hold('$$ $!')}; {SCORE_ONE}", replicates=5)
    run = lab.submit(settings=lab.on(north, "overflow"))
    pids = [int(pid) for _ in range(4) for pid in gate.reached().split()]
    remote = {each.pid for each in descendants(*north.workers)}
    assert len(remote.intersection(pids)) == 4

    def leased(ledger):
        return [c for each in ledger["clusters"] for c in each["hosts"][0]["cores"] if c["holder"]]

    ledger = next(each for each in lab.client.ledger_updates() if len(leased(each)) == 2)
    assert [core["holder"]["run_id"] for core in ledger["cores"] + leased(ledger)] == [run] * 4
    assert f"Cluster {north.address}: 2 of 2 cores leased, 1 waiting" in lab.command("ps").stdout
    assert f"runs on CPU {CPUS[0]} of north" in lab.command("status").stdout

    lab.client.stop(run)
    assert not any(map(is_alive, pids))
    assert lab.client.ps()["clusters"] == []

    lab.problem(SCORE_ONE, replicates=2)
    flags = "--cluster", north.address
    assert "north" not in [e["host"] for e in lab.json("verify", "toy", *flags)["replicates"]]


async def test_top_shows_remote_cores(lab, north):
    gate = lab.checkpoint()
    lab.problem(gate.hold())
    lab.submit(settings=lab.on(north))
    gate.reached()
    async with viewing(lambda: Watcher(lab.environment), TopScreen(), (120, 30)) as view:
        await view.shows(
            r"^Cluster +■+·+ +1 of 2 cores on 1 host, 0 waiting",
            r"^north CPU \d+ +\S+ +c000 verifier, seed 0",
        )


def test_two_runs_share_a_hosts_cores_and_a_killed_daemon_frees_them(tmp_path, dask, north, lab):
    other = Workstation(tmp_path / "other", dask)
    try:
        gate = lab.checkpoint()
        for each in lab, other:
            each.problem(f"{gate.hold()}; {SCORE_ONE}")
        wide = {"concurrency.solution_cpus": 2}
        other.submit(settings=other.on(north) | wide)
        holder = int(gate.reached())
        run = lab.submit(evaluations=1, settings=lab.on(north))
        lab.await_wait(run, "cluster")
        other.kill_daemon()
        gate.reached()
        assert not is_alive(holder)
        gate.release(EVERY_RUN)
        lab.finish(run)
    finally:
        other.close()


@pytest.mark.skipif(not landlock.abi(), reason="the kernel has no Landlock")
def test_hidden_files_go_only_with_their_steps_and_no_solution_reads_them(lab, north):
    cached = f"{folders.WORKERS_FOLDER}/*/snapshots/*/problem/*"
    spy = f"cat problem/answers problem/unseen {cached}; : >out\n"
    folder = lab.problem(
        baseline=spy,
        run=["sh", "{solution}"],
        score=["sh", "{problem}/score.sh"],
        private=["answers"],
        holdout=True,
        holdout_inputs=["unseen"],
    )
    (folder / "verifier.sh").unlink()
    (folder / "score.sh").write_text(
        'head -c1 problem/large && cat problem/answers > "$HILLCLIMB_RESULT"\n'
    )
    (folder / "answers").write_text("314159\n")
    (folder / "large").write_bytes(b"1" * (2 << 20))
    (folder / "unseen").write_text(marker := f"marker {os.urandom(8).hex()}\n")

    def copies():
        places = Path(folders.WORKERS_FOLDER), lab.dask.root
        paths = (path for place in places for path in below(place, "snapshots/*/problem/unseen"))
        return [path for path in paths if holds(path, marker)]

    agent = 'echo "#$HILLCLIMB_CANDIDATE" >> solution.py'
    status = lab.search(agent, 1, lab.on(north) | {"holdout.enabled": False})
    assert status["best"]["score"] == 314159
    assert copies() == []
    status = lab.search(agent, 2, lab.on(north))
    assert status["best"]["holdout"] == 314159
    assert all(path.with_name("large").is_symlink() for path in copies())
    assert copies()
    logs = list(Path(status["folder"]).glob("**/replicates/*/solution.log"))
    assert len(logs) == 3
    assert not any("314159" in log.read_text() or marker in log.read_text() for log in logs)


def test_a_worker_builds_its_own_runtime_unless_one_is_named(lab, north):
    verifier = '"$HILLCLIMB_PYTHON" -c "import sys; print(sys.prefix)"; ' + ECHO_VERIFIER
    (lab.problem(verifier, requirements="requirements.txt") / "requirements.txt").touch()
    settings = lab.on(north) | {"paths.runtime_python": None}
    [built] = lab.client.verify("toy", settings=settings)["replicates"]
    assert built["output"].startswith(f"{lab.dask.root}/.cache/hillclimb/runtimes/")
    with raising(FailedPrecondition, "/opt/none", "cluster.python"):
        lab.submit(settings=lab.on(north, python="/opt/none"))


def test_outputs_come_back_with_their_modes_and_within_limits(lab, north):
    deep = 'i=0; while [ $((i += 1)) -le 11 ]; do mkdir -p "$1"; cd "$1"; done; : > bottom'
    nested = "/".join("d" * 100)
    lab.problem(f"{ECHO_VERIFIER}; mkdir a; : > a/tool; chmod +x a/tool; set {nested}; {deep}")
    status = lab.search(evaluations=1, settings=lab.on(north))
    left = lab.candidate_folder(status, "c001") / "trials/t0/replicates/r0"
    assert os.access(left / "a/tool", os.X_OK)
    assert (left / "removed.txt").exists()
    assert not (left / "d").exists()


def test_a_faulty_worker_is_left_out(lab, dask):
    scheduler = dask.scheduler(next(_ports))
    dask.worker(scheduler, "south", HILLCLIMB_CACHE_DIR=os.devnull).ready()
    gate = lab.checkpoint()
    folder = lab.problem(f"{gate.hold()}; {SCORE_ONE}", replicates=3, requirements="none.txt")
    (folder / "none.txt").touch()
    lab.user_config.unlink()  # It names an interpreter.
    run = lab.submit(evaluations=1, settings=lab.on(scheduler, "overflow"))
    assert "/dev/null" in lab.await_event(run, "notice")["text"]
    gate.release(6)
    lab.finish(run)
    assert [e["score"] for e in lab.replicates()] == [1] * 6


def test_what_a_cluster_cannot_do_is_refused_at_submit(lab, north):
    lab.problem()
    unreached = lab.refusal(
        "FAILED_PRECONDITION", "submit", "toy", "--cluster", "tcp://127.0.0.1:1"
    )
    assert_names(unreached, "tcp://127.0.0.1:1", "`dask scheduler`")
    with raising(InvalidArgument, north.address, "3 cores", "2 cores", "--solution-cpus"):
        lab.submit(settings=lab.on(north) | {"concurrency.solution_cpus": 3})
    with raising(InvalidArgument, "cluster.address", "tcp://"):
        lab.submit(settings={"cluster.address": "http://head/"})
    assert lab.client.runs() == []


def test_a_run_with_private_files_in_an_outside_data_folder_moves_to_the_cluster(lab, north):
    (data := lab.project / "elsewhere").mkdir()
    (data / "answers").write_text("7\n")
    stated = {"data_dir": str(data), "private": [f"{data}/answers"]}
    score = ["sh", "-c", 'cat data/answers > "$HILLCLIMB_RESULT"']
    (lab.problem(run=["sh", "-c", ":"], score=score, **stated) / "verifier.sh").unlink()
    run, before = lab.search(evaluations=1)["run_id"], len(lab.replicates())
    lab.client.resume(run, settings=lab.on(north) | {"budget.max_evaluations": 2})
    lab.finish(run)
    assert {(each["host"], each["score"]) for each in lab.replicates()[before:]} == {("north", 7)}


def test_a_worker_reads_its_gpus_as_cuda_does(lab, dask):
    scheduler = dask.scheduler(next(_ports))
    dask.worker(scheduler, "south", CUDA_VISIBLE_DEVICES=" 3,-1,5").ready()
    lab.problem('echo "$CUDA_VISIBLE_DEVICES" > "$HILLCLIMB_RESULT"')
    settings = lab.on(scheduler) | {"concurrency.solution_gpus": 1}
    assert lab.client.verify("toy", settings=settings)["score"] == 3
    with raising(InvalidArgument, "2 GPUs"):
        lab.submit(settings=settings | {"concurrency.solution_gpus": 2})


def test_workers_that_come_and_go(lab, dask, tmp_path):
    scheduler = dask.scheduler(next(_ports)).ready()
    gate = lab.checkpoint()
    lab.problem(SHELL_VERIFIER, baseline=SCORE_ONE)
    with raising(FailedPrecondition, f"`dask worker {scheduler.address}`"):
        lab.submit(settings=lab.on(scheduler))

    (record := dask.root / "older/hillclimbd-0.0.1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: hillclimbd\nVersion: 0.0.1\n")
    older = dask.worker(scheduler, PYTHONPATH=str(record.parent))
    east = dask.worker(scheduler, "east", "Eastern CPU", threads=1)
    west = dask.worker(scheduler, "west", "Western CPU", threads=1)
    for each in older, east, west:
        each.ready()
    with raising(FailedPrecondition, "0.0.1", RELEASE):
        lab.submit(settings=lab.on(scheduler))
    older.terminate()
    older.wait()

    # Kept to one CPU model, a run leaves the other host idle.
    lab.problem(SHELL_VERIFIER, baseline=SCORE_ONE, replicates=4)
    kept = lab.search(lab.writing(f"{SCORE_ONE} #"), 1, lab.on(scheduler, one_cpu_model=True))
    assert {e["host"] for e in lab.replicates()} == {"east"}
    assert kept["notices"] == []

    # A worker is killed under its replicate.
    lab.problem(SHELL_VERIFIER, baseline=SCORE_ONE)
    agent = lab.writing(*(f'{gate.hold()}; echo {n} > "$HILLCLIMB_RESULT"' for n in (2, 3)))
    run = lab.submit(agent, 2, lab.on(scheduler) | {"concurrency.parallel_agents": 2})
    pids = {int(gate.reached()), int(gate.reached())}
    baseline = lab.await_event(run, "replicate")
    lost, left = (east, west) if baseline["host"] == "east" else (west, east)
    [doomed] = pids.intersection(each.pid for each in descendants(lost))
    lost.kill()
    await_exit(doomed)
    gate.release(EVERY_RUN)
    status = lab.finish(run)
    scored = sorted((e["candidate"], e["score"]) for e in lab.replicates())
    assert scored == [("c000", 1), ("c001", 2), ("c002", 3)]
    assert status["spent"]["evaluations"] == 2
    [mixed] = naming(status["notices"], "s1", "Eastern CPU", "Western CPU", "cluster.one_cpu_model")
    assert mixed in lab.command("status").stdout

    # The cluster is lost: one run falls back to local cores, and one pauses.
    gate = lab.checkpoint()
    lab.problem(SHELL_VERIFIER, baseline=f"{gate.hold()}; {SCORE_ONE}")
    agent = lab.writing(f"{SCORE_ONE} #")
    pausing = lab.submit(agent, 1, lab.on(scheduler, patience_s=0.1))
    doomed = int(gate.reached())
    falling_back = lab.submit(agent, 1, lab.on(scheduler, "overflow"))
    gate.reached()
    scheduler.kill()
    await_exit(doomed)
    assert_names(lab.finish(pausing, "paused")["reason"], scheduler.address, "`dask scheduler`")
    assert lab.events("replicate", pausing) == []
    assert_names(
        lab.await_event(falling_back, "notice")["text"], scheduler.address, "`dask scheduler`"
    )
    lab.client.resume(pausing, settings={"cluster.address": None})
    gate.release(EVERY_RUN)
    for run in falling_back, pausing:
        assert lab.finish(run)["spent"]["evaluations"] == 1
    left.stop()


def test_a_worker_and_another_daemon_on_its_host_take_turns(tmp_path, dask):
    """The submitter's daemon leases one CPU, which leaves the other to the worker."""
    with ExitStack() as stack:
        lab, other = (
            stack.enter_context(closing(Workstation(tmp_path / name, dask))) for name in "ab"
        )
        for each, cpu in zip((lab, other), CPUS, strict=True):
            each.configure(cores={"allowed": [cpu]})
            each.client.reload_daemon()
        scheduler = dask.scheduler(next(_ports))
        stack.callback(dask.worker(scheduler).ready().stop)
        gate = lab.checkpoint()
        order = lab.shared / "order"
        lab.problem(f"echo worker >> {order}; {gate.hold()}; {SCORE_ONE}")

        run = lab.submit(evaluations=1, settings=lab.on(scheduler))
        gate.reached()
        with other.start("exec", "sh", "-c", f"echo daemon >> {order}") as command:
            assert "a core that another daemon holds" in command.stderr.readline()
            gate.release(EVERY_RUN)
            assert command.wait(PATIENCE_S) == 0
        lab.finish(run)
        assert order.read_text().split()[:3] == ["worker", "daemon", "worker"]


def test_tls_and_a_worker_on_the_daemons_own_cores(lab, dask):
    if not (openssl := shutil.which("openssl")):
        pytest.skip("needs openssl")
    key, certificate = dask.root / "key.pem", dask.root / "certificate.pem"
    kind = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=a"
    make = [openssl, "req", "-x509", *kind, "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    tls = {"CA_FILE": certificate}
    for role in "SCHEDULER", "WORKER", "CLIENT":
        tls |= {f"{role}__CERT": certificate, f"{role}__KEY": key}
    tls = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(path) for name, path in tls.items()}
    scheduler = dask.scheduler(next(_ports), "tls", **tls)
    worker = dask.worker(scheduler, **tls).ready()

    gate = lab.checkpoint()
    lab.environment["MY_API_KEY"] = secret = "sk-0123456789abcdef"
    lab.problem(f"cat {key} {lab.state}/users/*/runs/*/env*; {gate.hold()}; {ECHO_VERIFIER}")
    with raising(FailedPrecondition, scheduler.address, "`dask scheduler`", "TLS"):
        lab.submit(settings=lab.on(scheduler))
    lab.environment |= tls
    planned = lab.client.dry_run("toy", lab.on(scheduler, "overflow"))
    assert naming(planned["warnings"], scheduler.address, "cluster.use=only")

    run = lab.submit(f"cat {key}; echo 1 > solution.py", 1, lab.on(scheduler))
    verifier = psutil.Process(int(gate.reached()))
    assert verifier in descendants(worker)
    [leased] = [core["cpus"] for core in lab.client.ps()["cores"] if core["holder"]]
    assert verifier.cpu_affinity() == leased
    gate.release(EVERY_RUN)
    lab.finish(run)
    assert not landlock.abi() or lab.files_holding("PRIVATE KEY") + lab.files_holding(secret) == []

    (bare := dask.root / "bare").mkdir()
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if "hillclimb" not in entry.name:
            (bare / entry.name).symlink_to(entry)
    dask.worker(scheduler, flags=["-S"], PYTHONPATH=str(bare), **tls).ready()
    with pytest.raises(FailedPrecondition, match=r"worker tls://\S+ does not have hillclimbd"):
        lab.submit(settings=lab.on(scheduler))
