"""Runs with different agents, left alone with a provider that has every kind of trouble."""

import itertools
import json
import threading
import time
from collections import Counter

import pytest
from harness import PYTHON_VERIFIER, REPOSITORY, require_loopback_only
from scripted_model import Cut, Fail, FailInStream, Pings, Say, Shell
from workload import long_only

pytestmark = long_only

INSTALLED = REPOSITORY / ".tools/agents"
AGENTS = "openai", "anthropic", "claude-code", "codex"
EVALUATIONS, CAP_USD, PRICE = 12, 20, {"input": 3, "output": 15}
OUTAGE_S, STALL_S = 130, 20
CUT_TOKENS = len(Cut.text) // 4


class Provider:
    """Counts a token for four bytes. It bills a reply that it cuts off too."""

    def __init__(self, server, chance):
        self.server, self.chance = server, chance
        self.overloaded_until = 0
        # The model, the time, the dollars and the output tokens of each request that is billed.
        self.bills = []
        self.troubles = Counter()
        self.answers = Counter()
        self._outages = [self._go_down, self._be_overloaded]
        self._numbers = itertools.count(1)

    def __call__(self, request):
        # Settings that have never worked would rightly pause a run.
        if len(self.answers) == len(AGENTS) and self._outages and request.number % 25 == 0:
            threading.Thread(target=self._outages.pop(), daemon=True).start()
        if time.monotonic() < self.overloaded_until:
            return Fail(529, "Overloaded")
        kinds = ["rate limit", "refusal", "error in a stream", "cut stream", "slow thinking"]
        trouble = self.chance.choice(kinds + [None] * 10)
        self.troubles[trouble] += 1
        match trouble:
            case "rate limit":
                return Fail(429, "Slow down", headers={"Retry-After": "3"})
            case "refusal":
                return Fail(400, "It was flagged by our usage policy", code="invalid_prompt")
            case "error in a stream":
                return FailInStream(Fail(529, "We are overloaded"))
            case "cut stream":
                return Cut(input_tokens=self._bill(request, CUT_TOKENS), after_s=2)
        self.answers[request.body["model"]] += 1
        tokens, program = (self._bill(request, 200), 200), f"print({next(self._numbers)})"
        if request.tool_results:
            answer = Say("Done.", *tokens)
        elif request.body["model"] in ("openai", "anthropic"):
            answer = Say(f"```python\n{program}\n```", *tokens)
        else:
            answer = Shell(f"echo '{program}' > solution.py", *tokens)
        return Pings(STALL_S + 5, answer) if trouble else answer

    def _bill(self, request, output):
        sent = len(json.dumps(request.body)) // 4
        usd = (sent * PRICE["input"] + output * PRICE["output"]) / 1e6
        self.bills.append((request.body["model"], request.time, usd, output))
        return sent

    def _be_overloaded(self):
        self.troubles["outage"] += 1
        self.overloaded_until = time.monotonic() + OUTAGE_S

    def _go_down(self):
        self.troubles["outage"] += 1
        self.server.stop()
        time.sleep(OUTAGE_S)
        self.server.start()


def test_every_run_completes_and_books_what_was_billed(lab, model, chance, record_property):
    require_loopback_only()
    (lab.root / "bin/node").symlink_to(INSTALLED / "node/bin/node")
    lab.environment["PATH"] += f":{INSTALLED}/node_modules/.bin"
    lab.problem(PYTHON_VERIFIER, baseline="print(0)\n")
    model.script = provider = Provider(model, chance)
    settings = {"base_url": f"{model.url}/v1", "price": PRICE, "concurrency.parallel_agents": 1}
    settings |= {"budget.max_cost_usd": CAP_USD, "budget.agent_stall_s": STALL_S}
    runs = {}
    for agent in AGENTS:
        key = f"sk-made-up-key-of-{agent}"
        lab.environment |= {"OPENAI_API_KEY": key, "ANTHROPIC_API_KEY": key}
        runs[agent] = lab.submit(None, EVALUATIONS, settings | {"agent": agent, "model": agent})

    for agent, run in runs.items():
        status = lab.finish(run, patience_s=3000)
        assert (status["spent"]["evaluations"], lab.events("halt", run)) == (EVALUATIONS, [])
        bills = [each[1:] for each in provider.bills if each[0] == agent]
        for call in lab.events("attempt", run):
            own = [each for each in bills if call["started_at"] <= each[0] <= call["ended_at"]]
            billed = sum(usd for _, usd, _ in own)
            # A reply that was cut off has no count, and is booked by estimate.
            tolerance = 0.5 if any(output == CUT_TOKENS for *_, output in own) else 1e-6
            assert call["cost_usd"] == pytest.approx(billed, rel=tolerance), call
        booked, billed = status["spent"]["cost_usd"], sum(usd for _, usd, _ in bills)
        assert max(booked, billed) <= CAP_USD
        assert booked == pytest.approx(billed, rel=0.05)
        record_property(f"a bad night for {agent}", f"booked ${booked:.4f}, billed ${billed:.4f}")
    assert provider.troubles["outage"] == 2
    record_property("its troubles", dict(provider.troubles))
