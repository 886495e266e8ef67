"""Choosing among any number of options, by their expected quality and their cost."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ..core.arguments import at_least, runtime
from ..core.excerpts import question_in
from ..core.frames import Table
from ..core.jobs import own_job
from ..core.predictor import Learned, Predictor
from ..core.queries import Queries
from ..core.targets import DEFAULT_MEASURE, Labelled, Truth
from ..learning.features import Features
from ..learning.stacking import fitted_copy, out_of_fold
from .branches import Branch, takes_topics
from .dispatch import dispatch, merged
from .gains import Quality
from .outcomes import OutcomeModel, outcomes_of
from .policies import Policy
from .router import Router

#: The folds behind the training values of a learned predictor that offers only its prediction.
_FOLDS = 3
#: The prior variances of such a prediction, and of a query's shape.
_PREDICTION_VARIANCE, _SHAPE_VARIANCE = 0.3, 0.03
#: Words, numbers, digits, sentence ends and symbols, which are counted in this many characters at most.
_COUNTED, _CHARACTERS = [re.compile(p) for p in (r"\w+", r"\d+", r"\d", r"[.?!]\s", r"[^\w\s]")], 10_000


def _shape(queries: Queries) -> Features:
    """How long and how numerical each query is, which an encoder's mean vector hardly shows."""
    texts = [question_in(text, _CHARACTERS) for text in queries.any_text] if queries.has_text else [""] * len(queries)
    counts = np.array([[len(pattern.findall(text)) for pattern in _COUNTED] for text in texts])
    return Features.of(np.c_[np.log1p(counts), counts[:, 1:] / (1 + counts[:, :1])], _SHAPE_VARIANCE)


def _describes(predictor: Predictor) -> bool:
    return getattr(predictor, "_describes", False)


