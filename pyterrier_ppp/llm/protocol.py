"""What is asked of a language model, and what its replies are."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ..core.conversations import Prompt, as_messages

#: A reply is "whole", was "cut off" by the token limit, was "refused" by the model or a filter, or "failed" to come.
State = Literal["whole", "cut off", "refused", "failed"]
_REASONING_STARTS = re.compile(r"^\s*(?:<(?:think|thinking|thought|reasoning)>|\[THINK\]|<\|channel\|>analysis)", re.I)
_REASONING_ENDS = re.compile(
    r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>", re.I
)


@dataclass(frozen=True)
class Reply:
    """``text`` is what the model said after any reasoning. A refused or failed reply has none."""

    text: str
    state: State = "whole"
    #: Why it failed, and whether that was this prompt's own fault, as when it is too long.
    cause: str = ""
    prompt_at_fault: bool = False
    #: The log-probability of each token of ``text``, if the model gave them.
    logprobs: tuple[float, ...] | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls, output: str | None, state: State = "whole", tokens: Sequence[tuple[str, float]] | None = None
    ) -> "Reply":
        """The reply in a model's output. Reasoning that never ends shows that the output was cut off.

        ``tokens`` has the text and the log-probability of each token of the output.
        """
        # A chat template may open the reasoning itself, so the output can have an end without a start.
        text = _REASONING_ENDS.split(output or "")[-1]
        if _REASONING_STARTS.match(text):
            return cls("", "cut off", logprobs=None if tokens is None else ())
        return cls(text.strip(), state, logprobs=None if tokens is None else _after_reasoning(tokens))


def _after_reasoning(tokens: Sequence[tuple[str, float]]) -> tuple[float, ...]:
    whole = "".join(text for text, _ in tokens)
    *reasoning, answer = _REASONING_ENDS.split(whole)
    start = len(whole) - len(answer.lstrip()) if reasoning else -1
    ends = itertools.accumulate(len(text) for text, _ in tokens)
    return tuple(float(value) for (_, value), end in zip(tokens, ends, strict=True) if end > start)


def cache_form(prompt: Prompt, system: str | None) -> Prompt:
    """The whole prompt, as one text if it is only one user's message."""
    messages = as_messages(prompt, system)
    return messages[0]["content"] if len(messages) == 1 else messages


class LLM(Protocol):
    """All that is asked of a language model. pyterrier_rag's backends are like this already."""

    def generate(self, prompts: list[Any]) -> Sequence[Any]:
        """Answer prompts.

        Args:
            prompts: Plain texts. They are lists of chat messages only where the queries have ``qmessages``.

        Returns:
            One object with a ``text`` attribute for each prompt. It may also have a ``state``: "whole", "cut off",
            "refused" or "failed".
        """


def fill(template: str, **values: str) -> str:
    """Put each value in place of its {name}. Braces anywhere else, those in the values included, stay text."""
    if "{query}" not in template:
        raise ValueError(f"The template {template!r} has no {{query}} in it.")
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), template)
