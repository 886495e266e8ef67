"""From a file as people save it to a table of text. pandas parses; this checks what goes in and comes out."""

import contextlib
import csv
import io
import json
import os
import re
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyterrier as pt

from ..core.frames import Queries, id_strings, object_array

FilePath = str | os.PathLike[str]
MAX_LINE = 10_000_000
_IDS = ("qid", "docno", "qgroup")
_TEXT = (*_IDS, "query", "text", "qanswer")
_LISTS = ("qvariations", "gold_answer")
_NUMBERS = ("score", "rank", "label")
_ALIASES = {
    **dict.fromkeys(("query_id", "queryid", "topic", "topic_id"), "qid"),
    **dict.fromkeys(("doc_id", "corpus_id"), "docno"),
    **dict.fromkeys(("relevance", "rel"), "label"),
}


@contextlib.contextmanager
def naming(path: FilePath) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop a row's extra fields
            yield
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    except (ValueError, EOFError, zlib.error, csv.Error, pd.errors.ParserWarning) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None


def read_text(path: FilePath) -> str:
    blocks = []
    with pt.io.autoopen(os.fspath(path), "rt", encoding="utf-8-sig") as file:
        while block := file.read(1 << 20):
            rest = file.readline(MAX_LINE)
            if len(block) - block.rfind("\n") + len(rest) > MAX_LINE:
                raise ValueError(f"A line is longer than the limit of {MAX_LINE:,} characters.")
            blocks += [block, rest]
    text = "".join(blocks).lstrip("\n \t")
    if not text or "\0" in text:
        raise ValueError("It holds NUL characters, as UTF-16 does. Save it as UTF-8." if text else "It is empty.")
    return text


def _first_line(text: str) -> str:
    return text[: text.find("\n")] if "\n" in text else text


def _name(header: Any) -> str:
    """One of our column names, however it is spelt. Other headers stay as they are."""
    plain = re.sub(r"[\s-]+", "_", str(header).strip().strip('"').strip().lower())
    plain = _ALIASES.get(plain, plain)
    return plain if plain in (*_TEXT, *_LISTS, *_NUMBERS, "qpp") else str(header).strip()


def _separator(text: str, key: str) -> str | None:
    """The separator with which the first line is a header that names the column ``key``."""
    line = _first_line(text)
    for separator in ("\t", ",", ";", "|", r"\s+"):
        if key in (names := [_name(h) for h in re.split(separator.replace("|", r"\|"), line)]) and len(names) > 1:
            return separator
    return None


def parse_delimited(text: str, separator: str, **options: Any) -> pd.DataFrame:
    """Every line's fields as text. Tab-separated text often has bare quotation marks, so it is read as quoted only if
    every quoted field is whole."""
    whole = r'(?<![^\t\n])"(?:[^"\t]|"")*+" *(?![^\t\n])'
    bare = separator == r"\s+" or (separator == "\t" and re.search(r'(?<![^\t\n]) *"', re.sub(whole, "", text)))
    options |= {"header": None, "index_col": False, "quoting": csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL}
    table = pd.read_csv(io.StringIO(text), sep=separator, dtype=str, na_filter=False, **options)
    return table[(table != "").any(axis=1)].reset_index(drop=True)


def _cell_list(cell: str) -> list[Any]:
    """A JSON list, or else one text."""
    if not re.fullmatch(r"\[\s*([\"'].*)?\]", cell.strip(), re.DOTALL):
        return [cell] if cell else []
    try:
        return json.loads(cell)
    except ValueError:
        raise ValueError(f"The list {cell!r:.60} is not JSON. Write it with json.dumps, in double quotes.") from None


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """Ids as text and numbers as numbers."""
    for name in table.columns.intersection(_IDS):
        if not pd.api.types.is_string_dtype(table[name]):
            table[name] = pd.Series(id_strings(table[name]), dtype=object).where(table[name].notna())
        table[name] = table[name].str.strip().replace("", None)
    if "qid" not in table:
        raise ValueError(f"It has no column 'qid', only {list(table.columns)[:8]}.")
    queries = Queries(table)
    for name in table.columns.intersection(_NUMBERS):
        table[name] = queries.numbers(name)
    if "rank" in table and (table["rank"] % 1 == 0).all():
        table["rank"] = table["rank"].astype(int)
    return table


def parse_records(text: str) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise ValueError(
                f"Line {number} is not a JSON object ({error}). JSON Lines has one on each line."
            ) from None
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("Each line must be one JSON object.")
    return records


def parse_table(text: str, key: str = "qid") -> pd.DataFrame | None:
    """JSON Lines, or a table with a header. None if the text is neither."""
    if text.startswith("{"):
        rows = [{_name(key): value for key, value in record.items()} for record in parse_records(text)]
        table = pd.DataFrame(rows, dtype=object)
        return table.apply(lambda column: column if column.name in _IDS else column.infer_objects())
    if (separator := _separator(text, key)) is None:
        return None
    table = parse_delimited(text, separator, skipinitialspace=True)
    table = table.iloc[1:].set_axis(table.iloc[0].map(_name).tolist(), axis=1).reset_index(drop=True)
    table = table.loc[:, table.columns != ""]
    if table.columns.has_duplicates:
        raise ValueError(f"It has two columns named {table.columns[table.columns.duplicated()][0]!r}.")
    return table.assign(
        **{n: object_array([_cell_list(c) for c in table[n]]) for n in table.columns.intersection(_LISTS)}
    )


def parse_headless(text: str, layouts: dict[int, list[str]], what: str) -> pd.DataFrame:
    """A TREC-style file, whose columns are known by their number."""
    line = _first_line(text)
    separator = next((s for s in (r"\s+", ",", ";") if len(re.split(s, line.strip())) in layouts), None)
    if separator is None:
        raise ValueError(f"It is not {what}, and its first line is not a header with 'qid': {line!r:.80}.")
    names = layouts[len(re.split(separator, line.strip()))]
    table = parse_delimited(text, separator, names=names)
    if (short := table[names[-1]] == "").any():
        raise ValueError(f"A line of query {table['qid'][short].iloc[0]!r} has fewer than {len(names)} fields.")
    return table.drop(columns=[name for name in names if name.startswith("_")])
