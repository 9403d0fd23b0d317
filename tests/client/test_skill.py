"""`hillclimb skill`, and every command that the skill teaches."""

import re
import shlex

import yaml
from repositories import Repo

BENCH = """
from work import total
print(sum(total(n) for n in range({})))
"""
FILES = {
    "work.py": "import time\n\ndef total(n):\n    time.sleep(0.02)\n    return n\n",
    "bench.py": BENCH.format(10),
    "holdout.py": BENCH.format(12),
    "test_work.py": """
        import unittest, work
        class Test(unittest.TestCase):
            def test(self):
                self.assertEqual(work.total(2), 2)
    """,
}


def test_it_is_installed_for_each_agent_and_an_edited_one_is_kept(lab):
    text = lab.command("skill").stdout
    assert yaml.safe_load(text.split("---")[1])["name"] == "hillclimb"
    paths = [lab.user_home / each / "skills/hillclimb/SKILL.md" for each in (".claude", ".agents")]
    assert lab.json("skill", "--install") == {"paths": list(map(str, paths))}
    paths[0].write_text("Mine.")
    lab.command("skill", "--install")
    assert [path.read_text() for path in paths] == [text, text]
    assert paths[0].with_suffix(".md.bak").read_text() == "Mine."


def test_every_command_in_it_runs(lab):
    repo = Repo(lab, FILES)
    repo.write({"work.py": FILES["work.py"].replace("0.02", "0.019")})
    (repo.top / "idea.patch").write_text(repo.git("diff"))
    repo.git("checkout", "work.py")
    blocks = re.findall(r"```sh\n(.*?)```", lab.command("skill").stdout, re.DOTALL)
    # A command stands in for the paid agent, and the measurements are cut short.
    agent = shlex.join(
        ["--agent-command", "sed -i s/0.02/0.001/ work.py", "--max-evaluations", "1"]
    )
    agent += " --set budget.remeasure_floor_s=10 --set budget.verdict_s=15"
    script = "".join(blocks).replace("--agent claude-code --max-cost 5", agent).replace("10s", "2s")
    for program, *words in map(shlex.split, script.splitlines()):
        assert program == "hillclimb"
        lab.command(*words, cwd=repo.top)
    assert "0.001" in repo.git("show", f"hillclimb/{lab.client.status()['run_id']}:work.py")
