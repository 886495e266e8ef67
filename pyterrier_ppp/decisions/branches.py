"""A branch may take topics or results. This finds out which, and gives it those."""

import weakref

import pandas as pd
import pyterrier as pt

from ..core.queries import Queries

#: None passes a query's rows on as they are.
Branch = pt.Transformer | None
_TOPIC_COLUMNS = ["qid", "query"]
#: What inspection has said of each branch, by its id, for as long as the branch lives.
_inspected: dict[int, bool | None] = {}


def _inspect(branch: pt.Transformer) -> bool | None:
    columns = _TOPIC_COLUMNS
    try:
        for stage in branch if isinstance(branch, pt.Compose) else [branch]:
            if "docno" in (columns := pt.inspect.transformer_outputs(stage, columns)):
                return True
    except pt.validate.InputValidationError:
        return False
    except pt.inspect.InspectError:
        return None
    return False


def retrieves(branch: Branch) -> bool | None:
    """Whether some stage of a branch makes results of topics. None means that it cannot be inspected."""
    if branch is None:
        return False
    if id(branch) not in _inspected:
        _inspected[id(branch)] = _inspect(branch)
        weakref.finalize(branch, _inspected.pop, id(branch), None)
    return _inspected[id(branch)]


def takes_topics(branch: Branch) -> bool:
    """Whether it can do anything for a query that has no results."""
    if branch is None or retrieves(branch) is not False:
        return branch is not None
    return pt.inspect.transformer_outputs(branch, _TOPIC_COLUMNS, strict=False) is not None


def _has_repeats(output: pd.DataFrame) -> bool:
    return "docno" in output and bool(output.duplicated(["qid", "docno"]).any())


def _topics(queries: Queries) -> pd.DataFrame:
    """A rewriter's syntax was meant for one search engine, so another retriever gets the query in natural language."""
    topics = queries.topics()
    return topics.assign(query=Queries(topics).any_text) if "query" in topics else topics


def run_branch(branch: Branch, queries: Queries) -> pd.DataFrame:
    """A branch that retrieves gets one row a query, and any other gets the rows as they are.

    Inspection can be silent or wrong. So a branch that fails on one form, or takes each result for a topic, gets the
    other. That output counts only if it has results: an answer without its passages would be a wrong one.
    """
    if branch is None or "docno" not in queries.frame:
        return queries.frame if branch is None else branch(queries.frame)
    if (is_retriever := retrieves(branch)) is False:
        return branch(queries.frame)
    forms = [lambda: queries.frame, lambda: _topics(queries)]
    first, second = forms[::-1] if is_retriever else forms
    try:
        output = branch(first())
    except Exception as error:
        try:
            if "docno" in (output := branch(second())):
                return output
        except Exception:
            pass
        raise error from None
    if is_retriever is None and _has_repeats(output) and not _has_repeats(queries.frame):
        return branch(second())
    return output


def needed_columns(branches: list[Branch], accepted: list[list[str]], added: str) -> list[list[str]]:
    """The columns that a router accepts, with those that its branches need, other than the one that it adds."""
    needs = [
        [_TOPIC_COLUMNS] if retrieves(branch) else pt.inspect.transformer_inputs(branch, strict=False) or [[]]
        for branch in branches
        if branch is not None
    ]
    extra = [name for options in needs for name in min(options, key=len) if name != added]
    return [list(dict.fromkeys(columns + extra)) for columns in accepted]


def output_columns(branches: list[Branch], columns: list[str]) -> list[str]:
    """The columns that any of the branches gives."""
    topics = [name for name in columns if str(name).startswith("q")]
    outputs = [
        columns if b is None else pt.inspect.transformer_outputs(b, topics if retrieves(b) else columns)
        for b in branches
    ]
    return list(dict.fromkeys(name for names in outputs for name in names))
