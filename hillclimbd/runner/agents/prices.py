"""List prices, from the table that comes with genai-prices. Nothing is fetched."""

import functools
from contextlib import suppress

from hillclimbd.model.routes import Price

# Below every provider's threshold for dearer long prompts.
_SAMPLE_TOKENS = 100_000


@functools.cache
def list_price(model: str | None, base_url: str | None) -> Price | None:
    """Look the model up at its server's provider, or else at its maker."""
    if model is None:
        return None
    for url in dict.fromkeys([base_url, None]):
        with suppress(LookupError):
            return _price(model, url)
    return None


def _price(model: str, url: str | None) -> Price:
    import genai_prices

    def rate(**tokens: int) -> float:
        usage = genai_prices.Usage(**{kind: n * _SAMPLE_TOKENS for kind, n in tokens.items()})
        total = genai_prices.calc_price(usage, model, provider_api_url=url).total_price
        return float(total * 1_000_000 / _SAMPLE_TOKENS)

    # There, the input tokens include the cached ones.
    return Price(
        input=rate(input_tokens=1),
        output=rate(output_tokens=1),
        cache_read=rate(input_tokens=1, cache_read_tokens=1),
        cache_write=rate(input_tokens=1, cache_write_tokens=1),
    )
