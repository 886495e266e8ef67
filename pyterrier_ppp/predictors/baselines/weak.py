"""NeuralQPP, which learns from other predictors and needs no judgments."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import nn
from torch.nn import functional

from ...core.arguments import at_least
from ...core.frames import regroup
from ...core.predictor import Learned, Predictor
from ...core.queries import Queries
from ...core.targets import Labelled, Truth
from ...corpus.relevance_model import RelevanceModel
from ...corpus.retrieval import background
from ...corpus.terrier import as_corpus
from ...neural.backbone import Task
from ...neural.devices import seeded
from ...neural.heads import perceptron
from ...neural.hub import SENTENCE_ENCODER, ModelName
from ...neural.inference import unit_vectors
from ...neural.network import Examples, Head, Network, Reading
from ...neural.readouts import SentenceVector
from ...neural.training.heads import fit_head
from ...neural.training.loop import Data
from ..pairs import ReadsPairs
from .feedback import UEF, Clarity
from .scores import NQC, SMV, WIG

#: The most probable terms of the relevance model that are read.
_TERMS = 20
#: The widths of a component's hidden layer and of its output, its dropout, and the chance that it is dropped whole.
_HIDDEN, _ENCODED, _DROPOUT, _COMPONENT_DROPOUT = 64, 32, 0.1, 0.3
#: Each query of a batch is compared with this many before it.
_RIVALS = 8
#: Added to each feature's deviation, so that a nearly constant one is not magnified.
_MIN_SCALE = 0.01


class ComponentHead(Head):
    """One small network for each component's features. In training, whole components are dropped at random."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__(widths=widths)
        self.mean, self.scale = nn.Buffer(torch.zeros(sum(widths))), nn.Buffer(torch.ones(sum(widths)))
        self.components = nn.ModuleList(perceptron(width, _HIDDEN, _ENCODED, _DROPOUT) for width in widths)
        self.output = perceptron(_ENCODED, _ENCODED, 1, 0.0)

    def _logits(self, reading: Reading) -> torch.Tensor:
        parts = ((reading.side - self.mean) / self.scale).split(self.sizes["widths"], 1)
        encoded = torch.stack([layers(part) for layers, part in zip(self.components, parts, strict=True)], 1)
        return self.output(functional.dropout1d(encoded, _COMPONENT_DROPOUT, self.training).mean(1))[:, 0]

    def forward(self, reading: Reading) -> torch.Tensor:
        return self._logits(reading).sigmoid()

    def loss(self, reading: Reading, target: torch.Tensor) -> torch.Tensor:
        """Each query is compared with a few before it. The share of teachers that prefer it is the label."""
        logits, losses = self._logits(reading), []
        for shift in range(1, _RIVALS + 1):
            votes = ((target - target.roll(shift, 0)).sign().mean(1) + 1) / 2
            losses.append(
                functional.binary_cross_entropy_with_logits(logits - logits.roll(shift), votes, reduction="none")
            )
        return torch.stack(losses).mean(0)


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralQPP(ReadsPairs, Learned):
    """Our reading of Zamani, Croft and Culpepper: the scores, the documents' similarities and the term distribution.

    It learns from other predictors' preferences between queries, and so needs no judgments.

    Args:
        corpus: A Terrier index or a ``MemoryCorpus``. Without one, no terms are read.
        teachers: The predictors that it learns from. By default they are NQC, Clarity and UEF, or without a corpus
            NQC, WIG and SMV.
        model: The sentence encoder for the documents' similarities.
        depth: The documents and scores that are read.

    Attributes:
        network_: The trained layers.
        losses_: The validation loss after each pass.
    """

    corpus: Any = None
    teachers: list[Predictor] | None = None
    model: ModelName = SENTENCE_ENCODER
    depth: int = at_least(2, 10)

    def input_columns(self) -> list[list[str]]:
        return [columns for columns in super().input_columns() if "score" in columns]

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        return [(self.model, "text")]

    def _taught(self, queries: Queries) -> np.ndarray:
        usual = [NQC(), WIG(), SMV()] if self.corpus is None else [NQC(), Clarity(self.corpus), UEF(self.corpus)]
        return np.stack([teacher._values(queries) for teacher in self.teachers or usual], 1)

    def _labelled(self, frame: pd.DataFrame, truth: Truth) -> Labelled:
        queries = self._queries(frame)
        weak = rankdata(self._taught(queries), axis=0).mean(1) / (len(queries) + 1)
        return Labelled.join(queries, pd.Series(weak, queries.keys), self.measure)

    def fit(
        self,
        frame: pd.DataFrame,
        truth: Truth | None = None,
        valid: pd.DataFrame | None = None,
        valid_truth: Truth | None = None,
    ) -> Self:
        """Learn afresh from the teachers.

        Args:
            frame: The results of the training queries.
            truth: Not read.
            valid: The results of validation queries. By default a tenth of the training queries is held out.
            valid_truth: Not read.

        Returns:
            This predictor.
        """
        return super().fit(frame, truth, valid, valid_truth)

    def _components(self, queries: Queries) -> list[np.ndarray]:
        scores, top = np.zeros((len(queries), self.depth)), queries.scores(self.depth)
        size = queries.list_mean(absolute=True)[:, None]
        scores[:, : top.shape[1]] = np.nan_to_num((top - queries.list_mean()[:, None]) / np.where(size > 0, size, 1))
        encoder = self._encoder(self.model, SentenceVector())
        documents = self._passages(encoder.backbone, queries, self.depth)
        vectors = unit_vectors(encoder, [t for texts in documents for t in texts], self._runtime())
        above = np.triu_indices(self.depth, 1)
        alike = [np.pad(v @ v.T, (0, self.depth - len(v)))[above] for v in regroup(vectors, map(len, documents))]
        if self.corpus is None:
            return [scores, np.array(alike)]
        corpus, terms = as_corpus(self.corpus), np.zeros((len(queries), 2, _TERMS))
        for i, model in enumerate(RelevanceModel.each(corpus, queries, self.depth, "auto")):
            best, probabilities = model.top(_TERMS)
            terms[i, :, : len(best)] = np.log([probabilities, background(corpus, best)])
        return [scores, np.array(alike), terms.reshape(len(queries), -1)]

    @staticmethod
    def _examples(components: list[np.ndarray]) -> Examples:
        return Examples([[] for _ in components[0]], np.hstack(components))

    def learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
        components = self._components(train.queries)
        data = Data(self._examples(components), self._taught(train.queries))
        held = Data(self._examples(self._components(valid.queries)), self._taught(valid.queries))
        with seeded(self.seed):
            head = ComponentHead([part.shape[1] for part in components])
        head.mean[:], head.scale[:] = (
            torch.tensor(data.examples.side.mean(0)),
            torch.tensor(data.examples.side.std(0) + _MIN_SCALE),
        )
        trained = fit_head(Network(None, head), data, held, self.seed, self._runtime())
        self.network_, self.losses_ = trained.network, trained.losses
        return self.network_.predict(held.examples, self._runtime())

    def compute(self, queries: Queries) -> np.ndarray:
        return self.network_.predict(self._examples(self._components(queries)), self._runtime())
