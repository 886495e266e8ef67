"""Asking an LLM to answer each query."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..core.arguments import at_least
from ..core.documents import ReadsDocuments, named_columns, text_columns
from ..core.frames import object_array, text_list, with_column
from ..core.queries import Queries
from .asking import ask, report
from .protocol import fill

TEMPLATE = "Answer the question briefly.\n\nQuestion: {query}\n\nAnswer:"
TEMPLATE_WITH_PASSAGES = (
    "Answer the question briefly, from these passages.\n\n{qcontext}\n\nQuestion: {query}\n\nAnswer:"
)


@dataclass(eq=False, repr=False)
class Answer(ReadsDocuments):
    """Adds ``qanswer``, an LLM's reply to each query. After a retriever, the LLM also gets the top passages.

    The column ``qanswer_state`` says whether each reply is "whole", "cut off", "refused" or "failed". A reasoning block
    is left out of the answer. A query whose reply failed has no answer, and a warning names it.

    Args:
        llm: A ``HuggingFaceLLM``, an ``OpenAILLM``, a pyterrier_rag backend, or anything else that is an ``LLM``.
        template: The prompt. ``{query}`` stands for the query. ``{qcontext}`` stands for that column, or else for the
            top passages. Any other query-level column can be named too. By default it asks for a brief answer.
        depth: The passages that ``{qcontext}`` holds.
    """

    llm: Any
    template: str | None = None
    depth: int = at_least(1, 5)

    def input_columns(self) -> list[list[str]]:
        if "{qcontext}" not in (self.template or ""):
            return [["qid", "query"]]
        return [*super().input_columns(), ["qid", "query", "qcontext"]]

    def _remedy(self, missing: list[str]) -> str:
        return "Its template has {qcontext}, so put a retriever and a text loader in front, or add that column."

    def _contexts(self, queries: Queries) -> list[str]:
        frame = queries.frame
        if "qcontext" in frame:
            return ["\n\n".join(map(str, text_list(cell))) for cell in queries.first("qcontext")]
        if not (text_columns(frame) or self.text is not None) or not set(named_columns(self.text)) <= set(frame):
            raise ValueError(f"Answer got results without their text. {super()._remedy(['text'])}")
        return ["\n\n".join(texts) for texts in self.documents(queries, self.depth)]

    def _prompts(self, queries: Queries) -> list[str]:
        has_passages = "qcontext" in queries.frame or "docno" in queries.frame
        template = self.template or (TEMPLATE_WITH_PASSAGES if has_passages else TEMPLATE)
        named = [name for name in queries.frame.columns if str(name).startswith("q") and f"{{{name}}}" in template]
        columns = {name: ["" if cell is None else str(cell) for cell in queries.first(name)] for name in named}
        columns["query"] = queries.text
        if "{qcontext}" in template:
            columns["qcontext"] = self._contexts(queries)
        return [fill(template, **dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Answer the queries.

        Args:
            inp: Queries, or results with their text.

        Returns:
            The same rows, with ``qanswer`` and ``qanswer_state``.
        """
        queries = self._queries(inp)
        replies = ask(self.llm, self._prompts(queries) if len(queries) else [])
        report(queries.keys, replies, "have no answer")
        answers = object_array([None if reply.state == "failed" else reply.text for reply in replies])
        answered = with_column(inp, "qanswer", queries.broadcast(answers))
        return with_column(answered, "qanswer_state", queries.broadcast(object_array([r.state for r in replies])))
