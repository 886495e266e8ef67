"""VAP3: variation-aware prompt performance prediction, and our default that builds on it."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...core.base import at_least
from ...core.frames import Queries
from ...core.targets import Labelled
from ...learning.calibration import apply_platt, best_threshold, fit_platt
from ...learning.linear import Block, Logistic, fit_logistic, sample_for_fitting
from ...neural.encoder import Kind
from ...neural.heads import MeanHead
from ...neural.network import Examples, Head, read
from ...neural.predictor import BERT, ModelName, Neural
from ...neural.training.loop import Data, Schedule


@dataclass(eq=False, repr=False, kw_only=True)
class VAP3(Neural):
    """Predicts the probability that an LLM answers a prompt correctly, from the prompt and its ``qvariations``.

    The prediction is the mean over variations v of sigmoid(head(encoder(prompt, v)) + probe(prompt, variations)).
    The paper has only the first term, and the default only the second.

    Args:
        probe: Whether to fit a linear probe on the frozen encoder's vectors of the prompt and its variations.
        epochs: Passes of fine-tuning on the pairs. With a probe, the result is kept only if validation prefers it.
        epsilon: The size of the FGSM step on the token embeddings (equation 5).
        adversarial: Lambda, the weight of the adversarial loss (equation 8). 0 turns FGSM off.
        variations: Whether to read ``qvariations``.
        calibrate: Whether to rescale the probabilities on held-out queries.
    """

    model: ModelName = dataclasses.field(default="sentence-transformers/all-mpnet-base-v2", kw_only=False)
    probe: bool = True
    epochs: int = at_least(0, 0)
    learning_rate: float = 3e-5
    batch_size: int = at_least(1, 8, runtime=True)
    epsilon: float = 1e-3
    adversarial: float = 0.5
    dropout: float = 0.1
    variations: bool = True
    calibrate: bool = True

    @classmethod
    def paper(cls, model: ModelName = BERT, **arguments: Any) -> Self:
        """Equations 4 to 8, with the authors' setting for TriviaQA: two epochs at 3e-5 in batches of 8."""
        published: dict[str, Any] = {"probe": False, "epochs": 2, "calibrate": False}
        return cls(model=model, **published | arguments)

    def _frozen(self) -> list[tuple[ModelName, Kind]]:
        return [(self.model, "layers")] if self.probe and self.fitted else []

    def _head(self, width: int) -> Head:
        return MeanHead(width, self.dropout, offset=self.probe)

    def _schedule(self) -> Schedule:
        changes: dict[str, Any] = {"epsilon": self.epsilon, "adversarial": self.adversarial, "dropout": self.dropout}
        return dataclasses.replace(super()._schedule(), **changes)

    def _phrasings(self, queries: Queries) -> list[tuple[str, list[str]]]:
        """Each prompt with its variations. A prompt that has none is its own variation."""
        variations = queries.variations if self.variations else [[]] * len(queries)
        return [(prompt, others or [prompt]) for prompt, others in zip(queries.text, variations, strict=True)]

    def _vectors(self, queries: Queries) -> np.ndarray:
        """Halfway between the prompt's vector and the mean vector of all its phrasings."""
        phrasings = Examples.of(
            [[(text,) for text in dict.fromkeys([p, *others])] for p, others in self._phrasings(queries)]
        )
        blocks = read(self._encoder(self.model, "layers"), phrasings, 1, self._runtime())
        return np.concatenate(
            [(r.outputs[:, 0] + r.outputs.sum(1) / r.present.sum(1, keepdim=True)) / 2 for r in blocks]
        )

    def _examples(self, queries: Queries, vectors: np.ndarray | None = None) -> Examples:
        examples = Examples.of(
            [[(p, v) if self.variations else (p,) for v in others] for p, others in self._phrasings(queries)]
        )
        if self.probe:
            return Examples(
                examples.rows, self.probe_.logits(self._vectors(queries) if vectors is None else vectors)[:, None]
            )
        return examples

    def _uncalibrated(self, queries: Queries) -> np.ndarray:
        return super()._predict(queries) if self.fine_tuned_ or not self.probe else self.probe_(self._vectors(queries))

    def _predict(self, queries: Queries) -> np.ndarray:
        probability = self._uncalibrated(queries)
        return apply_platt(probability, self.calibration_) if self.calibrate else probability

    def _fit(self, train: Labelled, valid: Labelled) -> np.ndarray:
        vectors, unseen, labels = None, np.zeros(0), np.zeros(0)
        self.fine_tuned_ = False
        if self.probe:
            vectors, sample = self._vectors(train.queries), sample_for_fitting(len(train), self.seed)
            labels, blocks = train.labels[sample], [Block(vectors.shape[1], 0.1, evidence=0.5)]
            self.probe_: Logistic
            self.probe_, unseen = fit_logistic(vectors[sample], labels, blocks, train.groups[sample], self.seed)
        if self.epochs or not self.probe:
            start, data = self._untrained(), Data(self._examples(train.queries, vectors), train.labels)
            self._train(start, data, self._data(valid), self._schedule(), already_fitted=self.probe)
            self.fine_tuned_ = self.epochs > 0 and self.network_ is not start
            if self.network_ is start:
                del self.network_
            else:
                unseen, labels = np.zeros(0), np.zeros(0)  # those of another model
        # Predictions for queries that the model did not learn from set the calibration and the threshold.
        unseen, labels = np.r_[unseen, self._uncalibrated(valid.queries)], np.r_[labels, valid.labels]
        if self.calibrate:
            self.calibration_ = fit_platt(unseen, labels)
            unseen = apply_platt(unseen, self.calibration_)
        self.threshold_ = best_threshold(unseen, labels)
        return unseen[-len(valid) :]
