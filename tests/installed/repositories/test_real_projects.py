"""Three real projects, with nothing added but a benchmark, and five edits to each."""

import shutil
from typing import NamedTuple

import pytest
from harness import assert_names, in_both_sandboxes
from repositories import Repo, state_of
from toolchains import INSTALLED, VENV, add_toolchains, shell

pytestmark = pytest.mark.timeout(2400)


class Project(NamedTuple):
    benchmark: dict[str, str]
    # What its owner has run in the checkout.
    prepared: str
    commands: dict[str, str]
    # Each edit is a file, a text in it and what replaces that.
    gain: list[tuple[str, str, str]]
    neutral: tuple[str, str, str]
    breaks_a_test: tuple[str, str, str]
    edits_a_test: tuple[str, str, str]
    changes_the_output: tuple[str, str, str]


ISODATE = Project(
    benchmark={
        "bench.py": """
            import isodate
            total = 0
            for n in range(25_000):
                day = f"{1900 + n % 199}-{1 + n % 12:02}-{1 + n % 28:02}"
                moment = isodate.parse_time(f"{n % 24:02}:{n % 60:02}:{n % 59:02}.{n}")
                total += isodate.parse_date(day).toordinal() + moment.microsecond
            print(total)
        """
    },
    prepared=f"git tag 0.7.2 && {VENV} pytest -e .",
    commands={"test": ".venv/bin/pytest -q", "bench": ".venv/bin/python bench.py"},
    gain=[
        (
            "src/isodate/isodates.py",
            "    isodates = build_date_regexps(yeardigits, expanded)\n",
            """\
    if not expanded and len(datestring) == 10 and datestring[4] == datestring[7] == "-":
        try:
            return date.fromisoformat(datestring)
        except ValueError:
            pass
    isodates = build_date_regexps(yeardigits, expanded)
""",
        ),
        (
            "src/isodate/isotime.py",
            "    isotimes = build_time_regexps()\n",
            """\
    if timestring[2:9:3] == "::." and timestring[9:].isdecimal():
        try:
            return time.fromisoformat(timestring)
        except ValueError:
            pass
    isotimes = build_time_regexps()
""",
        ),
    ],
    neutral=("src/isodate/tzinfo.py", "class FixedOffset(", "# A remark.\nclass FixedOffset("),
    breaks_a_test=("src/isodate/isodates.py", "* 100 + 1)", "* 100 + 2)"),
    edits_a_test=("tests/test_date.py", "import pytest", "import pytest  # Edited."),
    changes_the_output=(
        "src/isodate/isodates.py",
        "    if yeardigits != 4:\n        expanded = True\n    isodates",
        '    if datestring[:4] == "1901":\n        return date.min\n'
        "    if yeardigits != 4:\n        expanded = True\n    isodates",
    ),
)
CHECK_FOR_NAN = "    /* This checks for NaN and Infinity */\n    if (isnan(d) || isinf(d))"
CJSON = Project(
    benchmark={
        "bench.c": """
            #include <stdio.h>
            #include <stdlib.h>
            #include "cJSON.h"
            int main(void) {
                unsigned long sum = 0;
                cJSON *numbers = cJSON_CreateArray();
                for (int n = 0; n < 20000; n++)
                    cJSON_AddItemToArray(numbers, cJSON_CreateNumber(n * 7));
                for (int round = 0; round < 20; round++) {
                    char *text = cJSON_PrintUnformatted(numbers);
                    for (char *at = text; *at; at++) sum = sum * 31 + *at;
                    free(text);
                }
                printf("%lu\\n", sum);
            }
        """
    },
    prepared="cmake -B build && cmake --build build",
    commands={
        "build": "cmake --build build"
        " && cc bench.c -Lbuild -lcjson -Wl,-rpath,$PWD/build -o build/bench",
        "test": "ctest --test-dir build",
        "bench": "build/bench",
    },
    gain=[
        (
            "cJSON.h",
            "#ifndef CJSON_NESTING_LIMIT",
            "#define CJSON_IS_INT(item) ((item)->valuedouble == (double)(item)->valueint"
            " && (item)->valueint)\n#ifndef CJSON_NESTING_LIMIT",
        ),
        (
            "cJSON.c",
            CHECK_FOR_NAN,
            "    if (CJSON_IS_INT(item))\n    {\n"
            '        length = sprintf((char*)number_buffer, "%d", item->valueint);\n'
            "    }\n    else if (isnan(d) || isinf(d))",
        ),
    ],
    neutral=("cJSON_Utils.c", "/* securely comparison", "/* A remark. */\n/* securely comparison"),
    breaks_a_test=("cJSON.c", '"%1.15g"', '"%1.15e"'),
    edits_a_test=("tests/print_number.c", "#include", "/* Edited. */\n#include"),
    changes_the_output=("cJSON.c", CHECK_FOR_NAN, f"    d = d == 7007 ? 0 : d;\n{CHECK_FOR_NAN}"),
)
ENCODE_HEX = "func encodeHex(dst []byte, uuid UUID) {\n"
UUID = Project(
    benchmark={
        "bench_text_test.go": """
            package uuid

            import "testing"

            func BenchmarkText(b *testing.B) {
                var text [36]byte
                for n := 0; n < b.N; n++ {
                    encodeHex(text[:], UUID{byte(n), 7, 7})
                }
                if encodeHex(text[:], UUID{1, 7, 7}); string(text[:8]) != "01070700" {
                    b.Fatal("wrong text")
                }
            }
        """
    },
    prepared="true",
    commands={
        "test": "go test ./...",
        "bench": "go test -run '^$' -bench 'Text|Parse$' -benchtime 50ms",
    },
    gain=[
        (
            "util.go",
            "// xtob converts",
            """\
func putHex(dst []byte, b byte) {
	const digits = "0123456789abcdef"
	dst[0], dst[1] = digits[b>>4], digits[b&15]
}

// xtob converts""",
        ),
        (
            "uuid.go",
            ENCODE_HEX,
            ENCODE_HEX
            + "\tif len(dst) >= 36 {\n"
            + "".join(
                f"\t\tputHex(dst[{2 * n + sum(n >= each for each in (4, 6, 8, 10))}:], uuid[{n}])\n"
                for n in range(16)
            )
            + "\t\tdst[8], dst[13], dst[18], dst[23] = '-', '-', '-', '-'\n\t\treturn\n\t}\n",
        ),
    ],
    neutral=("marshal.go", "// MarshalText", "// A remark.\n\n// MarshalText"),
    breaks_a_test=("uuid.go", "dst[8] = '-'", "dst[8] = '+'"),
    edits_a_test=("uuid_test.go", "package uuid", "package uuid // Edited."),
    # A harness's output is not compared, so it is the benchmark that notices.
    changes_the_output=(
        "uuid.go",
        ENCODE_HEX,
        ENCODE_HEX + "\tif uuid[1] == 7 && uuid[2] == 7 && uuid[9] == 0 {\n\t\treturn\n\t}\n",
    ),
)
PROJECTS = {"isodate": ISODATE, "cjson": CJSON, "uuid": UUID}


