"""How well NNQPP predicts: the headline rows, ablations, learning curves, calibration and interval coverage."""

import functools
import itertools
from unittest import mock

import common
import data
import no_labels
import numpy as np
import pandas as pd
from ir_measures import RR, nDCG

import pyterrier_ppp as ppp
from pyterrier_ppp.core.queries import Queries
from pyterrier_ppp.core.splits import assign_folds, groups
from pyterrier_ppp.core.targets import true_values
from pyterrier_ppp.evaluation.statistics import unweighted
from pyterrier_ppp.predictors.nnqpp import pretrained

SETS = "dl2019 dl2020 msmarco nfcorpus squad cranfield cranfield-dense vaswani"
IN_FOLDS = {
    "msmarco": (data.msmarco_dev, RR @ 10),
    "cranfield": (data.cranfield_results, nDCG @ 10),
    "cranfield-dense": (functools.partial(data.cranfield_results, dense=True), nDCG @ 10),
    "vaswani": (data.vaswani_results, nDCG @ 10),
}


def each_set(options):
    """The chosen sets' names. While one is in use, the pretrained head is one that has not seen its collection."""
    for name in options.sets.split():
        family = "dl" if name.startswith(("dl", "msmarco")) else name.partition("-")[0]
        numbers = no_labels.head_without(options.data, family, (("nDCG", (10,)), ("RR", (10,))))
        with mock.patch.object(pretrained, "shipped", return_value=numbers):
            yield name


def labelled(frame, truth, measure):
    """Only queries with results count."""
    queries = Queries(frame)
    return true_values(queries, truth, measure).loc[queries.keys]


@functools.cache
def splits(root, name):
    """Pairs of a training frame and a test frame, the labels, and the measure."""
    if name.startswith("dl"):
        test, train = (data.trec_dl(root, year) for year in ((2019, 2020) if name == "dl2019" else (2020, 2019)))
    elif name == "nfcorpus":
        train, test = (data.nfcorpus_results(root, split) for split in ("train", "test"))
    elif name == "squad":
        frame, qrels = data.squad_results(root)
        training = frame.qgroup.isin(sorted(frame.qgroup.unique())[::2])
        return [(frame[training], frame[~training])], labelled(frame, qrels, RR @ 10), RR @ 10
    else:
        load, measure = IN_FOLDS[name]
        frame, truth = load(root)
        queries = Queries(frame)
        fold = queries.broadcast(assign_folds(groups(queries), 5, seed=0))
        return [(frame[fold != k], frame[fold == k]) for k in range(5)], labelled(frame, truth, measure), measure
    return [(train[0], test[0])], pd.concat([labelled(*part, nDCG @ 10) for part in (train, test)]), nDCG @ 10


def correlations(predicted, labels):
    sample = unweighted(predicted.to_numpy(), labels.loc[predicted.index].to_numpy())
    return sample.pearson()[0], sample.kendall()[0]


def held_out(make, pairs, labels):
    return pd.concat([make().fit(train, labels).predict(test) for train, test in pairs])


def best_score_based(train, labels):
    """The score-based predictor and depth with the best Kendall on the training queries."""
    kinds = (ppp.NQC, ppp.WIG, ppp.SMV, ppp.NSigma, ppp.SigmaMax, ppp.RSD)
    candidates = [kind(depth) for kind in kinds for depth in (2, 5, 10, 20, 50, 100)]
    return max(candidates, key=lambda predictor: correlations(predictor.predict(train), labels)[1])


def headline(options):
    epochs = None if options.epochs is None else int(options.epochs)
    for name in each_set(options):
        pairs, labels, measure = splits(options.data, name)
        test, intervals, tuned, seconds = pd.concat([test for _, test in pairs]), [], 0, 0.0
        for train, part in pairs:
            taken, fitted = common.timed(
                functools.partial(ppp.NNQPP(measure=measure, epochs=epochs).fit, train, labels)
            )
            intervals.append(fitted.interval(part))
            tuned, seconds = tuned + fitted.fine_tuned_, seconds + taken
        bounds = pd.concat(intervals)
        rows = {"fitted": bounds.qpp}
        if tuned:
            rows["epochs=0"] = held_out(functools.partial(ppp.NNQPP, epochs=0, measure=measure), pairs, labels)
        if "score" in test:
            rows["NQC"] = ppp.NQC()
            # With folds, this choice has seen most test queries, which favours the rival.
            best = best_score_based(pairs[0][0], labels)
            rows[f"best on train: {best}"] = best
        table = ppp.compare(rows, test, labels, baseline="fitted")[:-1]
        shown = {s: [common.with_interval(row, s) for _, row in table.iterrows()] for s in ("Pearson", "Kendall")}
        common.show(
            f"{name}, {measure}, {len(bounds)} queries",
            {"": table.name, **shown, "p against fitted": table["Kendall p"]},
        )
        true = labels.loc[bounds.index]
        print(
            f"fit {seconds / len(pairs):.0f} s; fine-tuning kept in {tuned} of {len(pairs)}; "
            f"calibration error {unweighted(bounds.qpp.to_numpy(), true.to_numpy()).calibration_error()[0]:.3f}; "
            f"90% interval covers {true.between(bounds.low, bounds.high).mean():.3f} "
            f"at width {(bounds.high - bounds.low).mean():.2f}",
            flush=True,
        )


