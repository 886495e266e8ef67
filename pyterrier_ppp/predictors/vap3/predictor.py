"""VAP3: its arguments, and how its two parts are combined and calibrated."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ...core.arguments import at_least
from ...core.queries import Queries
from ...core.targets import Labelled
from ...learning.calibration import apply_platt, best_threshold, fit_platt
from ...learning.features import Features
from ...llm.answers import as_answer
from ...llm.local import HuggingFaceLLM
from ...neural import hub
from ...neural.backbone import Task
from ...neural.heads import MeanHead
from ...neural.hub import ModelName
from ...neural.network import Examples, Head
from ...neural.predictor import Neural
from ...neural.readouts import LayerMean
from ...neural.training.loop import Data, Trained
from . import paper
from .probe import llm_features, prompt_features


@dataclass(eq=False, repr=False, kw_only=True)
class VAP3(Neural):
    """Predicts the probability that an LLM answers a prompt correctly, from the prompt and its ``qvariations``.

    It has two parts, whose log odds are added: a linear probe on a frozen encoder, and the paper's network on pairs of
    the prompt and a variation. The default has only the probe, and ``VAP3.paper()`` only the network.

    Args:
        llm: The ``HuggingFaceLLM`` that will answer, or the ``Answer`` that holds it with its template. The probe then
            also reads that model's states just before its reply, and how sure it is of its first token. That takes
            one forward pass for each phrasing, with the passages if the frame has any. It is saved by reference.
        probe: Whether to fit the probe.
        epochs: Passes of fine-tuning for the pair network. With a probe, it is kept only if validation prefers it.
        batch_size: The prompts in one step of fine-tuning. None is 8 on a CPU. On a GPU it grows with the number of
            training prompts up to 256, and the learning rate grows with its square root.
        epsilon: The size of the FGSM step on the token embeddings (equation 5).
        adversarial: Lambda, the weight of the adversarial loss (equation 8). 0 turns FGSM off.
        dropout: The dropout of the pair network.
        variations: Whether to read ``qvariations``.
        calibrate: Whether to rescale the probabilities on held-out prompts.

    Attributes:
        probe_: The probe's weights.
        fine_tuned_: Whether it has a fine-tuned pair network.
        calibration_: The slope and intercept that rescale the log odds.
        threshold_: The probability above which predicting "correct" was most accurate on held-out prompts.

    Example:
        >>> known = [f"What is the capital of {name}?" for name in "France Spain Italy Japan Peru Egypt".split()]
        >>> unknown = [f"What is {n} times {n + 4321}?" for n in range(7000, 7006)]
        >>> prompts = pd.DataFrame({"qid": range(12), "query": known + unknown, "label": [1] * 6 + [0] * 6})
        >>> vap3 = ppp.VAP3().fit(prompts, prompts[["qid", "label"]])
        >>> new = [{"qid": "a", "query": "What is 9182 times 377?"}, {"qid": "b", "query": "Capital of Chile?"}]
        >>> vap3.predict(new).idxmax()
        'b'
    """

    model: ModelName = dataclasses.field(default=hub.PROMPT_ENCODER, kw_only=False)
    llm: Any = None
    probe: bool = True
    epochs: int = at_least(0, 0)
    learning_rate: float = 3e-5
    batch_size: int | None = at_least(1, None, runtime=True)
    epsilon: float = 1e-3
    adversarial: float = 0.5
    dropout: float = 0.1
    variations: bool = True
    calibrate: bool = True

    _usual_batch: ClassVar[int] = 8

    @classmethod
    def paper(cls, model: ModelName = hub.BERT, **arguments: Any) -> Self:
        """Make the published method, with the authors' settings for TriviaQA: two epochs at 3e-5 in batches of 8.

        Args:
            model: The backbone of its network.
            **arguments: Any other arguments of ``VAP3``.

        Returns:
            The predictor, which needs a fit.
        """
        return cls(model=model, **paper.SETTINGS | arguments)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.llm is not None and not (isinstance(as_answer(self.llm).llm, HuggingFaceLLM) and self.probe):
            raise ValueError(
                "llm= needs the probe, and a ppp.HuggingFaceLLM, whose states can be read. For a model on a server, "
                "leave llm= out, or use ppp.Confidence after it has answered."
            )

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        return [(self.model, "text")] if self.probe and self.fitted else []

    def _head(self, width: int) -> Head:
        return MeanHead(width, self.dropout, offset=self.probe)

    @property
    def _describes(self) -> bool:
        return self.probe

    def _features(self, queries: Queries) -> Features:
        """What the probe reads."""
        queries, encoder = self._as_read(queries), self._encoder(self.model, LayerMean())
        features = prompt_features(encoder, queries, self.variations, self._runtime())
        return features if self.llm is None else features + llm_features(as_answer(self.llm), queries, self.variations)

    def _vectors(self, queries: Queries) -> np.ndarray | None:
        return self._features(queries).values if self.probe else None

    def _without_model(self, values: np.ndarray) -> np.ndarray | float:
        # The probe has left the encoder out by itself, and predicts from the LLM's signals.
        return self.mean_label_ if self.llm is None or hasattr(self, "network_") else values

    def _pairs(self, queries: Queries, vectors: np.ndarray | None) -> Examples:
        """What the pair network reads. The probe's log odds go straight to its head."""
        rows = paper.pairs(queries, self.variations)
        return Examples.of(rows) if vectors is None else Examples(rows, self.probe_.logits(vectors)[:, None])

    def _train_pairs(self, data: Data, held: Data) -> Trained:
        attack = {"epsilon": self.epsilon, "adversarial": self.adversarial}
        schedule = self._schedule(len(data.examples), dropout=self.dropout, **attack)
        return self._train(self._untrained(), data, held, schedule, start_competes=self.probe)

    def _uncalibrated(self, queries: Queries, vectors: np.ndarray | None) -> np.ndarray:
        if hasattr(self, "network_"):
            return self.network_.predict(self._pairs(queries, vectors), self._runtime())
        assert vectors is not None
        return self.probe_(vectors)

    def compute(self, queries: Queries) -> np.ndarray:
        probability = self._uncalibrated(queries, self._vectors(queries))
        return apply_platt(probability, self.calibration_) if self.calibrate else probability

    def learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
        vectors, held_vectors = None, self._vectors(valid.queries)
        unseen, labels, self.fine_tuned_ = np.zeros(0), np.zeros(0), False
        if self.probe:
            features, labels = self._features(train.queries), train.labels
            (self.probe_, unseen), vectors = features.fit(labels, train.groups, self.seed), features.values
        if self.epochs or not self.probe:
            data = Data(self._pairs(train.queries, vectors), train.labels)
            trained = self._train_pairs(data, Data(self._pairs(valid.queries, held_vectors), valid.labels))
            self.losses_, self.fine_tuned_ = trained.losses, trained.improved and self.epochs > 0
            if trained.improved:
                # The probe's held-out predictions cannot calibrate the fine-tuned network.
                self.network_, unseen, labels = trained.network, np.zeros(0), np.zeros(0)
        unseen = np.r_[unseen, self._uncalibrated(valid.queries, held_vectors)]
        return self._fit_calibration(unseen, np.r_[labels, valid.labels])[-len(valid) :]

    def _fit_calibration(self, unseen: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Set the calibration and the threshold from predictions for prompts that the model did not learn from."""
        if self.calibrate:
            self.calibration_ = fit_platt(unseen, labels)
            unseen = apply_platt(unseen, self.calibration_)
        self.threshold_ = best_threshold(unseen, labels)
        return unseen
