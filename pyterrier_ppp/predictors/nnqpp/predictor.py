"""NNQPP: its arguments, its query store, and what it offers beyond one number."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from ...core.arguments import at_least, one_of
from ...core.frames import Table
from ...core.queries import Queries
from ...core.targets import DEFAULT_MEASURE, Labelled, Truth, as_measure
from ...learning.calibration import NO_CHANGE
from ...learning.features import Features
from ...neural import hub
from ...neural.backbone import Task
from ...neural.encoder import Encoder
from ...neural.hub import ModelName
from ...neural.inference import unit_vectors
from ...neural.network import Examples, Head, Network, Reading
from ...neural.predictor import Neural
from ...neural.readouts import Judgment, SentenceVector
from ..judging import common_scale
from ..pairs import ReadsPairs, trained_judge
from ..rerankers import is_outside_judge
from . import description, paper, pretrained, rules
from .default import DefaultMethod
from .judging import judge_examples
from .method import Method
from .store import Neighbours, QueryStore

_METHODS: dict[str, type[Method]] = {"separate": DefaultMethod, "joint": paper.PaperMethod}
#: The queries that are embedded at once.
_EMBEDDED_AT_ONCE = 16_384
#: The documents that the pretrained head reads by default, and those that a rule does.
PRETRAINED_DEPTH, _RULE_DEPTH = 7, 5
#: What the rule "gain" or "first" predicts for a query whose script its judge cannot read.
_TYPICAL_QUALITY = 0.4


@dataclass(eq=False, repr=False, kw_only=True)
class NNQPP(Neural, ReadsPairs):
    """Predicts a measure from the top documents, the retrieval scores and the most similar past queries.

    Without a fit it uses a pretrained head, and a fit starts from that. ``NNQPP.paper()`` is the published NN-QPP.

    Args:
        model: The judge of the documents: a cross-encoder's name on the Hugging Face Hub or its folder, a PyTerrier
            reranker, or an LLM. Its scores are put on a common scale. Only a cross-encoder can be fine-tuned.
        depth: The documents that are read. By default 7, or 5 with the rule "gain" or "first".
        neighbours: The past queries that are looked up, or 0.
        store_model: The sentence encoder that decides which queries are similar.
        scores: Whether to use the shape of the retrieval scores, where the frame has them.
        rule: How judgments make a prediction before ``fit``, and where ``fit`` starts. "auto" is the pretrained
            head, which follows ``measure``. "gain" is their discounted mean, and "first" the expected reciprocal rank.
        layout: "separate" is our default. "joint" writes the nearest query and its label into the cross-encoder's
            input, as the paper does.
        epochs: Passes of fine-tuning. None makes one pass on a GPU from 2,000 training queries on, and else none.
        batch_size: The queries in one step of fine-tuning. None is 16 on a CPU. On a GPU it grows with the number of
            training queries up to 256, and the learning rate grows with its square root.

    Attributes:
        store_: The training queries, with their vectors and labels.
        errors_: The sorted errors on queries that the model had not learned from. Intervals come from them.
        fine_tuned_: Whether the fit changed the cross-encoder.
        uses_scores_: Whether the fit used the retrieval scores.

    Example:
        >>> results = [
        ...     {"qid": "1", "query": "who wrote Emma", "docno": "a", "rank": 0, "text": "Jane Austen wrote Emma."},
        ...     {"qid": "2", "query": "who wrote Dune", "docno": "b", "rank": 0, "text": "A dune is a hill of sand."},
        ... ]
        >>> ppp.NNQPP().predict(results).idxmax()
        '1'
    """

    model: Any = dataclasses.field(default=hub.CROSS_ENCODER, kw_only=False)
    depth: int | None = at_least(1, None)
    neighbours: int = at_least(0, 20)
    store_model: ModelName = hub.SENTENCE_ENCODER
    scores: bool = True
    epochs: int | None = at_least(0, None)  # type: ignore[assignment]
    rule: str = one_of(rules.PRETRAINED, "gain", "first")
    learning_rate: float = 1e-4
    batch_size: int | None = at_least(1, None, runtime=True)
    layout: str = one_of(*_METHODS)

    works_unfitted: ClassVar[bool] = True

    @classmethod
    def paper(cls, model: ModelName = hub.BERT, **arguments: Any) -> Self:
        """Make the published method: one document, one neighbour, AP@20, and one epoch in batches of 16.

        Args:
            model: The backbone of its cross-encoder.
            **arguments: Any other arguments of ``NNQPP``.

        Returns:
            The predictor, which needs a fit.
        """
        return cls(model=model, **paper.SETTINGS | arguments)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layout == "joint" and (self.depth, self.neighbours, self.scores) != (1, 1, False):
            raise ValueError(
                "The paper's layout reads one document and one neighbour, and no scores. Use NNQPP() for more."
            )
        if is_outside_judge(self.model) and (self.layout == "joint" or self.epochs):
            raise ValueError("Only a cross-encoder can be fine-tuned. Name one with model=, or leave out epochs=.")

    @property
    def _documents_read(self) -> int:
        return self.depth or (PRETRAINED_DEPTH if self.rule == rules.PRETRAINED else _RULE_DEPTH)

    def _reader(self) -> Any:
        return None if is_outside_judge(self.model) else super()._reader()

    @property
    def _method(self) -> Method:
        return _METHODS[self.layout](self)

    def _start(self) -> Encoder:
        return self._encoder(self.model, self._method.readout)

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        if self.fitted:
            return [(self.store_model, "text")] if self.neighbours else []
        return [(self.model, "classifier")] if self._method.judges_documents and self._reader() else []

    def _numbers(self) -> dict[str, Any]:
        """The pretrained head's numbers. A saved predictor has its own copy."""
        return vars(self).get("pretrained_") or pretrained.shipped()

    def _pretrained_head(self, for_fit: bool = False) -> pretrained.PretrainedHead:
        """A fit can start from any measure's estimate, so it takes nDCG@10's for a measure that has none."""
        numbers, backbone = self._numbers(), self._reader()
        mapping = pretrained.mapping_for(as_measure(self.measure), numbers)
        if mapping is None and not for_fit:
            raise ValueError(
                f"NNQPP cannot estimate {self.measure} without judged queries. Call fit(frame, qrels), or choose nDCG, "
                "AP or RR, or with a cut-off P (up to 20), R or Success (up to 100)."
            )
        mapping = pretrained.mapping_for(DEFAULT_MEASURE, numbers) if mapping is None else mapping
        return pretrained.PretrainedHead.of(
            numbers, mapping, self._documents_read, common_scale(backbone) if backbone else NO_CHANGE
        )

    def _unfitted_head(self) -> Head:
        """It is kept for as long as all that it was made from stays the same."""
        line = common_scale(backbone) if self.rule == rules.PRETRAINED and (backbone := self._reader()) else None
        source = (self._numbers(), line, self.measure, self._documents_read, self.rule)
        known = vars(self).get("_known_head")
        if known is None or known[0] != source:
            learned = self.rule == rules.PRETRAINED
            head = self._pretrained_head() if learned else rules.RuleHead(self._documents_read, self.rule)
            known = vars(self)["_known_head"] = source, head
        return known[1]

    def _state(self) -> dict[str, Any]:
        uses_head = self.rule == rules.PRETRAINED and self._method.judges_documents and not self.fitted
        return super()._state() | ({"pretrained_": self._numbers()} if uses_head else {})

    # ---- The query store

    def _embed(self, texts: list[str]) -> np.ndarray:
        encoder = self._encoder(self.store_model, SentenceVector())
        vectors = np.empty((len(texts), encoder.width), np.float32)
        for start in range(0, len(texts), _EMBEDDED_AT_ONCE):
            part = slice(start, start + _EMBEDDED_AT_ONCE)
            vectors[part] = unit_vectors(encoder, texts[part], self._runtime())
        return vectors

    def _look_up(
        self, queries: Queries, vectors: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> Neighbours | None:
        """Each query's neighbours. A stored query never finds its own entry, nor with ``groups`` any of its group."""
        if not self.neighbours:
            return None
        vectors = self._embed(queries.text) if vectors is None else vectors
        own = self.store_.own_entries(list(queries.keys), queries.text)
        if groups is None:
            return self.store_.search(vectors, self.neighbours, own)
        return self.store_.search_other_groups(vectors, self.neighbours, own, groups)

    def _remember(self, store: QueryStore | None, data: Labelled) -> np.ndarray:
        """Make the store of ``store``'s queries and these. Returns their vectors."""
        vectors = self._embed(data.queries.text)
        store = QueryStore.empty(vectors.shape[1]) if store is None else store
        self.store_ = store.with_queries(list(data.queries.keys), data.queries.text, vectors, data.labels)
        return vectors

    def add_queries(self, frame: pd.DataFrame, truth: Truth) -> Self:
        """Put more judged queries in the store, without training.

        Args:
            frame: Their results. With one label a query, the columns qid and query are enough.
            truth: Qrels, or one label a query.

        Returns:
            This predictor.
        """
        self._require_fit()
        if not self.neighbours:
            raise ValueError("This NNQPP has neighbours=0, so it has no store to add to.")
        self._remember(self.store_, self._in_range(Labelled.join(self._as_read(Queries(frame)), truth, self.measure)))
        return self

    # ---- Learning and predicting

    def learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
        method, found = self._method, None
        self.uses_scores_ = self.scores and "score" in train.queries.frame
        if self.neighbours:
            groups = train.groups if method.skips_own_group else None
            found = self._look_up(train.queries, self._remember(None, train), groups)
        fit = method.fit(train, found, valid, self._look_up(valid.queries))
        self.network_, self.losses_, self.fine_tuned_ = fit.network, fit.losses, fit.fine_tuned
        self.errors_ = np.sort(np.abs(fit.unseen - fit.labels))
        return fit.unseen[-len(valid) :]

    def _read(self, queries: Queries) -> tuple[Network, Examples, Neighbours | None]:
        """The network that predicts, what it reads for these queries, and their neighbours."""
        if self.fitted or not self._method.judges_documents:
            self._require_fit()
            found = self._look_up(queries)
            return self.network_, self._method.examples(queries, found), found
        encoder = self._reader() and trained_judge(self._encoder(self.model, Judgment()))
        return Network(encoder, self._unfitted_head()), judge_examples(self, queries), None

    def compute(self, queries: Queries) -> np.ndarray:
        network, examples, _ = self._read(queries)
        return network.predict(examples, self._runtime())

    @property
    def _describes(self) -> bool:
        return self.rule == rules.PRETRAINED and self._method.judges_documents

    def _features(self, queries: Queries) -> Features:
        encoder = self._reader() and trained_judge(self._encoder(self.model, Judgment()))
        head, examples = self._pretrained_head(for_fit=True), judge_examples(self, self._as_read(queries))
        return description.features(Network(encoder, head), examples, self._runtime())

    def _without_model(self, values: np.ndarray) -> np.ndarray | float:
        # The pretrained head has left the judge out by itself, and predicts from the scores and the words.
        return self.mean_label_ if self.fitted else values if self.rule == rules.PRETRAINED else _TYPICAL_QUALITY

    # ---- Beyond one number

    def interval(self, frame: Table, coverage: float = 0.9) -> pd.DataFrame:
        """Predict with conformal bounds. It needs a fit.

        Args:
            frame: Results.
            coverage: The share of true values that the bounds should hold, among queries like the training queries.

        Returns:
            The prediction, ``low`` and ``high``, indexed by qid.
        """
        self._require_fit()
        if not 0 < coverage < 1:
            raise ValueError(f"coverage= must lie between 0 and 1, not {coverage!r}.")
        rank = math.ceil(coverage * (len(self.errors_) + 1))
        margin = self.errors_[rank - 1] if rank <= len(self.errors_) else 1.0
        value = self.predict(frame)
        return value.to_frame().assign(low=(value - margin).clip(0, 1), high=(value + margin).clip(0, 1))

    def explain(self, frame: Table) -> pd.DataFrame:
        """Show what each prediction rests on.

        Args:
            frame: Results.

        Returns:
            One row for each document read and each neighbour found, with the query's prediction. ``text`` is the part
            of the document that was read, or the neighbour's query. ``value`` is the document's judgment in [0, 1], or
            the neighbour's label. The paper's layout judges no document on its own.
        """
        queries = self._as_read(self._queries(frame))
        columns = ["qid", self.column, "evidence", "rank", "docno", "text", "value", "similarity"]
        if not len(queries):
            return pd.DataFrame(columns=columns)
        network, examples, found = self._read(queries)

        def outputs(reading: Reading) -> torch.Tensor:
            scaled = getattr(network.head, "start", None) or network.head
            logits = scaled.logits(reading) if isinstance(scaled, pretrained.PretrainedHead) else reading.logits
            return torch.column_stack([network.head(reading), rules.relevance(logits)])

        table = network.apply(outputs, examples, self._runtime()).astype(np.float64)
        predictions, judgments = self._where_readable(queries, table[:, 0]), table[:, 1:]
        rows: list[tuple[Any, ...]] = []
        for i, docnos in enumerate(queries.top_docnos(self._documents_read)):
            query = (queries.qids[i], predictions[i])
            for rank, (docno, (*_, read)) in enumerate(zip(docnos, examples.rows[i], strict=True)):
                judged = judgments[i, rank] if self._method.judges_documents and read else np.nan
                rows.append((*query, "document", rank, docno, str(read), judged, np.nan))
            if found is not None:
                near = enumerate(zip(found.rows[i], found.labels[i], found.similarity[i], strict=True))
                rows += [
                    (*query, "neighbour", n, None, self.store_.texts[e], *rest) for n, (e, *rest) in near if e >= 0
                ]
        return pd.DataFrame(rows, columns=columns)
