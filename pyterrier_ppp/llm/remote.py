"""Any OpenAI-compatible server."""

import os
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ..core.extras import require
from .protocol import Cache, Reply, cached


class _Secret:
    """Keeps a key out of reprs, tracebacks and dumps of attributes."""

    def __init__(self, value: str) -> None:
        self.reveal = lambda: value


@dataclass(eq=False, repr=False)
class OpenAILLM:
    """A chat model at ``base_url``. It is never saved with a predictor.

    Args:
        api_key: The default is $OPENAI_API_KEY for api.openai.com, and no key for any other server.
        retries: Further tries after a time-out, a 429 or a 5xx, with the client's back-off.
        options: Sent with each request, in place of the default temperature and token limit.
    """

    model: str
    base_url: str
    _: KW_ONLY
    api_key: Any = None
    concurrency: int = 8
    timeout: float = 60.0
    retries: int = 5
    options: dict[str, Any] = field(default_factory=lambda: {"temperature": 0, "max_tokens": 128})
    cache: Cache = True

    def __post_init__(self) -> None:
        url = urlsplit(self.base_url)
        if url.scheme not in ("http", "https") or url.username or url.query:
            raise ValueError("base_url= must be like 'http://localhost:8000/v1', with any key in api_key= instead.")
        if self.api_key is None and (url.scheme, url.hostname) == ("https", "api.openai.com"):
            self.api_key = os.environ.get("OPENAI_API_KEY")
        if not isinstance(self.api_key, _Secret):
            self.api_key = _Secret((self.api_key or "").strip() or "no-key")

    def __repr__(self) -> str:
        return f"OpenAILLM({self.model!r}, {self.base_url!r})"

    def generate(self, prompts: list[str]) -> list[Reply]:
        openai = require("openai", "openai")

        def complete(batch: list[str]) -> list[str]:
            messages = [{"role": "user", "content": batch[0]}]
            try:
                response = client.chat.completions.create(model=self.model, messages=messages, **self.options)
            except openai.OpenAIError as error:
                if getattr(error, "code", None) in ("content_filter", "content_policy_violation"):
                    return [""]
                cause = str(error).replace(self.api_key.reveal(), "***")  # servers quote the keys that they reject
            else:
                if getattr(response, "choices", None) is not None:
                    return [(response.choices[0].message.content or "").strip() if response.choices else ""]
                cause = "its reply is not a chat completion"
            raise ConnectionError(f"{self!r} failed: {cause}. Run again to go on from the replies in the cache.")

        with openai.OpenAI(
            base_url=self.base_url, api_key=self.api_key.reveal(), timeout=self.timeout, max_retries=self.retries
        ) as client:
            identity = [self.base_url.rstrip("/"), self.model, self.options]
            return cached(complete, prompts, identity, self.cache, 1, self.concurrency)
