"""The names that the field's files give to our columns, and the types of those columns."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ..core.frames import Grouped, id_strings, object_array, text_list

#: For each of our columns, the other names that it has in one kind of file. The first that a file has is taken.
Aliases = Mapping[str, tuple[str, ...]]
_QID, _DOCNO = ("query_id", "queryid", "q_id", "topic_id", "topic"), ("doc_id", "docid", "corpus_id", "pid")
RESULTS: Aliases = {"qid": _QID, "docno": _DOCNO, "label": ("relevance", "rel")}
TOPICS: Aliases = {
    **RESULTS,
    "qid": (*_QID[:-1], "_id", "id", "number", "topic"),
    "query": ("question", "text", "title"),
}
DOCUMENTS: Aliases = {"docno": (*_DOCNO, "_id", "id"), "text": ("contents", "body", "passage", "abstract")}

_IDS = ("qid", "docno", "qgroup")
_LISTS = ("qvariations", "gold_answer")
_NUMBERS = ("score", "rank", "label")
_OURS = (*_IDS, *_LISTS, *_NUMBERS, "query", "title", "text", "qanswer", "qpp")


def _plain(header: Any) -> str:
    return re.sub(r"[\s-]+", "_", str(header).strip().strip('"').strip().lower())


def known_names(headers: Iterable[Any], aliases: Aliases) -> int:
    """How many of these headers are names of ours, or aliases of them."""
    known = {*_OURS, *(alias for names in aliases.values() for alias in names)}
    return sum(_plain(header) in known for header in headers)


def our_names(headers: Iterable[Any], aliases: Aliases) -> list[str]:
    """The headers, with ours spelt our way. An alias is renamed only where the real name is absent."""
    headers = [str(header).strip() for header in headers]
    plain = list(map(_plain, headers))
    chosen = {
        next((alias for alias in names if alias in plain), ""): name
        for name, names in aliases.items()
        if name not in plain
    }
    chosen.pop("", None)
    return [chosen.get(name, name if name in _OURS else header) for name, header in zip(plain, headers, strict=True)]


def renamed(table: pd.DataFrame, aliases: Aliases) -> pd.DataFrame:
    table = table.set_axis(our_names(table.columns, aliases), axis=1)
    table = table.loc[:, table.columns != ""]
    if table.columns.has_duplicates:
        raise ValueError(f"It has two columns named {table.columns[table.columns.duplicated()][0]!r}.")
    return table


def require(table: pd.DataFrame, *names: str) -> None:
    for name in names:
        if name not in table:
            raise ValueError(f"It has no column {name!r}, only {list(table.columns)[:8]}.")


def _cell_list(cell: str) -> list[Any]:
    """A JSON list, or else one text."""
    if not re.fullmatch(r"\[\s*([\"'].*)?\]", cell.strip(), re.DOTALL):
        return [cell] if cell else []
    try:
        return json.loads(cell)
    except ValueError:
        raise ValueError(f"The list {cell!r:.60} is not JSON. Write it with json.dumps, in double quotes.") from None


def with_lists(table: pd.DataFrame, in_json: bool) -> pd.DataFrame:
    """The table with a list in each cell of the columns that hold lists. A text file writes those ``in_json``."""
    as_list = _cell_list if in_json else text_list
    return table.assign(**{n: object_array(list(map(as_list, table[n]))) for n in table.columns.intersection(_LISTS)})


def _with_decimal_points(column: pd.Series) -> pd.Series:
    """Many spreadsheets write 0,5. As 1,234 may also be a thousand and more, some value must show which is meant."""
    if not pd.api.types.is_string_dtype(column) or "," not in "".join(column.dropna()):
        return column
    if not column.str.fullmatch(r"\s*-?\d+(?:,\d+)?(?:[eE][-+]?\d+)?\s*").all():
        return column
    commas = column[column.str.contains(",")]
    if commas.str.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*").all():
        raise ValueError(
            f"In column {column.name!r}, the comma of {commas.iloc[0]} may mark decimals or thousands. "
            "Write the numbers with a decimal point and no other mark."
        )
    return column.str.replace(",", ".")


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """Ids as text and numbers as numbers."""
    for name in table.columns.intersection(_IDS):
        if not pd.api.types.is_string_dtype(table[name]):
            table[name] = pd.Series(id_strings(table[name]), table.index, object).where(table[name].notna())
        table[name] = table[name].str.strip().replace("", None)
    require(table, "qid")
    for name in table.columns.intersection(_NUMBERS):
        try:
            table[name] = table[name].astype(float)
        except (TypeError, ValueError):
            table[name] = _with_decimal_points(table[name])
        table[name] = Grouped(table).numbers(name)
    Grouped(table)  # refuses a missing qid
    if "rank" in table and (table["rank"] % 1 == 0).all():
        table["rank"] = table["rank"].astype(int)
    return table
