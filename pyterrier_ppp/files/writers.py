"""Tables as text, in which users' text stays text."""

import os
import secrets
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import pyterrier as pt

FORMATS = ("table", "csv", "tsv", "json", "jsonl", "latex")
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def latex_text(text: str) -> str:
    return text.translate(_LATEX)


def _not_a_formula(text: str) -> str:
    """A spreadsheet would run a cell that begins so. A negative whole number, as some ids are, is harmless."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and not text[1:].isdecimal() else text


def _each_text(table: pd.DataFrame, change: Any) -> pd.DataFrame:
    return table.map(lambda cell: change(cell) if isinstance(cell, str) else cell).rename(columns=change)


def render(table: pd.DataFrame, form: str) -> str:
    if form in ("csv", "tsv"):
        return _each_text(table, _not_a_formula).to_csv(
            sep="," if form == "csv" else "\t", index=False, lineterminator="\n"
        )
    if form in ("json", "jsonl"):
        return table.to_json(orient="records", lines=form == "jsonl", double_precision=15).rstrip("\n") + "\n"
    if form == "latex":
        escaped = _each_text(table, latex_text)
        return escaped.to_latex(index=False, escape=False, float_format="%.3f", na_rep="--")
    printable = _each_text(table, lambda text: "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))
    return printable.to_string(index=False, float_format="{:.3f}".format, na_rep="-") + "\n"


def format_of(path: str | None, form: str | None) -> str:
    """The format that was named, or else the one that the file's suffix stands for."""
    suffix = Path((path or "").lower().removesuffix(".gz")).suffix[1:]
    return form or (suffix if suffix in FORMATS else "latex" if suffix == "tex" else "table")


def write(table: pd.DataFrame, path: str | None, form: str | None) -> None:
    write_text(render(table, format_of(path, form)), path)


def write_text(text: str, path: str | None) -> None:
    """To standard output, or to a file, whole or not at all."""
    if path is None:
        sys.stdout.write(text)
        return
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        Path(path).write_text(text, encoding="utf-8")
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}.{target.name}")
    try:
        with pt.io.autoopen(os.fspath(draft), "wt", encoding="utf-8") as file:
            file.write(text)
        draft.replace(target)
    except OSError as error:
        raise OSError(f"Could not write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)
