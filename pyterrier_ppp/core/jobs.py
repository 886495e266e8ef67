"""What a job has computed, kept until it ends, so that no fold, measure or retriever computes it again.

A value is filed under the object that computed it, which must never change, and under a digest of all its other
inputs. So no key can go stale. Outside a job nothing is kept.
"""

import contextlib
import hashlib
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .processes import world

T = TypeVar("T")
R = TypeVar("R")
DEFAULT_MEGABYTES = 1024
#: What an entry takes beside its value: its key, its place in a table, and the headers of its objects.
_ENTRY_BYTES = 500


@dataclass
class _Shelf:
    """One owner's values. For each setting and input: the value, and the seconds that it took."""

    tables: dict[Hashable, dict[bytes, tuple[Any, float]]] = field(default_factory=dict)
    size: int = 0


@dataclass
class _Job:
    limit: float
    #: An owner's shelf goes when the owner does, as a model that was fine-tuned for one fold soon will.
    shelves: weakref.WeakKeyDictionary[Any, _Shelf] = field(default_factory=weakref.WeakKeyDictionary)
    seconds_saved: float = 0.0


_job: ContextVar[_Job | None] = ContextVar("job", default=None)


@contextlib.contextmanager
def job(megabytes: float = DEFAULT_MEGABYTES) -> Iterator[None]:
    """Within this block, a model reads each input once, however many predictors and calls need it.

    ``compare``, ``cross_validate``, ``tune``, ``estimate``, an ``Ensemble``, a ``Route`` and a ``Select`` are jobs
    already. A job belongs to one thread, and one inside another is a part of it.

    Args:
        megabytes: The most that is kept. Once that is full, further inputs are read each time. 0 keeps nothing.

    Returns:
        A context manager.

    Example:
        >>> results = [{"qid": "1", "query": "who wrote Emma", "docno": "a", "rank": 0, "text": "Jane Austen did."}]
        >>> with ppp.job():
        ...     values = [ppp.NNQPP(measure=measure).predict(results) for measure in ("nDCG@10", "RR@10")]
    """
    token = _job.set(_job.get() or _Job(megabytes * 2**20))
    try:
        yield
    finally:
        _job.reset(token)


class Call:
    """One call into this package, during which the user's code cannot change the objects that it passed."""


_call: ContextVar[Call | None] = ContextVar("call", default=None)


@contextlib.contextmanager
def own_job() -> Iterator[None]:
    """A job that is one call of ours."""
    token = _call.set(_call.get() or Call())
    try:
        with job():
            yield
    finally:
        _call.reset(token)


def present_call() -> Call | None:
    """The owner for values that come from another library's object, which could change at any other time."""
    return _call.get()


def cold_clock() -> float:
    """Seconds on a clock that also counts the time which reuse has spared, so that timings do not flatter."""
    current = _job.get()
    return time.perf_counter() + (current.seconds_saved if current else 0.0)


def in_a_job() -> bool:
    """Processes that share a fit must ask one another for the same inputs, so they keep nothing."""
    return _job.get() is not None and world()[1] == 1


def _key(item: Any) -> bytes:
    return hashlib.blake2b(ascii(item).encode(), digest_size=16).digest()


def _size(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    return len(value) if isinstance(value, str) else getattr(value, "nbytes", 32)


def once_each(
    owner: Any,
    setting: Hashable,
    items: Sequence[T],
    compute: Callable[[list[T]], Sequence[R]],
    also: Sequence[Hashable] = (),
) -> list[R]:
    """``compute(items)``, which gives one value an item. Within a job it gets only the items that are new.

    The ``repr`` of an item must show all that is in it. Values that were computed under the settings ``also`` will do.
    """
    if (current := _job.get()) is None or owner is None or not in_a_job():
        return list(compute(list(items)))
    shelf = current.shelves.setdefault(owner, _Shelf())
    tables = [shelf.tables.setdefault(name, {}) for name in (setting, *also)]
    keys = list(map(_key, items))
    found = {key: table[key] for table in reversed(tables) for key in keys if key in table}
    current.seconds_saved += sum(seconds for _, seconds in found.values())
    if new := {key: item for key, item in zip(keys, items, strict=True) if key not in found}:
        start = cold_clock()
        values = compute(list(new.values()))
        seconds = (cold_clock() - start) / len(new)
        room = current.limit - sum(other.size for other in current.shelves.values())
        for key, value in zip(new, values, strict=True):
            found[key] = value, seconds
            if (room := room - (size := _size(value) + _ENTRY_BYTES)) >= 0:
                tables[0][key], shelf.size = found[key], shelf.size + size
    return [found[key][0] for key in keys]
