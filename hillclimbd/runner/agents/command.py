"""The `command` agent: any program of the user's."""

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.model.routes import MixEntry, Route
from hillclimbd.runner.agents.base import Agent, AgentCall, Variables


class CommandAgent(Agent):
    name = "command"
    kind = "command"
    settings = ("agent_command", "model")

    def route(self, stated: MixEntry, environment: Variables) -> Route:
        if not (stated.agent_command or "").strip():
            raise InvalidArgument("The command agent needs a command. Add --agent-command CMD.")
        return Route(agent=self.name, program=stated.agent_command, model=stated.model)

    async def write(self, job: AgentCall) -> None:
        route = job.step.route
        model = {"HILLCLIMB_MODEL": route.model} if route.model else {}
        environment = job.environment | job.plain_environment | model  # With `env`'s values.
        await job.run(["/bin/sh", "-c", route.program or ""], environment)
