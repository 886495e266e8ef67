"""The files of PromptSET, and the VAP3 authors' copies of them."""

import json
from typing import Any

import pandas as pd

from ..core.frames import id_strings, text_list
from .columns import typed
from .tables import parse_records
from .text import FilePath, naming, read_text


def _prompt_frame(families: dict[str, list[dict[str, Any]]]) -> pd.DataFrame:
    """Each family is an original prompt and then its variations."""
    rows = []
    for group, records in families.items():
        for i, record in enumerate(records):
            if lacking := {"prompt", "exact_match"}.difference(record):
                raise ValueError(f"A record of {group!r} lacks {sorted(lacking)}.")
            verdicts = set(text_list(record["exact_match"]))
            if len(verdicts) != 1:
                raise ValueError(f"A record of {group!r} has no single verdict in 'exact_match'.")
            rows.append(
                {
                    "qid": f"{group}#{i}" if i else group,
                    "query": record["prompt"],
                    "qgroup": group,
                    "qvariations": [other.get("prompt") for other in records if other is not record],
                    "qoriginal": i == 0,
                    "gold_answer": text_list(record.get("expected_answer")),
                    "label": verdicts.pop(),
                }
            )
    return typed(pd.DataFrame(rows))


def read_promptset(path: FilePath) -> pd.DataFrame:
    """Read PromptSET's JSON Lines.

    Args:
        path: The file.

    Returns:
        One row for each prompt and each variation, with qgroup, qvariations, qoriginal, gold_answer and label.
    """
    with naming(path):
        families: dict[str, list[dict[str, Any]]] = {}
        for record in parse_records(read_text(path)):
            if "prompt_id" not in record:
                raise ValueError(f"A record has no 'prompt_id', only {list(record)[:8]}.")
            reference = record.get("reference_prompt_id")
            own, group = id_strings(
                [record["prompt_id"], record["prompt_id"] if reference in (None, "") else reference]
            )
            family = families.setdefault(group, [])
            family.insert(0 if own == group else len(family), record)
        return _prompt_frame(families)


def read_vap3(path: FilePath) -> pd.DataFrame:
    """Read the VAP3 authors' JSON copies of PromptSET.

    Args:
        path: The file.

    Returns:
        The same as ``read_promptset``.
    """
    with naming(path):
        entries = json.loads(read_text(path))
        if not isinstance(entries, dict) or not all(isinstance(e, dict) and "main" in e for e in entries.values()):
            raise ValueError("It must be one JSON object whose values each have 'main' and 'variation'.")
        return _prompt_frame({key: [entry["main"], *entry.get("variation", [])] for key, entry in entries.items()})
