"""Asking any LLM, ours or another library's, and reporting the replies that did not come whole."""

import inspect
import warnings
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from ..core.conversations import Prompt
from .cache import cached, outage
from .protocol import LLM, Reply

#: What tells one of pyterrier_rag's backends from another.
_BACKEND_SETTINGS = ("model_id", "max_input_length", "max_new_tokens", "api", "generation_args", "_generation_args")
_BATCH_SIZE = 16
#: The queries that a warning names.
_NAMED = 10


def _as_reply(output: Any, has_limit: bool) -> Reply:
    """pyterrier_rag's backends return their errors as text."""
    if isinstance(output, Reply):
        return output
    text = output.text or ""
    if text == "ERROR::response_filtered":
        return Reply("", "refused")
    if text.startswith("ERROR::") or getattr(output, "state", None) == "failed":
        return Reply("", "failed", f"it returned {text!r}", prompt_at_fault=text == "ERROR::reduce_length")
    # They do not say why a reply ended. One with no text has most often spent its limit on hidden reasoning.
    state: Any = getattr(output, "state", "cut off" if has_limit and not text.strip() else "whole")
    # For each step they give the best few tokens' log-probabilities, and greedy decoding took the best of those.
    steps = getattr(output, "logprobs", None)
    has_steps = isinstance(steps, list) and steps and all(isinstance(step, dict) and step for step in steps)
    return Reply.of(text, state, [max(step.items(), key=itemgetter(1)) for step in steps or ()] if has_steps else None)


def ask(llm: LLM, prompts: Sequence[Prompt], logprobs: bool = False) -> list[Reply]:
    """One reply a prompt. Some may have failed, but if all have, that is an error.

    ``logprobs`` asks for those too, where the LLM can give them.
    Another library's backend is cached too, if a ``model_id`` says which model it is.
    """
    if not callable(getattr(llm, "generate", None)):
        raise TypeError(
            f"llm= takes a ppp.HuggingFaceLLM, a ppp.OpenAILLM or a pyterrier_rag backend, not {type(llm)}."
        )

    limit = getattr(llm, "max_new_tokens", None)
    logprobs = logprobs and getattr(
        llm, "supports_logprobs", "return_logprobs" in inspect.signature(llm.generate).parameters
    )
    options = {"return_logprobs": True} if logprobs else {}

    def complete(batch: list[Prompt]) -> list[Reply]:
        return [_as_reply(output, limit is not None) for output in llm.generate(batch, **options)]

    if not prompts:
        return []
    if hasattr(llm, "cache") or not hasattr(llm, "model_id"):
        replies = complete(list(prompts))
    else:
        server = str(getattr(getattr(llm, "client", None), "base_url", ""))
        identity = [type(llm).__qualname__, server, [getattr(llm, name, None) for name in _BACKEND_SETTINGS]]
        replies = cached(
            complete, prompts, identity, True, token_limit=limit, batch_size=_BATCH_SIZE, needs_logprobs=logprobs
        )
    if all(reply.state == "failed" for reply in replies):
        raise outage(replies[0])
    return replies


def report(
    qids: Sequence[Any], replies: Sequence[Reply], consequence: str, usable: Sequence[bool] | None = None
) -> None:
    """Warn of the replies that failed, and of those that were cut off before they became ``usable``."""
    remedies = {
        "failed": "Run again to ask only for those.",
        "cut off": "Raise max_new_tokens=, or max_tokens in options=, to ask again.",
    }
    outcomes = list(zip(qids, replies, usable or [reply.state != "failed" for reply in replies], strict=True))
    for state, remedy in remedies.items():
        if bad := {qid: reply for qid, reply, fine in outcomes if reply.state == state and not fine}:
            named = ", ".join(map(repr, list(bad)[:_NAMED])) + ", ..." * (len(bad) > _NAMED)
            cause = next(iter(bad.values())).cause
            warnings.warn(
                f"The replies for {len(bad):,} of {len(set(qids)):,} queries {'were ' * (state == 'cut off')}{state}"
                f"{cause and f' ({cause})'}, so those queries {consequence}: {named}. {remedy}",
                stacklevel=3,
            )
