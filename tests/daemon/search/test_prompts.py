"""Prompts, from their templates and their data."""

import json

import pytest
from jinja2 import UndefinedError
from scripted_search import Climb

from hillclimbd.daemon.search.prompts import attempt_prompt, prompt_data
from hillclimbd.model.problem import ProblemText
from hillclimbd.model.prompt_templates import render
from hillclimbd.model.routes import Route

LIKE_A_TEMPLATE = "{{ 6 * 7 }} {% if %} {# <b> & #}"


def next_attempt(agent):
    climb = Climb(greedy={"drafts": 1})
    climb.play(1, report=LIKE_A_TEMPLATE, metrics={"items": 0.5})
    candidate = climb.tree.candidates[climb.start()[0]]
    route = Route(agent=agent, kind="direct" if agent == "openai" else "command")
    return climb.state, ProblemText(description=LIKE_A_TEMPLATE), candidate, route


def test_what_users_and_verifiers_write_stays_text():
    opening = attempt_prompt(*next_attempt("command")).rendered().opening
    assert opening.startswith(f"# Problem\n\n{LIKE_A_TEMPLATE}\n\n# Scoring\n\n")
    assert f"Metrics: items = 0.5\n\nThe verifier's report:\n\n{LIKE_A_TEMPLATE}\n\n#" in opening


@pytest.mark.parametrize("agent", ["command", "openai"])
def test_another_process_can_render_the_prompt_from_json(agent):
    attempt = next_attempt(agent)
    data, prompt = (
        json.loads(json.dumps(prompt_data(*attempt))),
        attempt_prompt(*attempt).rendered(),
    )
    assert (render("opening", **data), render("rules", **data)) == (prompt.opening, prompt.closing)
    assert ("fenced code block" in prompt.closing) == (agent == "openai")
    assert ("SEARCH" in render("rules", **data | {"is_short": False})) == (agent == "openai")


def test_a_missing_value_is_an_error():
    with pytest.raises(UndefinedError):
        render("repair")