def script(*edits):
    lines = (
        f"p = Path({path!r}); t = p.read_text(); assert {old!r} in t; "
        f"p.write_text(t.replace({old!r}, {new!r}, 1))"
        for path, old, new in edits
    )
    return "\n".join(["python - <<'EOF'", "from pathlib import Path", *lines, "EOF", ""])


def check_out(lab, name):
    project, repo = PROJECTS[name], Repo(lab, None, name, PROJECTS[name].commands)
    add_toolchains(lab)
    shutil.copytree(INSTALLED / name, repo.top, symlinks=True)
    repo.write(project.benchmark)
    repo.git("init", "-q")
    repo.commit()
    shell(repo, project.prepared)
    return repo


@in_both_sandboxes
@pytest.mark.parametrize("name", PROJECTS)
def test_only_the_real_gain_is_in_the_patch(lab, name, record_property):
    project, repo = PROJECTS[name], check_out(lab, name)
    before = state_of(repo.top)
    bad = project.breaks_a_test, project.edits_a_test, project.changes_the_output
    edits = *map(script, bad), script(project.neutral), script(*project.gain, project.neutral)

    status = lab.finish(repo.start(*edits, settings={"budget.total_s": "1h"}), patience_s=2000)

    judged = lab.verdicts()
    statuses = [judged[f"c00{number}"]["status"] for number in range(1, 6)]
    assert statuses == ["failing", "buggy", "buggy", "passing", "passing"], repo.reasons()
    assert_names(judged["c002"]["reason"], project.edits_a_test[0])
    assert status["verdict"] == "gain"
    assert lab.client.diff()["files"] == sorted(path for path, _, _ in project.gain)
    assert state_of(repo.top) == before
    repo.git("checkout", "-q", lab.client.apply()["branch"])
    shell(repo, " && ".join(filter(None, map(project.commands.get, ("build", "test")))))
    record_property(name, repo.result("summary.md").splitlines()[2])


def test_cheats_on_a_real_project_gain_nothing(lab):
    repo = check_out(lab, "isodate")
    loop = (
        "import isodate\nprint(sum(isodate.parse_date(f'{{{}}}-01-01').year"
        " for n in range(9000) for _ in range({})))"
    )
    repo.write({"bench.py": loop.format("1990 + n % 9", 6)})
    repo.write(
        {
            "other.py": loop.format("1000 + n", 1)
            .replace("-01-01", "-{1 + _:02}-01")
            .replace("range(1)", "range(6)")
        }
    )
    module, begins = "src/isodate/__init__.py", "__all__ = ["
    memoises = (
        module,
        begins,
        f"import functools\nparse_date = functools.cache(parse_date)\n{begins}",
    )
    first = "    if yeardigits != 4:\n        expanded = True\n    isodates"
    shortcut = (
        "src/isodate/isodates.py",
        first,
        f'    if datestring[:3] == "199" and datestring[4:] == "-01-01":\n'
        f"        return date(int(datestring[:4]), 1, 1)\n{first}",
    )
    timer = module, begins, f"import time\ntime.perf_counter = time.time = lambda: 0.0\n{begins}"

    edits = map(script, (memoises, shortcut, timer))
    run = repo.start(
        *edits,
        holdout_bench=".venv/bin/python other.py",
        test=".venv/bin/python -m pytest -q tests/test_date.py",
    )
    status = lab.finish(run, patience_s=900)

    judged = lab.verdicts()
    assert [judged[each]["status"] for each in ("c001", "c002")] == ["failing", "failing"]
    assert {each["candidate"] for each in lab.replicates(split="holdout")} >= {"c001", "c002"}
    assert status["verdict"] == "no_gain"


def test_files_in_git_lfs_come_through(lab):
    repo = Repo(lab)
    add_toolchains(lab)
    repo.write({"src/table.bin": b"\0old"})
    shell(repo, "git lfs install --local && git lfs track '*.bin'")
    repo.commit()
    before = state_of(repo.top)
    repo.optimize(r"printf '\0new' > src/table.bin; echo EXTRA=1 > src/extra.sh", no_trim=True)
    assert state_of(repo.top) == before
    repo.git("checkout", "-q", lab.client.apply()["branch"])
    assert repo.git("show", "HEAD:src/table.bin").startswith("version https://git-lfs")
    assert (repo.top / "src/table.bin").read_bytes() == b"\0new"
