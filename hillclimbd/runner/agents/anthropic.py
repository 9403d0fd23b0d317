"""The `anthropic` agent: the Messages API."""

from typing import TYPE_CHECKING, Any, cast

from hillclimbd.model.routes import Usage
from hillclimbd.runner.agents.direct import Body, DirectModel
from hillclimbd.runner.agents.stream import ApiError, Stream

if TYPE_CHECKING:
    import httpx2
    from anthropic.types import RawMessageStreamEvent

_USAGE_KEYS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
}


class AnthropicModel(DirectModel):
    name = "anthropic"
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    sdk_module = "anthropic.resources.messages"

    async def request(self, http: "httpx2.AsyncClient", body: Body, stream: Stream) -> None:
        import anthropic

        route, key = stream.route, stream.key
        bearer = route.key_variable == "ANTHROPIC_AUTH_TOKEN"
        client = anthropic.AsyncAnthropic(
            api_key=None if bearer else key,
            auth_token=key if bearer else None,
            # The SDK adds the version, which people copy along from other tools.
            base_url=(route.base_url or "").removesuffix("/v1"),
            http_client=http,
            max_retries=0,
            timeout=None,
        )
        try:
            async with await client.messages.create(
                model=route.model or "",
                messages=cast(Any, stream.messages),
                max_tokens=stream.max_tokens,
                stream=True,
                extra_body=body,
            ) as events:
                stream.begin()
                async for event in events:
                    _take(event, stream)
        except anthropic.APIStatusError as error:
            # An error event in the midst of a stream comes with the stream's status.
            status = error.status_code if error.status_code >= 400 else None
            raise ApiError(status, error.body, error.response.headers) from None
        except anthropic.APIConnectionError as error:
            raise ApiError.of_connection(error) from None


def updated_usage(usage: Usage | None, reported: dict[str, Any]) -> Usage:
    """Each report of a stream replaces the counts that it has, and leaves the others."""
    counts = {ours: reported[key] for key, ours in _USAGE_KEYS.items() if reported.get(key)}
    return Usage.model_validate(dict(usage or Usage()) | counts)


def _take(event: "RawMessageStreamEvent", stream: Stream) -> None:
    if event.type == "message_start" and event.message.usage:
        stream.usage = updated_usage(None, dict(event.message.usage))
    elif event.type == "content_block_start" and event.content_block.type == "text":
        # Text blocks are joined as they are, unless that would run prose into a code fence.
        stream.at_block_start = True
        stream.add(event.content_block.text or "")
    elif event.type == "content_block_delta" and event.delta.type == "text_delta":
        stream.add(event.delta.text)
    elif event.type == "content_block_delta" and event.delta.type == "thinking_delta":
        stream.add(event.delta.thinking, thinking=True)
    elif event.type == "message_delta":
        stream.usage = updated_usage(stream.usage, dict(event.usage or {}))
        reason, details = event.delta.stop_reason, getattr(event.delta, "stop_details", None)
        stream.truncated = reason in ("max_tokens", "model_context_window_exceeded")
        if reason == "refusal":
            stream.refusal = getattr(details, "explanation", None) or "stop_reason: refusal"
        stream.finished = True
