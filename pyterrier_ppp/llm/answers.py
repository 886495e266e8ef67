"""Asking an LLM to answer each query."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyterrier as pt

from ..core.arguments import at_least
from ..core.conversations import Prompt, as_messages, with_question
from ..core.documents import ReadsDocuments, named_columns, text_columns
from ..core.frames import id_strings, object_array, text_list, with_column
from ..core.queries import Queries
from .asking import ask, report
from .protocol import Reply, fill

TEMPLATE = "Answer the question briefly.\n\nQuestion: {query}\n\nAnswer:"
TEMPLATE_WITH_PASSAGES = (
    "Answer the question briefly, from these passages.\n\n{qcontext}\n\nQuestion: {query}\n\nAnswer:"
)


def replies_in(queries: Queries) -> list[Reply]:
    """The answers that a frame holds. Those of another library's reader may hold reasoning, or an error."""
    answers = id_strings(["" if answer is None else answer for answer in queries.first("qanswer")])
    states, logprobs = (queries.first_or_none(name) for name in ("qanswer_state", "qanswer_logprobs"))
    return [
        Reply("", "failed")
        if state == "failed" or answer.startswith("ERROR::")
        else replace(Reply.of(answer, state or "whole"), logprobs=None if values is None else tuple(values))
        for answer, state, values in zip(answers, states, logprobs, strict=True)
    ]


def prompts_in(queries: Queries) -> list[Prompt | None]:
    """The prompts behind a frame's answers, where ``Answer`` or pyterrier_rag's ``Reader`` has recorded them."""
    cells = queries.first_or_none("qprompt" if "qprompt" in queries.frame else "prompt")
    return [cell if cell is None or isinstance(cell, str) else as_messages(cell) for cell in cells]


def as_answer(llm: Any) -> "Answer":
    """What a user passed as ``llm=``: an LLM, or an ``Answer`` with its template."""
    return llm if isinstance(llm, Answer) else Answer(llm)


@dataclass(eq=False, repr=False)
class Answer(ReadsDocuments):
    """Adds ``qanswer``, an LLM's reply to each query. After a retriever, the LLM also gets the top passages.

    The column ``qanswer_state`` says whether each reply is "whole", "cut off", "refused" or "failed". A reasoning block
    is left out of the answer. A query whose reply failed has no answer, and a warning names it.
    ``qprompt`` is what the LLM was sent, and ``qanswer_logprobs`` its tokens' log-probabilities, if it gave them.
    If the queries have chat messages in ``qmessages``, the prompt takes the place of the user's last one.

    Args:
        llm: A ``HuggingFaceLLM``, an ``OpenAILLM``, a pyterrier_rag backend, or anything else that is an ``LLM``.
            It may also be a pipeline that gives ``qanswer``, such as pyterrier_rag's ``Concatenator() >> Reader(...)``.
            Those drop the other columns, and this keeps them.
        template: The prompt. ``{query}`` stands for the query. ``{qcontext}`` stands for that column, or else for the
            top passages. Any other query-level column can be named too. By default it asks for a brief answer.
        depth: The passages that ``{qcontext}`` holds.
    """

    llm: Any
    template: str | None = None
    depth: int = at_least(1, 5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._is_pipeline and self.template is not None:
            raise ValueError("A pipeline writes its own prompts, so it takes no template=.")

    @property
    def _is_pipeline(self) -> bool:
        return isinstance(self.llm, pt.Transformer) and not hasattr(self.llm, "generate")

    def input_columns(self) -> list[list[str]]:
        if "{qcontext}" not in (self.template or ""):
            return [["qid", "query"]]
        return [*super().input_columns(), ["qid", "query", "qcontext"]]

    def _remedy(self, missing: list[str]) -> str:
        return "Its template has {qcontext}, so put a retriever and a text loader in front, or add that column."

    def _contexts(self, queries: Queries) -> list[list[str]]:
        frame = queries.frame
        if "qcontext" in frame:
            return [list(map(str, text_list(cell))) for cell in queries.first("qcontext")]
        if not (text_columns(frame) or self.text is not None) or not set(named_columns(self.text)) <= set(frame):
            raise ValueError(f"Answer got results without their text. {super()._remedy(['text'])}")
        return self.documents(queries, self.depth)

    def _prompts(self, queries: Queries, variations: bool = False) -> list[list[Prompt]]:
        """For each query, its prompt, and then perhaps those of its variations."""
        queries = queries.from_column(self.query).edited(None)
        frame, own = queries.frame, self.template or TEMPLATE_WITH_PASSAGES
        named = [name for name in frame.columns if str(name).startswith("q") and f"{{{name}}}" in own]
        columns = {name: ["" if cell is None else str(cell) for cell in queries.first(name)] for name in named}
        reads_passages = "{qcontext}" in own and (self.template or "qcontext" in frame or "docno" in frame)
        contexts = self._contexts(queries) if reads_passages else [[]] * len(queries)
        prompts = []
        for i, (passages, messages) in enumerate(zip(contexts, queries.first_or_none("qmessages"), strict=True)):
            values = {name: cells[i] for name, cells in columns.items()} | {"qcontext": "\n\n".join(passages)}
            template = own if self.template or passages else TEMPLATE
            chat: Prompt = "" if messages is None else as_messages(messages)
            texts = queries.wordings[i] if variations else [queries.text[i]]
            prompts.append([with_question(chat, fill(template, **values | {"query": text})) for text in texts])
        return prompts

    def _ask_pipeline(self, queries: Queries) -> tuple[list[Any], list[Reply]]:
        """A query that the pipeline drops, as when nothing is retrieved, has been refused an answer."""
        answered = Queries(self.llm(queries.frame))
        if len(answered) and "qanswer" not in answered.frame:
            raise ValueError(f"The pipeline {self.llm!r:.60} gives no column 'qanswer'. End it with a reader.")
        outcomes = zip(prompts_in(answered), replies_in(answered), strict=True) if len(answered) else []
        by_qid = dict(zip(answered.keys, outcomes, strict=True))
        found = [by_qid.get(qid, (None, Reply("", "refused"))) for qid in queries.keys]
        return [prompt for prompt, _ in found], [reply for _, reply in found]

    def _ask(self, queries: Queries) -> tuple[list[Any], list[Reply]]:
        """Each query's prompt and reply."""
        if not len(queries):
            return [], []
        if self._is_pipeline:
            return self._ask_pipeline(queries)
        prompts = [prompt for [prompt] in self._prompts(queries)]
        return prompts, ask(self.llm, prompts)

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Answer the queries.

        Args:
            inp: Queries, or results with their text.

        Returns:
            The same rows, with ``qanswer``, ``qanswer_state``, ``qanswer_logprobs`` and ``qprompt``.
        """
        queries = self._queries(inp)
        prompts, replies = self._ask(queries)
        report(queries.keys, replies, "have no answer")
        answers = object_array([None if reply.state == "failed" else reply.text for reply in replies])
        answered = with_column(inp, "qanswer", queries.broadcast(answers))
        answered["qanswer_state"] = queries.broadcast(object_array([reply.state for reply in replies]))
        for name, cells in (("qanswer_logprobs", [reply.logprobs for reply in replies]), ("qprompt", prompts)):
            # As objects, a query's rows share one copy.
            answered[name] = pd.Series(queries.broadcast(object_array(cells)), inp.index, dtype=object)
        return answered