@dataclass(eq=False, repr=False)
class Select(Router):
    """Runs each query through the option that is expected to do best for its cost.

    The column ``qroute`` names the option, and ``qpp`` is its expected quality. A query whose option fails or returns
    nothing takes its next best. Where validation shows no clear gain from choosing, all take the best single option.

    Args:
        options: Pipelines by name. One that retrieves gets topics, and any other gets the rows that reach the selector.
            None passes those on as they are.
        costs: What each option costs for one query, by name, in any unit. Without them, all are free.
        budget: The mean cost a query to keep to, on queries like the training queries. Without one, each query takes
            its best option. It and ``costs`` can be changed without another fit.
        predictor: Reads each query, once for all the options. By default it is ``NNQPP()`` for results with text, and
            else ``VAP3()``. Those and ``AnswerQuality`` give all their features, and any other gives its prediction.
        measure: The quality that ``fit`` computes from qrels or gold answers: a measure, or a function from an
            option's output and the truth to a number by qid.
        seed: Fixes the folds of the validation.

    Attributes:
        predictor_: The fitted copy of the predictor.
        model_: The regressions that give the expected qualities.
        validation_: The training queries' true qualities, their groups, and what was expected of them unseen.
        names_: The options' names at the time of the fit.

    Example:
        >>> sums = [f"What is {n} times {n + 4321}?" for n in range(7000, 7008)]
        >>> facts = [f"What is the capital of {name}?" for name in "Chad Cuba Iran Laos Mali Oman Peru Togo".split()]
        >>> prompts = pd.DataFrame({"qid": range(16), "query": sums + facts})
        >>> outcomes = prompts[["qid"]].assign(small=[0] * 8 + [1] * 8, large=1)
        >>> select = ppp.Select({"small": None, "large": None}, costs={"small": 1, "large": 10}, budget=5.5)
        >>> new = pd.DataFrame({"qid": ["a", "b"], "query": ["What is 9182 times 377?", "Capital of Chile?"]})
        >>> select.fit(prompts, outcomes)(new).qroute.tolist()
        ['large', 'small']
    """

    options: Mapping[str, Branch]
    _: KW_ONLY
    costs: Mapping[str, float] | None = runtime(None)
    budget: float | None = runtime(None)
    predictor: Predictor | None = None
    measure: Quality = DEFAULT_MEASURE
    seed: int = at_least(0, 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        options = self.options if isinstance(self.options, Mapping) else {}
        if len(options) < 2 or not all(isinstance(n, str) and (o is None or callable(o)) for n, o in options.items()):
            raise ValueError("Select takes a dict of two or more pipelines by name.")
        self._prices()

    def _branches(self) -> dict[str, Branch]:
        names = vars(self).get("names_", list(self.options))
        if set(names) != set(self.options):
            raise RuntimeError(f"This Select was fitted with the options {names}. Pass those, or call fit again.")
        return {name: self.options[name] for name in names}

    def _prices(self) -> np.ndarray:
        """The options' costs in order, checked together with the budget."""
        if self.costs is None:
            if self.budget is not None:
                raise ValueError("budget= needs costs=.")
            return np.zeros(len(self.options))
        costs = np.array([self.costs.get(name, np.nan) for name in self._branches()], dtype=float)
        if len(self.costs) != len(costs) or not (np.isfinite(costs) & (costs >= 0)).all():
            raise ValueError(f"costs= needs a number of at least 0 for each of {list(self.options)}, and no others.")
        if self.budget is not None and not self.budget >= costs.min():
            raise ValueError(f"budget={self.budget} is less than the cheapest option's cost, {costs.min():g}.")
        return costs

    def _reader(self) -> Predictor | None:
        return vars(self).get("predictor_") or self.predictor

    def input_columns(self) -> list[list[str]]:
        predictor = self._reader()
        return [["qid", "query"]] if predictor is None or self.retriever is not None else predictor._accepted()

    def _remedy(self, missing: list[str]) -> str:
        predictor = self._reader()
        return super()._remedy(missing) if predictor is None else predictor._remedy(missing)

    def _default_predictor(self, frame: pd.DataFrame) -> Predictor:
        from ..predictors.nnqpp.predictor import NNQPP
        from ..predictors.vap3.predictor import VAP3

        return (
            NNQPP(neighbours=0, epochs=0)
            if any(set(c) <= set(frame) for c in NNQPP(query=self.query)._accepted())
            else VAP3()
        )

    @staticmethod
    def _features(predictor: Any, queries: Queries, values: np.ndarray | None = None) -> Features:
        queries = predictor._queries(queries.frame)
        if _describes(predictor):
            return predictor._features(queries) + _shape(predictor._as_read(queries))
        values = predictor._values(queries) if values is None else values
        return Features.of(values[:, None], _PREDICTION_VARIANCE) + _shape(queries)

    def fit(
        self, frame: pd.DataFrame, truth: Truth, valid: pd.DataFrame | None = None, valid_truth: Truth | None = None
    ) -> Self:
        """Learn each option's expected quality, afresh.

        Args:
            frame: The training queries, or their results.
            truth: The outcomes: qid, and a column of quality for each option, on any one scale. Or qrels or gold
                answers, and each option is then run on the judged queries.
            valid: Queries on which to meet the budget and to test the gain. By default those are done by
                cross-validation.
            valid_truth: Their truth. By default ``truth`` serves for both.

        Returns:
            This selector.
        """
        learner = self.clone()
        with own_job():
            learner._learn(frame, truth, valid, truth if valid_truth is None else valid_truth)
        self.__dict__ = learner.__dict__
        return self

    def _labelled(self, frame: pd.DataFrame, truth: Truth) -> tuple[Labelled, np.ndarray]:
        """The outcomes, and the queries labelled with those of the option that varies most, from 0 to 1."""
        queries = Queries(self._retrieve(frame), self.query)
        outcomes = outcomes_of(queries, truth, self.options, self.measure)
        labels = outcomes[outcomes.std(ddof=0).idxmax()]
        data = Labelled.join(
            queries, ((labels - labels.min()) / (np.ptp(labels) or 1)).rename_axis("qid"), DEFAULT_MEASURE
        )
        return data, outcomes.loc[data.queries.keys].to_numpy(float)

    def _learn(self, frame: pd.DataFrame, truth: Truth, valid: pd.DataFrame | None, valid_truth: Truth) -> None:
        data, outcomes = self._labelled(frame, truth)
        data.require_learnable()
        predictor, values = self._with_query(self.predictor or self._default_predictor(data.queries.frame)), None
        if isinstance(predictor, Learned):
            values = None if _describes(predictor) else out_of_fold(predictor, data, _FOLDS, self.seed)
            predictor = fitted_copy(predictor, data)
        self.predictor_, self.names_ = predictor, list(self.options)
        features = self._features(predictor, data.queries, values)
        self.model_, unseen = OutcomeModel.fit(features, outcomes, data.groups, self.seed)
        if valid is not None:
            data, outcomes = self._labelled(valid, valid_truth)
            unseen = self._expected(data.queries)
        self.validation_ = {"expected": unseen, "true": outcomes, "groups": data.groups}

    def _require_fit(self) -> None:
        if not hasattr(self, "model_"):
            raise RuntimeError("This Select is not fitted. Call fit(frame, outcomes) first.")

    def _expected(self, queries: Queries) -> np.ndarray:
        self._require_fit()
        if not len(queries):
            return np.zeros((0, len(self.names_)))
        return self.model_(self._features(self.predictor_, queries))

    def expected(self, frame: Table) -> pd.DataFrame:
        """Predict each option's quality, without running any.

        Args:
            frame: Queries or results.

        Returns:
            A column for each option, indexed by qid.
        """
        queries = Queries(self._retrieve(self._queries(frame).frame), self.query)
        return pd.DataFrame(self._expected(queries), queries.qids, self.names_)

    def _policy(self) -> Policy:
        self._require_fit()
        costs, known = self._prices(), vars(self).get("_known_policy")
        if known is None or known[0] != (costs.tolist(), self.budget):
            unseen, true, groups = (self.validation_[name] for name in ("expected", "true", "groups"))
            self._known_policy = known = (
                (costs.tolist(), self.budget),
                Policy.of(unseen, true, groups, costs, self.budget),
            )
        return known[1]

    @property
    def single_(self) -> str | None:
        """The option that all queries take because choosing showed no clear gain, or None if it did."""
        single = self._policy().single
        return None if single is None else self.names_[single]

    def _route(self, queries: Queries, asked: Queries) -> pd.DataFrame:
        policy, costs, options, expected = self._policy(), self._prices(), self._branches(), self._expected(queries)
        outputs = dispatch(queries, policy.preferences(expected, costs), options)
        if len(empty := asked.subset(~asked.keys.isin(queries.keys))):
            # Nothing is known of a topic that retrieved nothing, so it tries what does best on average.
            [usual] = policy.preferences(self.validation_["true"].mean(0, keepdims=True), costs)
            usable = [number for number in usual if takes_topics(options[self.names_[number]])]
            outputs += dispatch(empty, np.tile(usable, (len(empty), 1)), options)
        return merged(outputs, asked, self.column, pd.DataFrame(expected, queries.keys, self.names_))

    def _state(self) -> dict[str, Any]:
        # The fitted copy stands in for the predictor that it was made from.
        state = super()._state() | {"options": dict(self.options), "costs": self.costs and dict(self.costs)}
        return state | {"predictor": self.predictor_, "predictor_": None} if "predictor_" in state else state

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        return super()._restore(state | {"predictor_": state["predictor"]} if "predictor_" in state else state)
