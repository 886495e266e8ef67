"""Any OpenAI-compatible server."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ..core.conversations import Prompt, as_messages
from ..core.extras import require
from .cache import Cache, cached
from .protocol import Reply, cache_form

DEFAULT_OPTIONS = {"temperature": 0, "max_tokens": 128}
#: A reasoning model's hidden reasoning counts towards its limit, so the default limit would leave it no answer.
REASONING_TOKENS = 8192
#: The HTTP statuses that blame one prompt, and those that no other prompt would escape.
_BAD_PROMPT, _BAD_SETUP = (400, 413, 422), (401, 403, 404, 405)


class _Secret:
    """Keeps a key out of reprs, tracebacks and dumps of attributes."""

    def __init__(self, value: str) -> None:
        self.reveal = lambda: value


def _without_rejected(options: dict[str, Any], error: Any) -> dict[str, Any]:
    """OpenAI's reasoning models take ``max_completion_tokens`` for ``max_tokens``, and only their own temperature.

    Those and some other servers give no log-probabilities, and refuse a request for them.
    """
    message = str(error).lower()
    if getattr(error, "status_code", None) in (400, 403, 422) and "logprobs" in options and "logprobs" in message:
        return {k: v for k, v in options.items() if k != "logprobs"}
    if getattr(error, "status_code", None) != 400 or not ("unsupported" in message or "not support" in message):
        return options
    if "max_tokens" in options and "max_tokens" in message:
        limit = REASONING_TOKENS if options["max_tokens"] == DEFAULT_OPTIONS["max_tokens"] else options["max_tokens"]
        return {k: v for k, v in options.items() if k != "max_tokens"} | {"max_completion_tokens": limit}
    return {k: v for k, v in options.items() if k != "temperature" or k not in message}


def _reply_in(response: Any) -> Reply:
    if not getattr(response, "choices", None):
        return Reply("", "failed", "its reply is not a chat completion")
    choice = response.choices[0]
    if choice.finish_reason == "content_filter" or getattr(choice.message, "refusal", None):
        return Reply("", "refused")
    if choice.finish_reason in ("error", "abort"):
        return Reply("", "failed", f"its finish_reason is {choice.finish_reason!r}")
    given = getattr(getattr(choice, "logprobs", None), "content", None)
    tokens = [(token.token, token.logprob) for token in given] if given else None
    return Reply.of(choice.message.content, "cut off" if choice.finish_reason == "length" else "whole", tokens)


@dataclass(eq=False, repr=False)
class OpenAILLM:
    """A chat model on an OpenAI-compatible server. It needs the ``openai`` extra, and is never saved with a predictor.

    Args:
        model: The server's name for the model.
        base_url: The server, such as "http://localhost:8000/v1". For Azure, keep the "?api-version=" part.
        system: The system prompt, for prompts that bring none of their own.
        api_key: The default is $OPENAI_API_KEY for api.openai.com, and no key for any other server.
        concurrency: The requests that are sent at once.
        timeout: The seconds to wait for one reply.
        retries: Further tries after a time-out, a 429 or a 5xx, with the client's back-off.
        options: Sent with each request, in place of the default temperature of 0 and limit of 128 tokens. Where a
            reasoning model rejects those two, it gets its own temperature and a limit of 8,192. With
            ``"logprobs": True``, ``Confidence`` need not ask a second time.
        cache: True keeps replies in the user's cache folder, a path keeps them in that file, and False keeps none.
    """

    model: str
    base_url: str
    _: KW_ONLY
    system: str | None = None
    api_key: Any = None
    concurrency: int = 8
    timeout: float = 60.0
    retries: int = 5
    options: dict[str, Any] = field(default_factory=DEFAULT_OPTIONS.copy)
    cache: Cache = True

    def __post_init__(self) -> None:
        url = urlsplit(self.base_url)
        parameters = dict(parse_qsl(url.query, keep_blank_values=True))
        if url.scheme not in ("http", "https") or url.username or parameters.keys() - {"api-version"}:
            raise ValueError("base_url= must be like 'http://localhost:8000/v1', with any key in api_key= instead.")
        if self.api_key is None and (url.scheme, url.hostname) == ("https", "api.openai.com"):
            self.api_key = os.environ.get("OPENAI_API_KEY")
        if not isinstance(self.api_key, _Secret):
            self.api_key = _Secret((self.api_key or "").strip() or "no-key")

    def __repr__(self) -> str:
        return f"OpenAILLM({self.model!r}, {self.base_url!r})"

    def _client(self) -> Any:
        url = urlsplit(self.base_url)
        return require("openai", "openai").OpenAI(
            # Azure shows the whole address of the request, which the client would add to.
            base_url=url._replace(query="", path=url.path.removesuffix("/chat/completions")).geturl(),
            default_query=dict(parse_qsl(url.query)),
            default_headers={"api-key": self.api_key.reveal()} if url.query else None,
            api_key=self.api_key.reveal(),
            timeout=self.timeout,
            max_retries=self.retries,
        )

    def _reply_to_error(self, error: Any) -> Reply:
        if getattr(error, "code", None) in ("content_filter", "content_policy_violation"):
            return Reply("", "refused")
        cause = f"{self!r}: {error}".replace(self.api_key.reveal(), "***")  # servers quote the keys that they reject
        return Reply("", "failed", cause, prompt_at_fault=getattr(error, "status_code", None) in _BAD_PROMPT)

    def generate(self, prompts: Sequence[Prompt], return_logprobs: bool = False) -> list[Reply]:
        """Answer prompts, asking the server only for those that the cache lacks.

        Args:
            prompts: Plain texts, each sent as one user's message, or lists of chat messages.
            return_logprobs: Whether to ask for log-probabilities, which not every server gives.

        Returns:
            For each prompt, a reply with ``text`` and ``state``. One prompt that fails does not stop the others.
        """
        openai = require("openai", "openai")
        accepted = asked = self.options | {"logprobs": True} if return_logprobs else self.options

        def complete(batch: list[Prompt]) -> list[Reply]:
            nonlocal accepted
            messages, sent = as_messages(batch[0]), accepted
            try:
                return [_reply_in(client.chat.completions.create(model=self.model, messages=messages, **sent))]
            except openai.OpenAIError as error:
                reply, options = self._reply_to_error(error), _without_rejected(sent, error)
                hopeless = getattr(error, "status_code", None) in _BAD_SETUP
            if options != sent:
                accepted = options
                return complete(batch)
            if hopeless:  # raised out here, so that the server's own message, with the key, is not attached
                raise ConnectionError(f"The server refused the request: {reply.cause}")
            return [reply]

        with self._client() as client:
            identity = [self.base_url.rstrip("/"), self.model, asked]
            limit = self.options.get("max_tokens") or self.options.get("max_completion_tokens")
            whole = [cache_form(prompt, self.system) for prompt in prompts]
            return cached(
                complete, whole, identity, self.cache, token_limit=limit, batch_size=1, concurrency=self.concurrency
            )
