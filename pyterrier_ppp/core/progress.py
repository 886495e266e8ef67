"""Progress bars."""

import sys
from collections.abc import Iterable
from typing import TypeVar

import pyterrier as pt

from .processes import is_first

T = TypeVar("T")
#: By default, a bar appears only once its step has taken this many seconds.
DELAY = 3.0
#: By default, a step with fewer parts gets no bar, as it would have nothing to show.
_FEW_PARTS = 2


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def progress(parts: Iterable[T], step: str, total: int, verbose: bool | None) -> Iterable[T]:
    """Show how far a step has come: always (True), never (False), or if it is long and a person is watching (None)."""
    if verbose is False or not is_first() or (verbose is None and (total < _FEW_PARTS or not _is_watched())):
        return parts
    return pt.tqdm(parts, desc=step, total=total, leave=False, delay=0 if verbose else DELAY)
