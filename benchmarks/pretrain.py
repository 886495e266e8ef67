"""Rebuilds the pretrained head, pyterrier_ppp/predictors/nnqpp/pretrained.json, from the data folder."""

import functools
import json
from pathlib import Path

import common
import lists
import numpy as np
import pandas as pd
import runs
import torch
from scipy.optimize import minimize

from pyterrier_ppp.learning.linear import standardise
from pyterrier_ppp.neural import hub
from pyterrier_ppp.predictors.nnqpp import pretrained
from pyterrier_ppp.predictors.nnqpp.predictor import PRETRAINED_DEPTH as DEPTH

#: Each list is also seen in other ways: the arguments of Lists.features, and the weight of that view.
VIEWS = {
    "whole": ({"depth": DEPTH}, 1.0),
    "cut at 10": ({"depth": DEPTH, "cut": 10}, 0.4),
    "no scores": ({"depth": DEPTH, "scores": False}, 0.2),
    "no judge": ({"depth": DEPTH, "blind": True}, 0.1),
    "depth 3": ({"depth": 3}, 0.1),
}
MEASURES = {
    "nDCG": (1, 3, 10, 100),
    "P": (1, 3, 10, 20),
    "RR": (1, 10),
    "Success": (1, 3, 10, 100),
    "AP": (1, 10, 100),
    "R": (1, 10, 100),
}
#: The features of the gate, and those of each kind's regression, where more of each must mean a better ranking.
GATE = (
    *("best lead", "judgment spread", "peak", "near the best", "second judgment", "ranked by the judge"),
    *("mean judgment", "tail height", "first height", "coherence", "coverage", "brevity"),
)
_IN_BOTH = ("second judgment", "mean judgment", "coherence", "coverage", "brevity")
RISING = tuple(name for name in pretrained.FEATURES if name not in GATE or name in _IN_BOTH)
#: The loss is the squared error, plus these multiples of: the misordering of pairs of queries within a run, the gate's
#: cross-entropy, the change when a list is cut, the error of the gain from reranking, and the squared weights of
#: the regressions and of the gate.
ORDER, KIND, CUT, GAIN, DECAY, GATE_DECAY = 0.5, 0.008, 5.0, 8.0, 0.008, 0.008
#: The difference of predictions that makes a pair's order e times as likely.
ORDER_SCALE = 1 / 8
#: BM25's run counts as much as this many other runs of its collection.
BM25_WEIGHT, PAIRS_A_RUN = 4, 1200


class Table:
    """One row for each query of each run."""

    def __init__(self, root):
        self.runs = [run for run in lists.everything(root) if run.name in runs.ENGLISH]
        sizes = [len(run.queries) for run in self.runs]
        self.rows = pd.DataFrame(
            [(lists.family(r.name), r.name, r.retriever) for r in self.runs], columns=["family", "name", "retriever"]
        )
        self.rows = self.rows.assign(size=sizes).loc[self.rows.index.repeat(sizes)].reset_index(names="run")
        self.raw = torch.stack([torch.cat([run.features(**how) for run in self.runs]) for how, _ in VIEWS.values()])
        self.rows["qid"] = np.concatenate([run.queries.keys for run in self.runs])
        before, after = (self.rows[self.rows.retriever == name].reset_index() for name in ("bm25", "reranked"))
        #: The rows of the same query before and after reranking by the judge.
        self.reranked = before.merge(after, on=["name", "qid"])[["index_x", "index_y"]].to_numpy()
        rng = np.random.default_rng(0)
        self.pairs = np.concatenate(
            [rng.choice(rows, (PAIRS_A_RUN, 2)) for rows in self.rows.groupby("run").indices.values()]
        )

    @functools.cache  # noqa: B019
    def true(self, measure):
        return torch.tensor(np.concatenate([run.true(measure) for run in self.runs]), dtype=torch.float32)

    def weights(self, without):
        """Each kind of collection counts the same, and so does each collection within its kind."""
        rows = self.rows.assign(one=self.rows.name.isin(lists.ONE_ANSWER))
        weights = np.where(rows.retriever == "bm25", BM25_WEIGHT, 1) / rows["size"] * (rows.family != without)
        weights = (weights / weights.groupby(rows.name).transform("sum")).fillna(0)
        return torch.tensor((weights / weights.groupby(rows.one).transform("sum") / 2).to_numpy(), dtype=torch.float32)


