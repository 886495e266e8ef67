"""The disk cache in front of every LLM. A reply is kept as soon as it has been paid for, and a failure never is."""

import contextlib
import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from more_itertools import chunked

from ..core.conversations import Prompt
from .protocol import Reply

#: True for the default file, False for none, or a file's path.
Cache = bool | str | os.PathLike[str]
#: This many failures in a row, none of them its prompt's own fault, are an outage, and stop the job.
OUTAGE = 8
#: The seconds to wait for another process that is writing to the cache.
_LOCK_SECONDS = 60
_CHARACTERS_A_TOKEN = 4
#: A text that ends with one of these words or marks was broken off, as was one this long that ends no sentence.
_DANGLING = re.compile(r"(?:[,:;(]|\s(?:a|an|the|and|or|but|of|to|in|on|at|by|for|with|from|is|are|was|were|that))$")
_WORDS_OF_A_SENTENCE = 12


@contextlib.contextmanager
def _database(cache: Cache) -> Iterator[sqlite3.Connection]:
    path: str | Path = ":memory:"
    if cache is not False:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pyterrier_ppp", "replies.sqlite")
        path = (default if cache is True else Path(cache)).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as database:
            database.execute("create table if not exists replies (key text primary key, reply text)")
            yield database
    except sqlite3.Error as error:
        raise OSError(
            f"The reply cache {path} failed: {error}. Free some space, or name another with cache=."
        ) from error


def _stored_reply(stored: Any, token_limit: int | None) -> Reply | None:
    """Releases up to 0.2.0 kept bare text, whatever had happened. It is used only if it looks whole."""
    if isinstance(stored, dict):
        logprobs = stored.get("logprobs")
        return Reply(stored["text"], stored["state"], logprobs=None if logprobs is None else tuple(logprobs))
    reply = Reply.of(stored)
    near_limit = token_limit is not None and len(stored) >= _CHARACTERS_A_TOKEN * token_limit * 3 / 4
    unfinished = len(reply.text.split()) >= _WORDS_OF_A_SENTENCE and reply.text[-1].isalnum()
    broken = not reply.text or stored.startswith("ERROR::") or _DANGLING.search(reply.text)
    return None if near_limit or unfinished or broken else reply


def _stored_form(reply: Reply) -> str:
    return json.dumps({"text": reply.text, "state": reply.state, "logprobs": reply.logprobs})


def cached(
    complete: Callable[[list[Any]], Iterable[Reply]],
    prompts: Sequence[Prompt],
    identity: Any,
    cache: Cache,
    *,
    token_limit: int | None,
    batch_size: int,
    concurrency: int = 1,
    needs_logprobs: bool = False,
) -> list[Reply]:
    """The replies, asking ``complete`` only for those that the model with this ``identity`` has not given before."""
    keys = [hashlib.sha256(json.dumps([identity, p], default=repr).encode()).hexdigest() for p in prompts]
    asked = dict(zip(keys, prompts, strict=True))
    with _database(cache) as database:
        rows = {key: database.execute("select reply from replies where key = ?", [key]).fetchone() for key in asked}
    known = {key: _stored_reply(json.loads(row[0]), token_limit) for key, row in rows.items() if row}
    replies = {key: r for key, r in known.items() if r is not None and not (needs_logprobs and r.logprobs is None)}
    stopped, failures_in_a_row = False, 0

    def work(batch: list[str]) -> None:
        nonlocal stopped, failures_in_a_row
        if stopped:
            return
        try:
            new = dict(zip(batch, complete([asked[key] for key in batch]), strict=True))
            replies.update(new)
            good = [(key, _stored_form(reply)) for key, reply in new.items() if reply.state != "failed"]
            with _database(cache) as database, database:
                database.executemany("replace into replies values (?, ?)", good)
            unexplained = [reply for reply in new.values() if reply.state == "failed" and not reply.prompt_at_fault]
            failures_in_a_row = 0 if good else failures_in_a_row + len(unexplained)
            if unexplained and failures_in_a_row >= OUTAGE:
                raise outage(unexplained[-1])
        except BaseException:
            stopped = True
            raise

    texts = {key: str(asked[key]) for key in asked.keys() - replies.keys()}
    batches = chunked(sorted(texts, key=lambda key: (len(texts[key]), texts[key])), batch_size)
    with ThreadPoolExecutor(concurrency) as pool:
        list((pool.map if concurrency > 1 else map)(work, batches))
    return [replies[key] for key in keys]


def outage(reply: Reply) -> ConnectionError:
    return ConnectionError(f"The LLM failed: {reply.cause}. Run again to go on from the replies in the cache.")
