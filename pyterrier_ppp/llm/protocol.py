"""The protocol of an LLM, and the disk cache in front of every one."""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from more_itertools import chunked

#: True for the default file, False for none, or a file's path.
Cache = bool | str | os.PathLike[str]


@dataclass
class Reply:
    """An empty or refused reply has no text."""

    text: str


class LLM(Protocol):
    """All that is asked of a language model. pyterrier_rag's backends are like this already."""

    def generate(self, prompts: list[str]) -> Sequence[Any]:
        """One object with a ``text`` attribute for each prompt."""


def fill(template: str, query: str) -> str:
    """Put the query in place of {query}. Braces anywhere else, the query included, stay text."""
    if "{query}" not in template:
        raise ValueError(f"The template {template!r} has no {{query}} in it.")
    return template.replace("{query}", query)


@contextlib.contextmanager
def _database(cache: Cache) -> Iterator[sqlite3.Connection]:
    path: str | Path = ":memory:"
    if cache is not False:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pyterrier_ppp", "replies.sqlite")
        path = (default if cache is True else Path(cache)).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute("create table if not exists replies (key text primary key, reply text)")
            yield database
    except sqlite3.Error as error:
        raise OSError(
            f"The reply cache {path} failed: {error}. Free some space, or name another with cache=."
        ) from error


def cached(
    complete: Callable[[list[str]], Iterable[str]],
    prompts: Sequence[str],
    identity: Any,
    cache: Cache,
    batch_size: int,
    concurrency: int = 1,
) -> list[Reply]:
    """Ask only what this model has not been asked before. Each batch is on disk as soon as it has been paid for."""
    keys = {p: hashlib.sha256(json.dumps([identity, p], default=repr).encode()).hexdigest() for p in prompts}
    with _database(cache) as database:
        rows = (
            (p, database.execute("select reply from replies where key = ?", [key]).fetchone())
            for p, key in keys.items()
        )
        replies = {prompt: json.loads(row[0]) for prompt, row in rows if row}
    failed = False

    def work(batch: list[str]) -> None:
        nonlocal failed
        if failed:
            return
        try:
            replies.update(zip(batch, complete(batch), strict=True))
            with _database(cache) as database, database:
                database.executemany(
                    "replace into replies values (?, ?)", [(keys[p], json.dumps(replies[p])) for p in batch]
                )
        except BaseException:
            failed = True
            raise

    batches = chunked(sorted(keys.keys() - replies.keys(), key=lambda prompt: (len(prompt), prompt)), batch_size)
    with ThreadPoolExecutor(concurrency) as pool:
        list((pool.map if concurrency > 1 else map)(work, batches))
    return [Reply(replies[prompt]) for prompt in prompts]


#: What tells one of pyterrier_rag's backends from another.
_BACKEND_SETTINGS = ("model_id", "max_input_length", "max_new_tokens", "api", "generation_args", "_generation_args")


def ask(llm: LLM, prompts: list[str]) -> list[str]:
    """The text of each reply. Another library's backend is cached too, if a ``model_id`` says which model it is."""
    if not callable(getattr(llm, "generate", None)):
        raise TypeError(
            f"llm= takes a ppp.HuggingFaceLLM, a ppp.OpenAILLM or a pyterrier_rag backend, not {type(llm)}."
        )

    def complete(batch: list[str]) -> list[str]:
        return [(reply.text or "").strip() for reply in llm.generate(batch)]

    if not prompts:
        return []
    if hasattr(llm, "cache") or not hasattr(llm, "model_id"):
        return complete(prompts)
    server = str(getattr(getattr(llm, "client", None), "base_url", ""))
    identity = [type(llm).__qualname__, server, [getattr(llm, name, None) for name in _BACKEND_SETTINGS]]
    return [reply.text for reply in cached(complete, prompts, identity, True, batch_size=16)]
