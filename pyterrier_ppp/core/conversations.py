"""Prompts that are chat messages."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

#: Each has a "role" and a "content".
Messages: TypeAlias = list[dict[str, str]]
Prompt: TypeAlias = str | Messages


def _message(message: Any) -> dict[str, str]:
    if not (isinstance(message, Mapping) and isinstance(message.get("role"), str)):
        raise ValueError(f"A chat message is a dict with a 'role' and a 'content', not {message!r:.60}.")
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, Mapping) and "text" in part for part in content):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ValueError(f"The 'content' of a chat message must be text, not {content!r:.60}.")
    return {"role": message["role"], "content": content}


def as_messages(prompt: str | Sequence[Any], system: str | None = None) -> Messages:
    """A prompt as checked messages. ``system`` goes in front, unless they bring a system prompt of their own."""
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(map(_message, prompt))
    if not any(message["role"] == "user" for message in messages):
        raise ValueError("The chat messages have none with the role 'user', so they ask nothing.")
    needs_system = system and messages[0]["role"] not in ("system", "developer")
    return [{"role": "system", "content": str(system)}, *messages] if needs_system else messages


def _last_turn(messages: Messages) -> int:
    return max(i for i, message in enumerate(messages) if message["role"] == "user")


def question_of(prompt: Prompt) -> str:
    """The text, or the user's last message."""
    return prompt if isinstance(prompt, str) else prompt[_last_turn(prompt)]["content"]


def with_question(prompt: Prompt, text: str) -> Prompt:
    """The prompt with this text in place of what ``question_of`` gives."""
    if isinstance(prompt, str):
        return text
    turn = _last_turn(prompt)
    return [*prompt[:turn], {"role": "user", "content": text}, *prompt[turn + 1 :]]
