"""`hillclimb watch`, at 80 × 24, against a real daemon."""

import re
from asyncio import to_thread

import pytest
from harness import (
    COUNTING_AGENT,
    PYTHON_VERIFIER,
    SHELL_VERIFIER,
    assert_names,
    own_daemon,
    shared_daemon,
)
from viewer import on_terminal, viewing

from hillclimb_client.live.async_client import Watcher
from hillclimb_client.live.run_state import RunFold
from hillclimb_client.live.runs import RunsScreen
from hillclimb_client.protocol.connection import NoDaemon

pytestmark = shared_daemon

AWAY = "Reconnecting"
HOSTILE = "[red]x[/b][@click=app.quit]y\x1b[2J"
HOSTILE_AS_SHOWN = re.escape(r"[red]x[/b][@click=app.quit]y\x1b[2J")


def watching(lab, run=None, **options):
    opened = run and lab.client.status(run)
    return viewing(lambda: Watcher(lab.environment), RunsScreen(opened), **options)


async def open_tree(view):
    await view.shows(r"^s1 ")
    await view.press("enter")
    await view.shows(r"^CANDIDATE")


@own_daemon
async def test_it_leads_from_the_runs_down_to_a_candidate_and_back(lab):
    lab.problem(SHELL_VERIFIER, baseline='echo 1 > "$HILLCLIMB_RESULT"\n')
    agent = lab.writing('echo 5 > "$HILLCLIMB_RESULT"\n', "echo out of range; exit 3\n")
    lab.client.start_daemon()

    async with watching(lab) as view:
        await view.shows("No runs yet")
        await view.press("enter", "s", "down")
        run = await to_thread(
            lab.submit, f"{agent}; echo Go up. > notes.md", 2, {"greedy.drafts": 1}
        )
        await view.shows(rf"^{run} +completed +5 +gain +2 ")

        await view.press("enter")
        await view.shows(
            "verdict gain: 5.0× better",
            "best +5 by s1/c001",
            "2 evaluations of 2",
            r"^s1 +completed +5 +2 ",
        )
        await open_tree(view)
        await view.shows(
            r"c000 +baseline +passing +1\b",
            r"★ c001 +draft +passing +5 .*Go up\.",
            r"└─● c002 +c001 +improve +buggy +- ",
            r"Best so far: points, higher is better.*\n5 ┤.*█",
        )
        await view.until(lambda: "c001" in view.cursor)

        await view.press("enter")
        await view.shows(r"/ s1 / c001", r"^score +5", r"^SEED +SCORE")
        await view.press("right")
        await view.shows(r"^--- a/solution\.py", r"^-echo 1 >", r"^\+echo 5 >")

        await view.press("escape")
        await view.shows("^CANDIDATE")
        row = next(y for y, line in enumerate(view.text.split("\n")) if "c002" in line)
        await view.click(offset=(20, row), times=2)
        await view.shows(r"^status +buggy", r"==> end of the output <==\nout of range")
        await view.press("right")
        await view.shows(r"^--- a/solution\.py", r"^-echo 5 >", r"^\+echo out of range")

        await view.press("escape", "b")
        await view.until(lambda: "c001" in view.cursor)
        await view.resize(40, 12)
        await view.shows(r"★ c001 +passing +5\b")
        await view.press("escape", "escape")
        await view.shows("^1 run, 0 running")


@own_daemon
async def test_it_shows_what_jobs_wait_for_and_a_transcript_as_it_grows(lab):
    lab.configure(concurrency={"machine_max_agents": 1})
    lab.problem()
    held = lab.checkpoint()
    agent = f"echo first thought; {held.hold()}; yes more | head -n 50; echo last; {held.hold()}"
    run = lab.submit(agent, settings={"concurrency.parallel_agents": 2})
    held.reached()

    async with watching(lab, run) as view:
        await open_tree(view)
        await view.shows(
            r"c001 +draft +pending",
            "1 running, 1 waiting",
            r"^c001 command, draft +runs on CPU",
            r"waits for an agent slot, number 1 in the queue",
        )
        await view.press("end", "enter")
        await view.shows("^status +pending")
        await view.press("left")
        await view.shows("Transcript\n\n==> agent.log <==\nfirst thought")
        held.release()
        await view.shows("^more.*\nlast")

        await to_thread(lab.client.stop, run)
        await view.shows("c001  stopped")
        await to_thread(lab.client.resume, run)
        await view.shows("^first thought")


async def test_its_keys_steer_the_run_and_it_follows_a_resume_from_elsewhere(lab):
    lab.problem()
    held = lab.checkpoint()
    run = lab.submit(f"{held.hold()}; {COUNTING_AGENT}")
    held.reached()

    async with watching(lab, run) as view:
        await view.shows(f"^{run}  running")
        await view.press("c")
        await view.shows("How many jobs")
        await view.press("2", "enter")
        await view.notifies(f"Run {run}: running")
        await view.shows("Jobs, up to 2: 2 running")

        await view.press("s")
        await view.shows("finishing the jobs in flight")
        await view.press("S")
        await view.notifies(f"Run {run}: stopped", f"^{run}  stopped")

        await view.press("r")
        await view.shows(f"^{run}  running")
        await to_thread(lab.client.stop, run)
        await view.shows(f"^{run}  stopped")

        held.release(2)
        await to_thread(lab.client.resume, run, None, {"budget.max_evaluations": 2})
        await view.shows(f"^{run}  completed", "best +2 by s1/c002")

        await view.press("r")
        await view.shows("How much longer")
        await view.press(*"[b]x", "enter")
        await view.shows("INVALID_ARGUMENT", re.escape("'[b]x'"))


