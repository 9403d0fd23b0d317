"""The `openai` agent: chat completions, at OpenAI or at any server that speaks them."""

from typing import TYPE_CHECKING, Any, cast

from hillclimbd.model.routes import Usage
from hillclimbd.runner.agents.direct import Body, DirectModel
from hillclimbd.runner.agents.stream import ApiError, Stream

if TYPE_CHECKING:
    import httpx2
    from openai.types.chat import ChatCompletionChunk


class OpenAIModel(DirectModel):
    name = "openai"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    sdk_module = "openai.resources.chat"

    def parameters(self, stream: Stream) -> Body:
        # OpenAI's newer models take only the first name, and many other servers only the second.
        at_openai = stream.route.base_url == self.default_url
        limit = "max_completion_tokens" if at_openai else "max_tokens"
        return {limit: stream.max_tokens, "stream_options": {"include_usage": True}}

    async def request(self, http: "httpx2.AsyncClient", body: Body, stream: Stream) -> None:
        import openai

        route = stream.route
        account = stream.job.environment if route.key_variable else {}
        client = openai.AsyncOpenAI(
            api_key=stream.key,
            organization=account.get("OPENAI_ORG_ID"),
            project=account.get("OPENAI_PROJECT_ID"),
            base_url=route.base_url,
            http_client=http,
            max_retries=0,
            timeout=None,
        )
        try:
            async with await client.chat.completions.create(
                model=route.model or "",
                messages=cast(Any, stream.messages),
                stream=True,
                extra_body=body,
            ) as chunks:
                stream.begin()
                async for chunk in chunks:
                    _take(chunk, stream)
                headers = chunks.response.headers
                if "json" in headers.get("content-type", "") and not stream.pieces:
                    raise ApiError(400, "the server does not stream its replies", {})
                # Not every server gives a finish reason. With this framing, a cut is an error.
                stream.finished |= "chunked" in headers.get("transfer-encoding", "")
        except openai.APIStatusError as error:
            raise ApiError(error.status_code, error.body, error.response.headers) from None
        except openai.APIConnectionError as error:
            raise ApiError.of_connection(error) from None
        except openai.APIError as error:  # An error event in the midst of a stream.
            code = str(error.code)
            raise ApiError(int(code) if code.isdigit() else 500, error.body, {}) from None


def _take(chunk: "ChatCompletionChunk", stream: Stream) -> None:
    """The SDK validates nothing, and other servers leave out what OpenAI always sends."""
    for choice in chunk.choices or ():
        for name in "reasoning_content", "reasoning", "content":
            text = getattr(choice.delta, name, None)
            if isinstance(text, list):
                text = "".join(part.get("text", "") for part in text)
            if isinstance(text, str):
                stream.add(text, thinking=name != "content")
        stream.finished |= bool(choice.finish_reason)
        stream.truncated |= choice.finish_reason == "length"
        if (
            said := getattr(choice.delta, "refusal", None)
        ) or choice.finish_reason == "content_filter":
            stream.refusal = (
                (stream.refusal or "") + said if said else stream.refusal or "content_filter"
            )
    if used := chunk.usage:
        sent = used.prompt_tokens or 0
        read, written = (
            getattr(used.prompt_tokens_details, name, 0) or 0
            for name in ("cached_tokens", "cache_write_tokens")
        )
        # Gemini counts thinking in the total, and not among the completion's tokens.
        output = max(used.completion_tokens or 0, (used.total_tokens or 0) - sent)
        fresh = max(sent - read - written, 0)
        stream.usage = Usage(input=fresh, cache_read=read, cache_write=written, output=output)
        # OpenRouter says what it charged. With a key of the user's own, that is only its fee.
        if isinstance(cost := getattr(used, "cost", None), float) and 0 < cost < 1e6:
            stream.cost_usd = None if getattr(used, "is_byok", False) else cost
        stream.finished |= not chunk.choices