def minimised(loss, start, bounds=None, steps=80):
    def value_and_slope(numbers):
        tensor = torch.tensor(numbers, dtype=torch.float32).view_as(start).requires_grad_()
        (value := loss(tensor)).backward()
        return value.item(), tensor.grad.double().flatten().numpy()

    found = minimize(
        value_and_slope,
        start.flatten().double(),
        jac=True,
        bounds=bounds,
        method="L-BFGS-B",
        options={"maxiter": steps},
    )
    return torch.tensor(found.x, dtype=torch.float32).view_as(start)


def train(table, without=None, measures=MEASURES):
    """The head's numbers, learned from every family of collections but one."""
    weights, views = table.weights(without), torch.tensor([weight for _, weight in VIEWS.values()])
    seen = table.raw[0, weights > 0].numpy()
    mean, scale = (torch.tensor(moment(seen, 0)) for moment in (np.nanmean, np.nanstd))
    features, views = standardise(table.raw, mean, scale).nan_to_num(0.0), views / views.sum()
    (first, second), (before, after) = torch.tensor(table.pairs).T, torch.tensor(table.reranked).T
    pair_weights = weights[first] * torch.tensor(table.rows["size"].to_numpy())[first] / PAIRS_A_RUN
    one_answer = torch.tensor(table.rows.name.isin(lists.ONE_ANSWER).to_numpy(), dtype=torch.float32)

    def error(numbers, mapping, true, seen):
        predicted = pretrained.mixture(features[:seen].flatten(0, 1), numbers, mapping).view(seen, -1)
        signs = (true[first] - true[second]).sign()
        misordered = torch.nn.functional.softplus(signs * (predicted[:, second] - predicted[:, first]) / ORDER_SCALE)
        by_view = (predicted - true) ** 2 @ weights + ORDER * misordered @ (pair_weights * signs.abs())
        errors, moves = predicted[0] - true, predicted[0] - predicted[1]
        gains = (errors[after] - errors[before]) ** 2 @ weights[after]
        return by_view @ views[:seen] / views[:seen].sum() + CUT * moves**2 @ weights + GAIN * gains

    def loss(numbers):
        gate = features[0] @ numbers[2, :-1] + numbers[2, -1]
        kind = torch.nn.functional.binary_cross_entropy_with_logits(gate, one_answer, weights, reduction="sum")
        decay = DECAY * numbers[:2, :-1].square().sum() + GATE_DECAY * numbers[2, :-1].square().sum()
        return error(numbers, None, table.true("nDCG@10"), len(VIEWS)) + KIND * kind + decay

    free, fixed = (None, None), (0, 0)
    kind = [
        (0, None) if name in RISING else free if name == "ranked by the judge" else fixed
        for name in pretrained.FEATURES
    ]
    bounds = [*kind, free, *kind, free, *(free if name in GATE else fixed for name in pretrained.FEATURES), free]
    numbers = minimised(loss, torch.zeros(3, len(pretrained.FEATURES) + 1), bounds)
    unchanged = torch.eye(2, 2 + pretrained.MAPPED_FEATURES + 1)

    def mapping(measure):
        if measure == "nDCG@10":
            return unchanged
        # Here the scale matters more than the order, which the regressions have settled.
        true = table.true(measure)
        return minimised(
            lambda m: (
                10 * (pretrained.mixture(features[0], numbers, m) - true) ** 2 @ weights
                + error(numbers, m, true, 2)
                + DECAY * (m - unchanged)[:, :-1].square().sum()
            ),
            unchanged,
            steps=25,
        )

    def listed(tensor):
        return np.round(tensor.double().numpy(), 4).tolist()

    return {
        "judge": [hub.CROSS_ENCODER, hub.PINNED[hub.CROSS_ENCODER]],
        "features": pretrained.FEATURES,
        "mean": listed(mean),
        "scale": listed(scale),
        "weights": listed(numbers),
        "measures": {name: {k: listed(mapping(f"{name}@{k}")) for k in cutoffs} for name, cutoffs in measures.items()},
    }


def rebuild(options):
    numbers = train(Table(options.data))
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in numbers.items())
    Path(pretrained.__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    common.run(__doc__, [rebuild])
