"""Files that name their columns: JSON, Parquet, and text with a header. pandas parses; this checks what goes in."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from ..core.extras import require
from .columns import Aliases, known_names, our_names, renamed, with_lists
from .text import FilePath, first_lines, read_text

WHITESPACE = r"\s+"
#: A spreadsheet's header is looked for among this many lines, below its title.
_TOP_LINES = 10
_SUMMARY = re.compile(r"\s*(?:(?:grand )?totals?|sum|average|mean)\s*:?\s*", re.IGNORECASE)
_NUMBER_OR_EMPTY = re.compile(r"[-+\d.,%\s]*")


def parse_delimited(text: str, separator: str, **options: Any) -> pd.DataFrame:
    """Every line's fields as text, without empty rows, empty last columns and a spreadsheet's closing total.

    Tab-separated text often has bare quotation marks, so it is read as quoted only if every quoted field is whole.
    """
    whole = r'(?<![^\t\n])"(?:[^"\t]|"")*+" *(?![^\t\n])'
    bare = separator == WHITESPACE or (separator == "\t" and re.search(r'(?<![^\t\n]) *"', re.sub(whole, "", text)))
    if separator == "\t" and "\t\n" in text + "\n":  # pandas fills a short line, but refuses a longer one
        text = re.sub(r"(?m)\t+$", "", text)
    options |= {"header": None, "index_col": False, "quoting": csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL}
    table = pd.read_csv(io.StringIO(text), sep=separator, dtype=str, na_filter=False, **options)
    filled = table != ""
    table = table[filled.any(axis=1)]
    while len(table.columns) > 1 and "names" not in options and not filled[table.columns[-1]].any():
        table = table.iloc[:, :-1]
    if len(table) > 1:
        name, *others = [cell for cell in table.iloc[-1] if cell]
        if _SUMMARY.fullmatch(name) and all(map(_NUMBER_OR_EMPTY.fullmatch, others)):
            table = table.iloc[:-1]
    return table.reset_index(drop=True)


def _fields(line: str, separator: str) -> list[str]:
    return line.split() if separator == WHITESPACE else next(csv.reader([line], delimiter=separator), [])


def _is_header(fields: list[str], key: str, aliases: Aliases) -> bool:
    """A header names the key. As a query may be the word "topic", an alias must be first or not alone."""
    names = our_names(fields, aliases)
    return key in names and len(names) > 1 and (names[0] == key or known_names(fields, aliases) > 1)


def _header(text: str, key: str, aliases: Aliases) -> tuple[int, str] | None:
    """Where the header begins, and its separator. Only a title may stand above it: lines with one cell or none."""
    lines = first_lines(text, _TOP_LINES)
    declared = re.fullmatch(r'"?sep=(.)"?', lines[0].rstrip(" "))  # as Excel reads it
    for separator in [declared[1]] if declared else ["\t", ",", ";", "|", WHITESPACE]:
        for number, line in enumerate(lines[: 1 if separator == WHITESPACE else None]):
            fields = _fields(line, separator)
            is_sentence = separator == WHITESPACE and ("\t" in line or 2 * known_names(fields, aliases) < len(fields))
            if _is_header(fields, key, aliases) and not is_sentence:
                return sum(len(above) + 1 for above in lines[:number]), separator
            if sum(map(bool, map(str.strip, fields))) > 1 and not (declared and number == 0):
                break
    return None


def parse_records(text: str) -> list[dict[str, Any]]:
    """JSON Lines, or one JSON document: an object, or an array of objects."""
    try:
        whole = json.loads(text)
        records = whole if isinstance(whole, list) else [whole]
    except ValueError as error:
        if text.startswith("[") or first_lines(text, 1)[0].strip() == "{":
            raise ValueError(f"It is not valid JSON ({error}).") from None
        records = [_parse_line(line, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("Each record must be one JSON object.")
    return records


def _parse_line(line: str, number: int) -> Any:
    try:
        return json.loads(line)
    except ValueError as error:
        raise ValueError(f"Line {number} is not a JSON object ({error}). JSON Lines has one on each line.") from None


def _from_mapping(mapping: dict[str, Any], key: str, aliases: Aliases) -> list[dict[str, Any]]:
    """One object keyed by id: ranx's and pytrec_eval's {qid: {docno: score}}, {id: {field: value}} or {id: text}."""
    rows: list[dict[str, Any]] = []
    for name, value in mapping.items():
        if not isinstance(value, dict):
            rows.append({key: name, "text" if isinstance(value, str) else "label": value})
        elif key == "qid" and not known_names(value, aliases):
            rows += [{key: name, "docno": docno, "score": score} for docno, score in value.items()]
        else:
            rows.append({key: name, **value})
    return rows


def _from_json(text: str, key: str, aliases: Aliases) -> pd.DataFrame:
    records = parse_records(text)
    if len(records) == 1 and text.startswith("{") and not known_names(records[0], aliases):
        records = _from_mapping(records[0], key, aliases)
    spelt: dict[tuple[str, ...], list[str]] = {}  # two records may spell a name in two ways
    rows = [
        dict(zip(spelt.get(k := tuple(r)) or spelt.setdefault(k, our_names(k, {})), r.values(), strict=True))
        for r in records
    ]
    return pd.DataFrame(rows, dtype=object)


def read_named(path: FilePath, key: str, aliases: Aliases) -> pd.DataFrame | str:
    """The table in a file that names its columns, with the file's own names. Of any other file, the text."""
    if Path(path).suffix.lower() in (".parquet", ".pq"):
        require("pyarrow", "parquet")
        table = pd.read_parquet(path)
        return with_lists(table.reset_index(drop=table.index.names == [None]), in_json=False)
    text = read_text(path)
    if re.match(r"\{|\[\s*[{\]]", text):
        return _from_json(text, key, aliases)
    if (found := _header(text, key, aliases)) is None:
        return text
    table = parse_delimited(text[found[0] :], found[1], skipinitialspace=True)
    table = table.iloc[1:].set_axis(table.iloc[0].tolist(), axis=1).reset_index(drop=True)
    return with_lists(renamed(table, {}), in_json=True)


def tidy(table: pd.DataFrame, aliases: Aliases) -> pd.DataFrame:
    """A table with our names for its columns. Ids are not converted, so that none passes through a float."""
    table = renamed(table, aliases)
    return table.assign(**{n: table[n].infer_objects() for n in table.columns if n not in ("qid", "docno", "qgroup")})
