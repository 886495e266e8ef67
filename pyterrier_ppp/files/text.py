"""Reading a file as text, and naming the file in any error."""

import contextlib
import csv
import os
import warnings
import zlib
from collections.abc import Iterator

import pandas as pd
import pyterrier as pt

FilePath = str | os.PathLike[str]
MAX_LINE = 10_000_000
_BLOCK = 1 << 20


@contextlib.contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Errors inside become one ValueError that begins with the file's name."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop a row's extra fields
            yield
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    except (ValueError, EOFError, zlib.error, csv.Error, pd.errors.ParserWarning) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None


def read_text(path: FilePath) -> str:
    """The text of a file, compressed or not, without the blank lines at its start."""
    blocks: list[str] = []
    with pt.io.autoopen(os.fspath(path), "rt", encoding="utf-8-sig") as file:
        while block := file.read(_BLOCK):
            # A whole JSON document is often one line.
            is_json = (blocks or [block])[0].lstrip().startswith(("{", "["))
            rest = file.readline(-1 if is_json else MAX_LINE)
            if not is_json and len(block) - block.rfind("\n") + len(rest) > MAX_LINE:
                raise ValueError(f"A line is longer than the limit of {MAX_LINE:,} characters.")
            blocks += [block, rest]
    text = "".join(blocks).lstrip("\n ")
    if not text.strip() or "\0" in text:
        raise ValueError(
            "It holds NUL characters, as UTF-16 does. Save it as UTF-8." if "\0" in text else "It is empty."
        )
    return text


def first_lines(text: str, count: int) -> list[str]:
    """Up to ``count`` lines, without copying the rest of a large text."""
    end = -1
    for _ in range(count):
        if (end := text.find("\n", end + 1)) < 0:
            return text.split("\n")
    return text[:end].split("\n")