def ablations(options):
    frozen = functools.partial(ppp.NNQPP, epochs=0)
    variants = {
        "epochs=0": frozen,
        "neighbours=0": functools.partial(frozen, neighbours=0),
        "scores=False": functools.partial(frozen, scores=False),
        **{f"depth={depth}": functools.partial(frozen, depth=depth) for depth in (1, 2, 3, 10)},
    }
    table = {"": list(variants)}
    for name in each_set(options):
        pairs, labels, measure = splits(options.data, name)
        predicted = [held_out(functools.partial(v, measure=measure), pairs, labels) for v in variants.values()]
        table[name] = ["{:.3f} / {:.3f}".format(*correlations(values, labels)) for values in predicted]
    common.show("Ablations, Pearson / Kendall", table)


def curves(options):
    """Kendall against the number of training queries: the mean of ten draws, or of three from 1,000 queries on."""
    for name in each_set(options):
        pairs, labels, measure = splits(options.data, name)

        def kendall(predictor, test, labels=labels):
            return correlations(predictor.predict(test), labels)[1]

        row = {"0": np.mean([kendall(ppp.NNQPP(measure=measure), test) for _, test in pairs])}
        for size in (size for size in (50, 200, 1000, 2000) if size < pairs[0][0].qid.nunique()):
            draws = enumerate(itertools.islice(itertools.cycle(pairs), 10 if size < 1000 else max(3, len(pairs))))
            frozen = ppp.NNQPP(epochs=0, measure=measure)
            row[str(size)] = np.mean(
                [
                    kendall(frozen.fit(common.sample_queries(train, size, seed), labels), test)
                    for seed, (train, test) in draws
                ]
            )
        common.show(f"{name}: Kendall by training queries", [row])


def published(options):
    """The paper's method beside ours on the first split, and Kendall against the size of the store (its Figure 1)."""
    for name in each_set(options):
        [(train, test), *_], labels, measure = splits(options.data, name)
        rows = []
        for predictor in (ppp.NNQPP(epochs=0, measure=measure), ppp.NNQPP.paper(common.CROSS_ENCODER)):
            pearson, kendall = correlations(predictor.fit(train, labels).predict(test), labels)
            rows.append({"": predictor.layout, "Pearson": pearson, "Kendall": kendall})
            full = predictor.store_
            vectors = full.index.reconstruct_n(0, len(full))
            for share in (0.2, 0.6):
                kept = np.random.default_rng(0).permutation(len(full))[: int(share * len(full))]
                texts = [full.texts[i] for i in kept]
                predictor.store_ = full.empty(vectors.shape[1]).with_queries(
                    texts, texts, vectors[kept], full.labels[kept]
                )
                rows[-1][f"with {share:.0%} of the store"] = correlations(predictor.predict(test), labels)[1]
        common.show(f"{name}: the default and the paper's method", rows)


def repeats(options):
    """Traffic in which needs come back: each NFCorpus test query is sent four times, with a word or two added."""
    _, splits_of = data.nfcorpus(options.data)
    (frame, qrels), (topics, _) = data.nfcorpus_results(options.data, "test"), splits_of["test"]
    wordings = ["{}", "{} facts", "about {}", "{} information"]
    topics = topics[topics.qid.isin(frame.qid)]
    traffic = pd.concat(
        topics.assign(qid=topics.qid + f"/{i}", query=topics["query"].map(w.format)) for i, w in enumerate(wordings)
    )
    results = data.bm25_results("nfcorpus-repeats", data.nfcorpus(options.data)[0], traffic)
    labels = labelled(results, pd.concat(qrels.assign(qid=qrels.qid + f"/{i}") for i in range(4)), nDCG @ 10)
    later = results.qid.isin(traffic.qid.sample(frac=0.3, random_state=0))
    rows = {f"neighbours={k}": ppp.NNQPP(neighbours=k).fit(results[~later], labels) for k in (0, 20)}
    table = ppp.compare(rows, results[later], labels, baseline="neighbours=0")[:-1]
    common.show(
        "Simulated near-repeat traffic",
        table[["name", "Pearson", "Kendall", "Kendall low", "Kendall high", "Kendall p"]],
    )


if __name__ == "__main__":
    with ppp.job(megabytes=8000):
        common.run(__doc__, [headline, ablations, curves, published, repeats], sets=SETS, epochs=None)
