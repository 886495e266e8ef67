"""A conversation as the token ids that a local model reads."""

import warnings
from typing import Any

from jinja2 import TemplateError

from ..core.conversations import Messages
from ..neural.tokens import PlainText

#: Stands for the text of each message while a chat template is filled in.
_PLACE = "PPPUSERTEXT"


class Chat:
    """The control tokens around the messages are tokenised apart from them, so that no message can forge any."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self.text = tokenizer, PlainText(tokenizer.backend_tokenizer.to_str())
        self._known: dict[tuple[str, ...], list[list[int]]] = {}
        #: Whether the chat template opens a reasoning block, so that the output begins inside it.
        self.reasons = bool(tokenizer.chat_template) and self._rendered(("user",))[-1].rstrip().endswith("<think>")

    def _rendered(self, roles: tuple[str, ...]) -> list[str]:
        if unknown := set(roles) - {"system", "developer", "user", "assistant", "tool"}:
            raise ValueError(f"A chat message has the unknown role {unknown.pop()!r:.40}.")
        chat = [{"role": role, "content": _PLACE} for role in roles]
        try:
            filled = str(self.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
        except TemplateError as error:
            raise ValueError(f"The model's chat template refuses messages with the roles {roles}: {error}") from None
        if filled.count(_PLACE) != len(roles):
            raise ValueError(f"The model's chat template does not show each of the messages with the roles {roles}.")
        return filled.split(_PLACE)

    def _gaps(self, roles: tuple[str, ...]) -> list[list[int]]:
        """The tokens before, between and after messages with these roles."""
        if roles not in self._known:
            if self.tokenizer.chat_template:
                gaps = [self.tokenizer.encode(part, add_special_tokens=False) for part in self._rendered(roles)]
            else:
                wrapped, [bare] = self.tokenizer.encode("a"), self.text.ids(["a"])
                start = wrapped.index(bare[0])
                gaps = [wrapped[:start], wrapped[start + len(bare) :]]
            self._known[roles] = gaps
        return self._known[roles]

    def ids(self, messages: Messages, limit: int) -> list[int]:
        """At most ``limit`` tokens. A model without a chat template reads the messages as paragraphs."""
        if not self.tokenizer.chat_template:
            messages = [{"role": "user", "content": "\n\n".join(message["content"] for message in messages)}]
        gaps = self._gaps(tuple(message["role"] for message in messages))
        pieces, room = self.text.ids([message["content"] for message in messages]), limit - sum(map(len, gaps))
        if room < 2 * len(pieces):
            raise ValueError("max_new_tokens= and the chat template leave no room for the prompt in the model's input.")
        if sum(map(len, pieces)) > room:
            warnings.warn(f"Prompts longer than the model's {room} tokens lost their middles.", stacklevel=1)
            # Short messages stay whole, and the long ones share what is left.
            for done, i in enumerate(sorted(range(len(pieces)), key=lambda i: len(pieces[i]))):
                if len(pieces[i]) > (share := room // (len(pieces) - done)):
                    pieces[i] = pieces[i][: share // 2] + pieces[i][-(share // 2) :]
                room -= len(pieces[i])
        return [token for gap, piece in zip(gaps, [*pieces, []], strict=True) for token in gap + piece]
