"""Runs whose agent is a direct model at the scripted server."""

import pytest
from scripted_model import Say

KEY = "sk-made-up-key-0123456789"
both_sdks = pytest.mark.parametrize("agent", ["openai", "anthropic"])


def program(text, **usage):
    return Say(f"Why.\n```python\n{text}\n```", **usage)


def edit(search, replace):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n"


def in_turn(model, *replies):
    """Give these replies first, and then the server's usual ones."""
    usual, first = model.script, dict(enumerate(replies, 1))
    model.script = lambda request: first.get(request.number) or usual(request)


def submit(lab, model, evaluations=1, agent="openai", jobs=1, **settings):
    stated = {"agent": agent, "model": "m", "base_url": f"{model.url}/v1"}
    stated |= {"concurrency.parallel_agents": jobs}
    stated |= {key.replace("__", "."): value for key, value in settings.items()}
    return lab.submit(None, evaluations, stated)


def failures(lab, run="latest"):
    return [event["failure"] for event in lab.events("attempt", run)]
