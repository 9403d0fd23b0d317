"""Which agent and model write a candidate: the settings, and the routes resolved from them."""

from collections.abc import Mapping
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from hillclimbd.model.base import Model, inline_yaml

AgentOperator = Literal["draft", "debug", "improve", "ensemble"]
# All that code outside an agent's own file needs to know about it:
#   blind    a free program that does not read its prompt, so it cannot draft or debug
#   command  a program that reads its prompt, and whose model and cost are not known to us
#   coding   a program that calls a model, and edits the files with its tools
#   direct   one request to a model, made by the runner itself
AgentKind = Literal["blind", "command", "coding", "direct"]
KINDS_WITH_MODEL: tuple[AgentKind, ...] = ("coding", "direct")
# Some models cost more from a length of prompt that is above this.
SHORT_PROMPT_TOKENS = 100_000


class Usage(Model):
    """Token counts. The four kinds do not overlap."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    @property
    def sent(self) -> int:
        return self.total - self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{kind: count + getattr(other, kind) for kind, count in self})

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(**{kind: max(count - getattr(other, kind), 0) for kind, count in self})


class Price(Model):
    """Dollars for a million tokens. Cached tokens cost as much as others unless stated."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)

    def of(self, usage: Usage) -> float:
        rates = {kind: self.input if rate is None else rate for kind, rate in self}
        return float(sum(count * rates[kind] for kind, count in usage) / 1e6)


class RouteSettings(Model):
    agent: str | None = None
    agent_command: str | None = None
    agent_auth: Literal["auto", "subscription", "api-key"] | None = None
    model: str | None = Field(default=None, min_length=1, coerce_numbers_to_str=True)
    base_url: str | None = None
    api_key_env: str | None = None
    price: Annotated[Price | None, BeforeValidator(inline_yaml)] = None

    @field_validator("agent_auth", mode="before")
    @classmethod
    def _no_reseller(cls, auth: object) -> object:
        if auth == "openrouter":
            raise ValueError(
                "an agent cannot be billed through OpenRouter here; remove this, and use --agent"
                " openai --base-url https://openrouter.ai/api/v1"
            )
        return auth

    @field_validator("agent", mode="before")
    @classmethod
    def _registered(cls, name: object, info: ValidationInfo) -> object:
        """Only the runner has the registry of agents, and passes its lookup as the context."""
        return info.context(name) if info.context and name is not None else name

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        parts = urlsplit(url or "http://unset")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("should be a URL such as http://localhost:11434/v1")
        if parts.username or parts.query:
            raise ValueError("is stored, so it must hold no login or query; use api_key_env")
        return url and url.rstrip("/")

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not name.isidentifier():
            raise ValueError("should be the name of a variable, not the key itself")
        return name


class MixEntry(RouteSettings):
    weight: float = Field(default=1.0, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: object) -> object:
        return {"model": value} if isinstance(value, str) else value


class Mix(RouteSettings):
    models: Annotated[list[MixEntry], BeforeValidator(inline_yaml)] = Field(default_factory=list)


class Routing(Model):
    default: Mix = Mix()
    draft: Mix = Mix()
    debug: Mix = Mix()
    improve: Mix = Mix()
    ensemble: Mix = Mix()


def flatten(*levels: Mix) -> list[MixEntry]:
    """Combine levels, the most general first, into the entries that are to be mixed."""
    common: dict[str, object] = {}
    entries: list[MixEntry] = []
    for level in levels:
        if level.models or level.model or level.agent not in (None, common.get("agent")):
            entries = level.models
        common = _refine(common, level)
    return [
        MixEntry.model_validate(_refine(common, entry) | {"weight": entry.weight})
        for entry in entries or [MixEntry()]
    ]


def _refine(general: dict[str, object], specific: RouteSettings) -> dict[str, object]:
    stated = {
        key: value
        for key in RouteSettings.model_fields
        if (value := getattr(specific, key)) is not None
    }
    if "agent_command" in stated and general:
        stated.setdefault("agent", "command")
    outdated = outdated_keys(general, stated)
    return {key: value for key, value in general.items() if key not in outdated} | stated


def outdated_keys(general: Mapping[str, object], specific: Mapping[str, object]) -> tuple[str, ...]:
    """Return the keys that are not inherited, because `specific` changes the agent or model."""

    def changes(key: str) -> bool:
        return general.get(key) is not None and specific.get(key, general[key]) != general[key]

    if changes("agent"):
        return "model", "models", "base_url", "api_key_env", "price"
    return ("price",) if changes("model") else ()


class Route(Model):
    """One agent and model of a mix, with the program and the credential found for it."""

    agent: str
    kind: AgentKind = "command"
    weight: float = 1.0
    model: str | None = None
    base_url: str | None = None
    # The command line of `command`, or the path of a coding agent.
    program: str | None = None
    # The calls are paid for through one of these, or neither.
    key_variable: str | None = None
    login_file: str | None = None
    # Equal for routes that share a provider's rate limit. It does not reveal the key.
    credential: str = ""
    payer: str | None = None
    subscription: bool = False
    # False if only the problem named its server or its key. Format 1 did not record that.
    user_named: bool | None = None
    # The user's own. Or else the price list's at its dearest hour, for short prompts and for long
    # ones; each request is then booked at the price that it had.
    price: Price | None = None
    long_prompt_price: Price | None = None
    reports_cost: bool = False

    @property
    def stated_price(self) -> Price | None:
        return None if self.long_prompt_price else self.price

    def most_cost(self, sent: int, received: int) -> float:
        """A provider may cache a prompt unasked, and charge more for that."""
        price = (sent > SHORT_PROMPT_TOKENS and self.long_prompt_price) or self.price
        assert price
        usages = Usage(input=sent, output=received), Usage(cache_write=sent, output=received)
        return max(map(price.of, usages))

    @property
    def direct(self) -> bool:
        return self.kind == "direct"

    @property
    def uses_model(self) -> bool:
        return self.kind in KINDS_WITH_MODEL

    @property
    def label(self) -> str:
        return f"{self.agent} {self.model}" if self.model else self.agent


Routes = dict[AgentOperator, list[Route]]


def all_direct(routes: Routes) -> bool:
    """Whether no agent is a process, which would need a core."""
    return all(route.direct for mix in routes.values() for route in mix)


def distinct(routes: Routes) -> list[Route]:
    return list(dict.fromkeys(route for mix in routes.values() for route in mix))
