"""What it takes to repeat a run: its problem, settings, versions and hardware."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence

from hillclimb_client.protocol.connection import Json
from hillclimb_client.protocol.durations import format_duration
from hillclimb_client.protocol.wording import as_typed, count, dotted, set_flags, size
from hillclimb_client.report.markup import Content, Markup, facts, fold, note, tag
from hillclimb_client.report.sources import RunData


def section(run: RunData) -> Content:
    platform, packages = run.setup["platform"], run.setup["packages"]
    changes = ", ".join(map(format_duration, run.history.settings_changed_s))
    settings = (
        note(f"They were set anew at {changes}. These are the last." if changes else None),
        _columns(_blocks(run.setup["settings"])),
    )
    listed = _columns(f"{package}\n" for package in packages)
    return (
        facts([*_problem(run), *(_platform(platform) if platform else ())]),
        None if platform else note("The run has recorded no versions or hardware."),
        fold(("Settings, to save as ", tag("code", "hillclimb.yaml")), settings, opened=True),
        fold(f"The runtime's {count(len(packages), 'package')}", listed) if packages else None,
        fold("The problem's description", tag("p.prose", run.setup["description"])),
    )


def differences(runs: Sequence[RunData]) -> dict[str, list[str]]:
    """Return each run's value for the settings in which runs differ."""
    settings = [{k: as_typed(v) for k, v in dotted(run.setup["settings"])} for run in runs]
    keys = dict.fromkeys(key for each in settings for key in each)
    stated = {key: [each.get(key, "null") for each in settings] for key in keys}
    return {key: own for key, own in stated.items() if len(set(own)) > 1}


def _problem(run: RunData) -> Iterator[tuple[str, Content]]:
    problem, folder = run.setup["problem"], run.status["folder"]
    # The problem's own settings outrank a hillclimb.yaml, and flags outrank those.
    stated = dict(dotted(run.setup["settings"]))
    flags = {key: stated[key] for key in problem["own_settings"] if stated.get(key) is not None}
    words = ["hillclimb", "run", run.status["source"], *set_flags(problem["adjustments"] | flags)]
    if repository := problem["repository"]:
        given = {
            f"optimize.{key}": value
            for key, value in run.setup["settings"]["optimize"].items()
            if value
        }
        words[1:3] = "optimize", f"{repository['top']}/{repository['subfolder']}"
        words += set_flags({key: value for key, value in given.items() if key not in flags})
        yield (
            "Commit",
            (tag("code", repository["head"] or "none"), " and the working tree's changes"),
        )
    yield "Command", tag("code", shlex.join(words))
    yield "Snapshot", tag("code", f"{folder}/problem")
    if any(trial.operator == "seed" for trial in run.history.trials.values()):
        yield "Seeds", (tag("code", "--seed-from"), " those in ", tag("code", f"{folder}/starts"))
    limit = problem["time_limit_s"] and f", each within {format_duration(problem['time_limit_s'])}"
    yield "A trial", count(problem["n_replicates"], "replicate") + (limit or "")


def _platform(platform: Json) -> Iterator[tuple[str, Content]]:
    yield "Versions", f"hillclimbd {platform['release']}, Python {platform['python']}"
    yield "Kernel", platform["kernel"]
    yield "Host", platform["host"]
    parts = platform["cpu_model"], count(platform["cpus"], "CPU"), size(platform["memory_bytes"])
    yield "Hardware", ", ".join(filter(None, parts))


def _columns(pieces: Iterable[str]) -> Markup:
    return tag("pre.columns", (tag("span", piece) for piece in pieces))


def _blocks(settings: Json, indent: str = "") -> Iterator[str]:
    """Yield the YAML of each key that is set. A value in JSON is valid YAML."""
    for key, value in settings.items():
        if isinstance(value, dict):
            if inner := "".join(_blocks(value, indent + "  ")):
                yield f"{indent}{key}:\n{inner}"
        elif value not in (None, []):
            yield f"{indent}{key}: {json.dumps(value, ensure_ascii=False)}\n"