@own_daemon
async def test_it_outlasts_a_crash_and_starts_no_daemon(lab):
    lab.problem()
    held = lab.checkpoint()
    run = lab.submit(f"{held.hold()}; {COUNTING_AGENT}", evaluations=1)
    held.reached()

    async with watching(lab, run) as view:
        await open_tree(view)
        await to_thread(lab.kill_daemon)
        await view.shows(AWAY)
        await view.press("S")
        await view.notifies("UNAVAILABLE")
        with pytest.raises(NoDaemon):
            lab.client.daemon_status()

        await to_thread(lab.client.start_daemon)
        await view.until(lambda: AWAY not in view.text)
        await to_thread(held.reached)
        held.release()
        await view.shows("completed", r"★ c001 +draft +passing +1")
        assert view.text.count("c000") == 1


async def test_markup_and_escapes_stay_text_crowding_is_marked_and_no_color_holds(lab):
    crowd = f"""\
        import os, sys, time
        print({HOSTILE!r}, file=sys.stderr)
        end = time.monotonic() + 1.2
        children = [os.fork(), os.fork()]
        while time.monotonic() < end:
            pass
        if all(children):
            print(1)  # {HOSTILE}
        """
    lab.problem(PYTHON_VERIFIER, baseline="print(0)\n", metric=HOSTILE)
    (lab.shared / "notes").write_text(HOSTILE)
    run = lab.search(f"{lab.writing(crowd)}; cp {lab.shared}/notes notes.md", 1)["run_id"]

    async with watching(lab, run, size=(120, 30)) as view:
        await open_tree(view)
        await view.shows(
            rf"★ c001 .* cpu \d\.\d/1 .*{HOSTILE_AS_SHOWN}", f"Best so far: {HOSTILE_AS_SHOWN}"
        )
        for key, title in ("enter", "==> notes"), ("right", "@@"), ("right", "verifier.log"):
            await view.press(key)
            await view.shows(title, HOSTILE_AS_SHOWN)
            assert "\x1b" not in view.text

    with on_terminal(lab, "watch", "latest", environment={"NO_COLOR": "1"}) as terminal:
        terminal.shows(HOSTILE.replace("\x1b", r"\x1b"))

    assert b"y\x1b[2J" not in terminal.output
    codes = b";".join(re.findall(rb"\x1b\[([\d;]*)m", terminal.output)).split(b";")
    # Bold, dim, underline, reverse and the terminal's default colours.
    assert set(codes) <= {b"0", b"1", b"2", b"4", b"7", b"39", b"49"}


def test_without_a_terminal_it_names_the_plain_commands(lab):
    refusal = lab.command("watch", code=1).stderr
    assert_names(refusal, "FAILED_PRECONDITION", "hillclimb status", "hillclimb logs -f")


async def test_its_keys_steer_a_run(lab):
    lab.problem()
    (mine := lab.project / "mine.py").write_text("7\n")
    run = await to_thread(lab.search, lab.writing("2\n", "900\n"), 2, {"greedy.drafts": 2})

    async with watching(lab, run["run_id"]) as view:
        await view.shows("best +900")
        await view.press("h", *HOSTILE.partition("\x1b")[0], "enter")
        await view.notifies("has 1 hint")
        await view.shows(r"^hint +1\. " + re.escape("[red]x[/b][@click=app.quit]y"))
        await open_tree(view)
        await view.until(lambda: "c002" in view.cursor)
        await view.press("x", *"A cheat", "enter")
        await view.notifies("Rejected s1/c002")
        await view.shows(r"c002 +draft +rejected +900", r"★ c001 +draft +passing +2")

        await view.press("b", "f")
        await view.notifies("builds on s1/c001")
        await view.shows(r"c001 +draft +passing +2 +focus")
        await view.press("a", *str(mine), "enter")
        await view.notifies("Added s1/c003")
        await view.shows(r"★ c003 +added +passing +7")
        await view.press("h", *"-1", "enter")
        await view.notifies("has 0 hints")
    assert lab.client.status()["rejections"] == [
        {"search": "s1", "candidate": "c002", "why": "A cheat"}
    ]


def test_a_withdrawn_score_leaves_the_chart():
    fold = RunFold({"higher_is_better": True}, 0)
    usual = {"search": "s1", "operator": "draft", "parent": None, "trial": 0, "reason": None}
    steps = ("c001", 9, None), ("c001", None, 0), ("c002", 5, None)
    for seq, (name, score, withdraws) in enumerate(steps):
        about = usual | {"seq": seq, "elapsed_s": seq, "candidate": name}
        judged = {"event": "candidate", "status": "passing" if score else "buggy", "score": score}
        judged |= {"leads": bool(score), "withdraws": withdraws}
        opened = [about | {"event": "opened"}] * bool(score)
        fold.apply({"events": [*opened, about | judged]}, 0)
    assert fold.climb == [(2, 5)]
