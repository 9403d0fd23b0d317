"""The `command` agent: any program of the user's."""

from hillclimb_client.errors import InvalidArgument
from hillclimbd.agents.base import Bench, Variables
from hillclimbd.model.routes import MixEntry, Route


class CommandAgent:
    def route(self, stated: MixEntry, environment: Variables) -> Route:
        if not (stated.agent_command or "").strip():
            raise InvalidArgument("The command agent needs a command. Add --agent-command CMD.")
        return Route(agent="command", program=stated.agent_command, model=stated.model)

    async def write(self, bench: Bench) -> None:
        route = bench.step.route
        model = {"HILLCLIMB_MODEL": route.model} if route.model else {}
        environment = bench.environment | bench.plain_environment | model  # With `env`'s values.
        await bench.run(["/bin/sh", "-c", route.program or ""], environment)
