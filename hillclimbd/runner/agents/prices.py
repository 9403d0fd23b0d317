"""List prices, from the table that comes with genai-prices. Nothing is fetched."""

import functools
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from hillclimbd.model.routes import SHORT_PROMPT_TOKENS, Price, Route, Usage

_LONG_PROMPT_TOKENS = 10_000_000
_HOURS_IN_A_WEEK = 168


def with_price(route: Route) -> Route:
    """Give it the list's prices, unless the user has stated one."""
    if route.price:
        return route
    short, long = (
        dearest_price(route.model, route.base_url, tokens)
        for tokens in (SHORT_PROMPT_TOKENS, _LONG_PROMPT_TOKENS)
    )
    return route.model_copy(update={"price": short, "long_prompt_price": long})


def cost_of(route: Route, request: Usage) -> float | None:
    """Return what one request costs now."""
    if price := route.stated_price:
        return price.of(request)
    return list_cost(route.model, route.base_url, request)


def list_cost(
    model: str | None, base_url: str | None, request: Usage, at: datetime | None = None
) -> float | None:
    """Look the model up at its server's provider, or else at its maker."""
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=request.sent,  # There, these include the cached ones.
        output_tokens=request.output,
        cache_read_tokens=request.cache_read,
        cache_write_tokens=request.cache_write,
    )
    for url in dict.fromkeys([base_url, None]) if model else ():
        with suppress(LookupError):
            found = genai_prices.calc_price(
                usage, model or "", provider_api_url=url, genai_request_timestamp=at
            )
            return float(found.total_price)
    return None


def dearest_price(model: str | None, base_url: str | None, prompt_tokens: int) -> Price | None:
    """Return the rates for a prompt of this length, at the dearest hour of the coming week."""
    cost = functools.partial(list_cost, model, base_url)
    prompt, now = Usage(input=prompt_tokens), datetime.now(UTC)
    if cost(prompt) is None:
        return None
    hours = (now + timedelta(hours=each) for each in range(_HOURS_IN_A_WEEK))
    at = max(hours, key=lambda hour: cost(prompt, hour) or 0.0)

    def rate(usage: Usage) -> float:
        return (cost(usage, at) or 0.0) * 1e6 / prompt_tokens

    return Price(
        input=rate(prompt),
        output=rate(prompt + Usage(output=prompt_tokens)) - rate(prompt),
        cache_read=rate(Usage(cache_read=prompt_tokens)),
        cache_write=rate(Usage(cache_write=prompt_tokens)),
    )
