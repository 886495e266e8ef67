"""Whether an LLM will answer rightly from the passages, before it is asked."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from ir_measures import Measure, Success
from scipy.special import expit, softmax

from ...core.arguments import at_least
from ...core.frames import checked_texts, text_list
from ...core.queries import Queries
from ...learning.features import Features
from ...learning.regression import Regression, fit_calibrated
from ...neural import hub
from ...neural.backbone import Task
from ...neural.hub import ModelName
from ...neural.predictor import ReadsQueries
from ...neural.readouts import LayerMean
from ..judging import Judges
from ..nnqpp.rules import NOTHING
from ..vap3.probe import prompt_features
from . import evidence

#: The prior variances of the unfitted log odds, of the other summaries, and of the judge's vector.
_RULE_VARIANCE, _SUMMARY_VARIANCE, _VECTOR_VARIANCE = 1.0, 0.1, 0.03
#: The temperature of the softmax that mixes the judge's vectors, so that the best passages count most.
_TEMPERATURE = 2.0
#: What is predicted, before a fit, for a question in a script that the judge cannot read.
_EVEN_ODDS = 0.5
#: Stands in for the verdict on no passages, where only its shape matters.
_NO_LOGITS = np.array([NOTHING])


def _split(context: Any) -> list[Any]:
    """pyterrier_rag's Concatenator puts each passage on a line. A text with blank lines is split at those."""
    if not isinstance(context, str):
        return text_list(context)
    return [text for text in re.split(r"\n\s*\n" if "\n\n" in context else r"\n", context) if text.strip()]


@dataclass(eq=False, repr=False, kw_only=True)
class AnswerQuality(ReadsQueries, Regression, Judges):
    """Predicts whether an LLM will answer rightly from the top passages, without running the LLM.

    Unfitted, it is the chance that the passages hold an answer, by NNQPP's judge. Fitted on whether answers were right,
    it is a calibrated probability, and also reads the question as VAP3's probe does.

    The passages are a frame's results, or else its column ``qcontext``. For a question without any, a fitted one
    predicts from the question alone, and an unfitted one gives 0.

    Args:
        model: The judge of the passages: a cross-encoder's name or folder, a PyTerrier reranker, or an LLM.
        depth: The passages that are read. Give it as many as the LLM gets.
        question_model: The encoder of the question. It is used only after a fit.
        measure: What ``fit`` computes from gold answers ("F1" or "EM") or from qrels. Labels need none.

    Attributes:
        probe_: The regression on the question alone.

    Example:
        >>> quality, question = ppp.AnswerQuality(), "Who wrote Emma?"
        >>> on_topic = ["Emma is a novel about a young matchmaker.", "Emma has often been filmed."]
        >>> quality.predict_one(question, ["Jane Austen wrote Emma."]) > quality.predict_one(question, on_topic)
        True
    """

    model: Any = dataclasses.field(default=hub.CROSS_ENCODER, kw_only=False)
    depth: int = at_least(1, 5)
    question_model: ModelName = hub.PROMPT_ENCODER
    measure: Measure | str = Success @ 5

    works_unfitted: ClassVar[bool] = True

    def input_columns(self) -> list[list[str]]:
        return [*super().input_columns(), ["qid", "query"]]

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        return [*super()._frozen(), *([(self.question_model, "text")] if self.fitted else [])]  # type: ignore[list-item]

    @property
    def _describes(self) -> bool:
        return True

    def _reader(self) -> Any:
        return self._own_judge()

    def _without_model(self, values: np.ndarray) -> np.ndarray | float:
        return self.mean_label_ if self.fitted else _EVEN_ODDS

    def _texts(self, queries: Queries) -> list[list[str]]:
        frame = queries.frame
        if "docno" in frame:
            if not any(set(columns) <= set(frame) for columns in self._accepted()[:-1]):
                raise ValueError(
                    f"AnswerQuality got results without their text or their order. {self._remedy(['text'])}"
                )
            return self.documents(queries, self.depth)
        if "text" in frame or "passages" in frame:
            raise ValueError(
                "AnswerQuality reads results, which have the columns 'docno' and 'rank' or 'score', or a list of "
                "passages in the column 'qcontext'."
            )
        lists = [_split(cell)[: self.depth] for cell in queries.first_or_none("qcontext")]
        return [checked_texts(own, [qid] * len(own), "qcontext") for qid, own in zip(queries.keys, lists, strict=True)]

    def _passage_features(self, queries: Queries) -> Features:
        width, judge = len(evidence.summaries(_NO_LOGITS, [])), self._own_judge()
        table = np.full((len(queries), width + (judge.width if judge else 0)), np.nan, np.float32)
        for row, (passages, logits, vectors) in zip(table, self._verdicts(queries, self._texts(queries)), strict=True):
            if passages:
                row[:] = np.r_[evidence.summaries(logits, passages), softmax(logits / _TEMPERATURE) @ vectors]
        features = Features.of(table[:, :1], _RULE_VARIANCE, None) + Features.of(table[:, 1:width], _SUMMARY_VARIANCE)
        return features + Features.of(table[:, width:], _VECTOR_VARIANCE) if judge else features

    def _features(self, queries: Queries) -> Features:
        """Those of the passages, and then, as the last block, those of the question."""
        queries, encoder = self._as_read(queries), self._encoder(self.question_model, LayerMean())
        return self._passage_features(queries) + prompt_features(encoder, queries, True, self._runtime())

    @staticmethod
    def _question(features: Features) -> tuple[Features, np.ndarray]:
        """The question's block, and which queries have no passages."""
        block = features.blocks[-1]
        return Features(features.values[:, -block.width :], [block]), np.isnan(features.values[:, 0])

    def _fit_features(self, features: Features, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
        question, alone = self._question(features)
        if len(np.unique(groups[~alone])) < 2:
            raise ValueError(
                "The training questions have no passages. Fit a pipeline, as in (bm25 >> AnswerQuality()).fit(topics, "
                "labels), or predict from the question alone with VAP3."
            )
        self.probe_, unseen = fit_calibrated(question, labels, groups, self.seed)
        unseen[~alone] = super()._fit_features(features[~alone], labels[~alone], groups[~alone])
        return unseen

    def _apply(self, features: Features) -> np.ndarray:
        question, alone = self._question(features)
        return np.where(alone, self.probe_(question.values), super()._apply(features))

    def compute(self, queries: Queries) -> np.ndarray:
        if self.fitted:
            return self._apply(self._features(queries))
        verdicts = self._verdicts(queries, self._texts(queries))
        return expit([evidence.log_odds_of_an_answer(v.logits) if v.passages else -np.inf for v in verdicts])
