"""NN-QPP (Ebrahimi, Khodabakhsh, Arabzadeh and Bagheri), and our default that builds on it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from ir_measures import AP

from ...core.base import Truth, at_least, one_of
from ...core.documents import ReadsDocuments
from ...core.frames import Queries
from ...core.processes import gather
from ...core.targets import Labelled, as_measure
from ...learning.linear import clearly_positive, sample_for_fitting
from ...neural.encoder import Encoder, Kind
from ...neural.heads import LogitHead
from ...neural.inference import digest, unit_vectors
from ...neural.network import BLOCK, Examples, Head, Network, Reading
from ...neural.predictor import BERT, CROSS_ENCODER, SENTENCE_ENCODER, ModelName, Neural
from ...neural.tokens import Parts
from ...neural.training.checkpoints import Checkpoints
from ...neural.training.loop import Data, Schedule
from .. import judge
from . import head as evidence
from .head import EvidenceHead
from .store import Neighbours, QueryStore

#: With ``epochs=None``, fine-tuning is tried from this many training queries on.
MIN_TO_FINE_TUNE = 2000
#: The head is fitted on at most this many queries, as each takes about 50 kB meanwhile.
_HEAD_QUERIES = 25_000
#: Queries that are embedded and looked up at once.
_LOOK_UP = 16_384


@dataclass(eq=False, repr=False, kw_only=True)
class NNQPP(Neural, ReadsDocuments):
    """Predicts a measure from the top documents, the most similar past queries and the retrieval scores.

    Args:
        model: The cross-encoder. It judges the documents.
        depth: Documents read.
        neighbours: Past queries looked up, or 0.
        store_model: The encoder whose mean vectors define which queries are similar.
        scores: Whether to use the shape of the retrieval scores, where the training frame has them.
        epochs: Passes of fine-tuning. None makes one pass from 2,000 training queries on.
        rule: How judgments make a prediction before ``fit``, and where ``fit`` starts. ``"gain"`` is their discounted
            mean, and ``"first"`` the expected reciprocal rank. ``"auto"`` follows ``measure``.
        layout: ``"joint"`` writes the nearest query and its label into the cross-encoder's input, as the paper does.
    """

    model: ModelName = dataclasses.field(default=CROSS_ENCODER, kw_only=False)
    depth: int = at_least(1, 5)
    neighbours: int = at_least(0, 20)
    store_model: ModelName = SENTENCE_ENCODER
    scores: bool = True
    epochs: int | None = at_least(0, None)  # type: ignore[assignment]
    rule: str = one_of("auto", "gain", "first")
    learning_rate: float = 1e-4
    layout: str = one_of("separate", "joint")

    works_unfitted: ClassVar[bool] = True

    @classmethod
    def paper(cls, model: ModelName = BERT, **arguments: Any) -> Self:
        """The published method: one document, one neighbour, AP@20, one epoch in batches of 16."""
        published: dict[str, Any] = {
            "depth": 1,
            "neighbours": 1,
            "scores": False,
            "epochs": 1,
            "learning_rate": 2e-5,
            "measure": AP @ 20,
            "max_length": 512,
        }
        return cls(model=model, layout="joint", **published | arguments)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layout == "joint" and (self.depth, self.neighbours, self.scores) != (1, 1, False):
            raise ValueError(
                "The paper's layout reads one document and one neighbour, and no scores. Use NNQPP() for more."
            )

    def _kind(self) -> Kind:
        return "judge"

    def _head(self, width: int) -> Head:
        return LogitHead(width, frozen=self.epochs == 0)

    def _frozen(self) -> list[tuple[ModelName, Kind]]:
        if self.fitted:
            return [(self.store_model, "mean")] if self.neighbours else []
        return [] if self.layout == "joint" else [(self.model, "judge")]

    # ---- The query store

    def _embed(self, texts: list[str]) -> np.ndarray:
        encoder = self._encoder(self.store_model, "mean")
        vectors = np.empty((len(texts), encoder.width), np.float32)
        for start in range(0, len(texts), _LOOK_UP):
            vectors[start : start + _LOOK_UP] = unit_vectors(encoder, texts[start : start + _LOOK_UP], self._runtime())
        return vectors

    def _look_up(self, queries: Queries, vectors: np.ndarray, groups: np.ndarray | None = None) -> Neighbours:
        """A stored query never finds itself, nor the label of another with the same text or in the same group."""
        own = self.store_.own_entries(list(queries.keys), queries.text)
        if groups is None:
            return self.store_.search(vectors, self.neighbours, own)
        return self.store_.search_other_groups(vectors, self.neighbours, own, groups)

    def _remember(self, store: QueryStore | None, data: Labelled) -> np.ndarray:
        vectors = self._embed(data.queries.text)
        store = QueryStore.empty(vectors.shape[1]) if store is None else store
        self.store_ = store.with_queries(list(data.queries.keys), data.queries.text, vectors, data.labels)
        return vectors

    def add_queries(self, frame: pd.DataFrame, truth: Truth) -> Self:
        """Put more judged queries in the store, without training. With one label a query, qid and query are enough."""
        self._require_fit()
        if not self.neighbours:
            raise ValueError("This NNQPP has neighbours=0, so it has no store to add to.")
        self._remember(self.store_, self._in_range(Labelled.join(Queries(frame), truth, self.measure)))
        return self

    # ---- What is read

    def _pairs(self, queries: Queries) -> list[list[Parts]]:
        return judge.pairs(queries, self._documents(queries, self.depth))

    def _examples(self, queries: Queries, found: Neighbours | None = None) -> Examples:
        rows = self._pairs(queries)
        if found is None and self.neighbours:
            found = self._look_up(queries, self._embed(queries.text))
        side = [np.zeros((len(queries), 0))]
        if self.layout == "joint":
            assert found is not None
            nearest = zip(rows, found.rows[:, 0], found.labels[:, 0], strict=True)
            rows = [
                [(query, self.store_.texts[entry], f"{label:.4f}", passage) if entry >= 0 else (query, "", "", passage)]
                for [(query, passage)], entry, label in nearest
            ]
            return Examples.of(rows)
        if self.uses_scores_:
            if "score" not in queries.frame:
                raise ValueError(
                    "This NNQPP was fitted with a 'score' column. Keep that column, or fit with scores=False."
                )
            side.append(evidence.score_features(queries))
        if found is not None:
            side.append(evidence.neighbour_features(found, self.mean_label_))
        return Examples(rows, np.hstack(side))

    def _chosen_rule(self) -> str:
        return evidence.rule_for(as_measure(self.measure)) if self.rule == "auto" else self.rule

    def _network(self) -> Network:
        if self.fitted or self.layout == "joint":
            self._require_fit()
            return self.network_
        encoder = judge.trained_judge(self._encoder(self.model, "judge"), self.model)
        return Network(encoder, evidence.RuleHead(self.depth, self._chosen_rule()))

    def _read(self, queries: Queries, found: Neighbours | None = None) -> Examples:
        return self._examples(queries, found) if self.fitted else Examples.of(self._pairs(queries))

    def _predict(self, queries: Queries) -> np.ndarray:
        return self._network().predict(self._read(queries), self._runtime())

    # ---- Learning

    def _fit(self, train: Labelled, valid: Labelled) -> np.ndarray:
        self.uses_scores_ = self.scores and "score" in train.queries.frame
        self.mean_label_ = float(train.labels.mean())
        found = None
        if self.neighbours:
            # A head that saw a query's own group would trust neighbours more than a new group bears out.
            groups = train.groups if self.layout == "separate" else None
            found = self._look_up(train.queries, self._remember(None, train), groups)
        data = Data(self._examples(train.queries, found), train.labels)
        held = Data(self._examples(valid.queries), valid.labels)
        epochs = int(len(train) >= MIN_TO_FINE_TUNE or self.layout == "joint") if self.epochs is None else self.epochs
        schedule = dataclasses.replace(self._schedule(), epochs=epochs)
        if self.layout == "joint":
            self._train(self._untrained(), data, held, schedule)
            self.fine_tuned_ = epochs > 0
            return self._keep_errors(self.network_.predict(held.examples, self._runtime()), valid.labels)
        return self._fit_evidence(train, valid, data, held, schedule)

    def _keep_errors(self, unseen: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For intervals. Each prediction is from a model that had not learned from its query."""
        self.errors_ = np.sort(np.abs(unseen - labels))
        return unseen

    def _fit_evidence(self, train: Labelled, valid: Labelled, data: Data, held: Data, schedule: Schedule) -> np.ndarray:
        """Fit the head on the frozen judge, and then try fine-tuning. Returns the predictions for ``valid``."""
        encoder = self._encoder(self.model, "probe")
        sample = np.flatnonzero(sample_for_fitting(len(train), self.seed, _HEAD_QUERIES))
        head = EvidenceHead(
            width=encoder.outputs - 1,
            depth=self.depth,
            side=data.examples.side.shape[1],
            rule=self._chosen_rule(),
            landmarks=min(evidence.LANDMARKS, len(sample)),
        )
        self.network_, self.losses_, self.fine_tuned_ = (frozen := Network(encoder, head)), [], False
        side = evidence.SCORE_BLOCKS * self.uses_scores_ + [evidence.NEIGHBOUR_BLOCK] * bool(self.neighbours)
        inputs = self._head_inputs(encoder, head, data.examples[sample])
        labels, groups = np.r_[train.labels[sample], valid.labels], np.r_[train.groups[sample], valid.groups]
        count, learn_from_all = len(sample), valid.spare and len(sample) == len(train)
        if schedule.epochs or not learn_from_all:
            unseen = head.fit(inputs, labels[:count], side, groups[:count], self.seed)
            unseen = np.r_[unseen, frozen.predict(held.examples, self._runtime())]
        if schedule.epochs:
            tuned = self._fine_tune(data, held, schedule, labels[:count])
            gains = np.bincount(valid.groups, (unseen[count:] - valid.labels) ** 2 - (tuned - valid.labels) ** 2)
            self.fine_tuned_ = gather(clearly_positive(gains[np.unique(valid.groups)], standard_errors=1))[0]
            if self.fine_tuned_:
                return self._keep_errors(tuned, valid.labels)
            self.network_ = frozen
        if learn_from_all:
            inputs = torch.cat([inputs, self._head_inputs(encoder, head, held.examples)])
            unseen = head.fit(inputs, labels, side, groups, self.seed)
        return self._keep_errors(unseen, labels)[count:]

    def _head_inputs(self, encoder: Encoder, head: EvidenceHead, examples: Examples) -> torch.Tensor:
        """One pass of the frozen judge, in blocks that a checkpoint keeps."""
        runtime = self._runtime()
        store = self.checkpoint and Checkpoints(self.checkpoint, encoder, runtime, head.sizes, examples.side)

        def inputs(part: Examples) -> torch.Tensor:
            def compute() -> torch.Tensor:
                return torch.from_numpy(Network(encoder, head).apply(head.inputs, part, runtime))

            return store.remember(digest(part.flat())[:24], compute) if store else compute()

        parts = np.array_split(np.arange(len(examples)), math.ceil(len(examples) * self.depth / BLOCK))
        return torch.cat([inputs(examples[part]) for part in parts])

    def _fine_tune(self, data: Data, held: Data, schedule: Schedule, labels: np.ndarray) -> np.ndarray:
        """Go on from a head that was fitted on ``labels``, with its targets. Returns the predictions for ``held``."""
        data, held = (Data(part.examples, evidence.targets(part.targets, labels)) for part in (data, held))
        # The head is fitted on outputs without dropout, so the encoder goes on learning without it.
        self._train(self.network_, data, held, dataclasses.replace(schedule, dropout=0.0, upper_half=True))
        return self.network_.predict(held.examples, self._runtime())

    # ---- Beyond one number

    def interval(self, frame: pd.DataFrame, coverage: float = 0.9) -> pd.DataFrame:
        """The prediction with conformal bounds ``low`` and ``high``, by qid.

        They hold the true value for about that share of the queries, if those are like the training queries.
        """
        self._require_fit()
        if not 0 < coverage < 1:
            raise ValueError(f"coverage= must lie between 0 and 1, not {coverage!r}.")
        rank = math.ceil(coverage * (len(self.errors_) + 1))
        margin = self.errors_[rank - 1] if rank <= len(self.errors_) else 1.0
        value = self.predict(frame)
        return value.to_frame().assign(low=(value - margin).clip(0, 1), high=(value + margin).clip(0, 1))

    def explain(self, frame: pd.DataFrame) -> pd.DataFrame:
        """One row for each document read and each neighbour found, with the query's prediction.

        ``value`` is a document's judgment in [0, 1] or a neighbour's label. The paper's layout judges no document.
        """
        queries = self._queries(frame)
        columns = ["qid", self.column, "evidence", "rank", "docno", "text", "value", "similarity"]
        if not len(queries):
            return pd.DataFrame(columns=columns)
        network, found = self._network(), None
        if self.fitted and self.neighbours:
            found = self._look_up(queries, self._embed(queries.text))

        def outputs(reading: Reading) -> torch.Tensor:
            judgments = evidence.relevance(evidence.judge_logits(reading))
            return torch.column_stack([network.head(reading), judgments])

        examples = self._read(queries, found)
        table = network.apply(outputs, examples, self._runtime()).astype(np.float64)
        if self.layout == "joint":
            table[:, 1:] = np.nan
        rows: list[tuple[Any, ...]] = []
        for i, docnos in enumerate(queries.top_docnos(self.depth)):
            query = (queries.qids[i], table[i, 0])
            for rank, (docno, parts) in enumerate(zip(docnos, examples.rows[i], strict=True)):
                rows.append((*query, "document", rank, docno, parts[-1], table[i, 1 + rank], np.nan))
            if found is not None:
                near = enumerate(zip(found.rows[i], found.labels[i], found.similarity[i], strict=True))
                rows += [
                    (*query, "neighbour", rank, None, self.store_.texts[e], *rest)
                    for rank, (e, *rest) in near
                    if e >= 0
                ]
        return pd.DataFrame(rows, columns=columns)
