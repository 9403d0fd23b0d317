"""Asks a user's own strategy and templates, which the runner keeps in a confined process."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

import anyio

from hillclimbd.daemon.engine.run import Run
from hillclimbd.daemon.search import stop_conditions, user_strategy
from hillclimbd.daemon.search.next_attempt import next_attempt, seed_for
from hillclimbd.daemon.search.prompts import PromptDraft
from hillclimbd.daemon.services import StepSender
from hillclimbd.model.extension_steps import Choose, Render
from hillclimbd.model.rpc_calls import Call, Reply
from hillclimbd.model.search.candidate import Candidate
from hillclimbd.model.steps import Pinned, Prompt

_CANDIDATES_IN_A_STEP = 50


class Extensions:
    """One search's strategy and templates: the user's if it has any, or else ours."""

    def __init__(self, sender: StepSender, run: Run) -> None:
        self._sender = sender
        self._run = run
        self._search = run.state.searches[sender.search]
        self._known = 0
        self._turn = anyio.Lock(fast_acquire=True)

    def turn(self) -> AbstractAsyncContextManager[None]:
        """Hold it from a choice until its candidate is opened, so that the next one sees that."""
        settings = self._run.context.settings
        return self._turn if settings.strategy_file or settings.prompts else nullcontext()

    def guess(self) -> Candidate:
        return Candidate(next_attempt(self._run.state, self._search, self._progress))

    async def choose(self, floor: Pinned | None) -> Candidate:
        """`floor` holds the cores of the caller's slot, if that has any."""
        run, tree = self._run, self._search.tree
        if not (file := run.context.settings.strategy_file):
            return self.guess()
        while True:
            changes = tree.changed_since(self._known)
            told = changes[:_CANDIDATES_IN_A_STEP]
            question = user_strategy.question(
                tree, self._progress, seed_for(run.state, self._search)
            )
            step = partial(
                Choose,
                after=self._known,
                until=told[-1][1] if told else self._known,
                candidates=[user_strategy.describe(tree, each) for each, _ in told],
                question=question if told == changes else None,
            )
            reply = await self._send("strategy", step, floor)
            self._known = reply.known
            if reply.choice is not None:
                choice = user_strategy.read_choice(tree, reply.choice, file)
                return Candidate(next_attempt(run.state, self._search, self._progress, choice))

    async def render(self, draft: PromptDraft, floor: Pinned | None) -> Prompt:
        if not self._run.context.settings.prompts:
            return draft.rendered()
        step = partial(Render, templates=draft.templates, data=draft.data)
        return draft.with_texts(*await self._send("prompt", step, floor))

    @property
    def _progress(self) -> float:
        run = self._run
        return stop_conditions.progress(run.state, self._search.tree, run.clock.elapsed_s)

    async def _send(
        self, purpose: str, step: Callable[..., Call[Reply]], floor: Pinned | None
    ) -> Reply:
        """A caller that holds the floor reuses it, or it could deadlock behind a waiting lease."""
        step = partial(step, context=self._run.context, search=self._search.name)
        if floor:
            return await self._sender.send(step(on=floor))
        return await self._sender.run_chore(purpose, lambda on: step(on=on))
