"""What routing is worth: between two LLMs, among retrieval pipelines, and with a promised error rate.

The first run reranks 50 documents for 1,000 queries of five collections, and keeps the outcomes on disk.
"""

import functools

import common
import data
import numpy as np
import pandas as pd
import pyterrier as pt
import runs
from scipy.special import expit, logit

import pyterrier_ppp as ppp
from pyterrier_ppp.core.splits import assign_folds, groups
from pyterrier_ppp.decisions.thresholds import error_threshold

QUERIES, DEPTH = 1000, 50
#: The pairs that each option has the cross-encoder read. NNQPP reads 7 for every query, and the reranker reuses them.
PAIRS = {"bm25": 7, "top 7": 7, "top 20": 20, "reranked": DEPTH}


@functools.cache
def pipelines(root, name):
    """BM25's results, and nDCG@10 for each pipeline."""
    docs, topics, qrels = data.collection(root, name)
    if name == "nfcorpus":
        topics, qrels = data.nfcorpus(root)[1]["train"]
    topics = topics[topics.qid.isin(qrels.qid)].sample(QUERIES, random_state=1)
    if name == "locomo":
        topics = topics.merge(data.jsonl(f"{root}/collections/locomo/topics.jsonl.gz")[["qid", "qgroup"]])
    results, path = data.bm25_results(f"{name}-routing", docs, topics), data.CACHE / f"outcomes-{name}.csv"
    if not path.exists():
        found = {
            "bm25": results,
            "rm3": runs.retrieve(root, name, "rm3", topics),
            "dense": data.dense_results(docs, topics),
        }
        with ppp.job():
            found |= {option: ppp.Reranker(depth=PAIRS[option])(results) for option in list(PAIRS)[:0:-1]}
        table = pd.DataFrame({option: ppp.true_quality(run, qrels) for option, run in found.items()})
        table.loc[results.qid.unique()].rename_axis("qid").to_csv(path)
    return results, pd.read_csv(path, dtype={"qid": str})


def expected_out_of_fold(select, frame, outcomes, choose=False):
    """Each query's expected qualities, or the option that it takes, from a selector fitted on the other folds."""
    queries = ppp.Queries(frame)
    fold = queries.broadcast(assign_folds(groups(queries), 5, seed=0))
    fitted = ((select.clone().fit(frame[fold != k], outcomes), frame[fold == k]) for k in range(5))
    return pd.concat(one(test).groupby("qid").qroute.first() if choose else one.expected(test) for one, test in fitted)


def with_bootstrap(statistic, table):
    rng = np.random.default_rng(0)
    drawn = [statistic(table.iloc[rng.integers(len(table), size=len(table))]) for _ in range(1000)]
    return "{:.3f} ({:.3f} to {:.3f})".format(statistic(table), *np.quantile(drawn, [0.025, 0.975]))


def apgr(table):
    """The area under the share of the quality gap that is recovered, against the share of costly calls."""
    gains = table.gain.to_numpy()[np.argsort(-table.expected.to_numpy())]
    return np.trapezoid(np.r_[0, np.cumsum(gains)] / gains.sum()) / len(gains)


def llms(options):
    """The features were chosen on GSM8K and a sample of 6,500 of MMLU's prompts. MMLU is tested on the others."""
    prompts = data.jsonl(f"{options.data}/routing/routellm.jsonl.gz")
    select, (mmlu, gsm8k) = (
        ppp.Select({"mixtral": None, "gpt4": None}),
        (prompts[(prompts.source == "mmlu") == m] for m in (True, False)),
    )
    seen = mmlu.sample(6500, random_state=0)
    for name, expected in (
        ("GSM8K, 5 folds", expected_out_of_fold(select, gsm8k, prompts)),
        ("MMLU, fitted on 1,500", select.fit(seen[:1500], prompts).expected(mmlu.drop(seen.index))),
    ):
        true = prompts.set_index("qid").loc[expected.index]
        table = pd.DataFrame({"expected": expected.gpt4 - expected.mixtral, "gain": true.gpt4 - true.mixtral})
        print(f"{name}: APGR {with_bootstrap(apgr, table)} on {len(table):,} prompts", flush=True)


def reranking(options):
    """The cost is the pairs that the cross-encoder reads, ours included, as a share of reranking everything."""
    rows = []
    for name in options.sets.split():
        results, outcomes = pipelines(options.data, name)
        queries, means = ppp.Queries(results), outcomes.mean(numeric_only=True)
        gain, group = means.reranked - means.bm25, pd.Series(groups(queries), queries.keys)
        for names in (["bm25", "reranked"], ["top 7", "top 20", "reranked"]):
            expected = expected_out_of_fold(ppp.Select(dict.fromkeys(names)), results, outcomes)
            curve = ppp.tradeoff(expected, outcomes, costs=PAIRS, groups=group)
            half = curve.iloc[(curve.cost - DEPTH / 2).abs().argmin()]
            # Random routing needs no predictor, so its BM25 is free.
            free = ppp.tradeoff(expected * 0, outcomes, costs=PAIRS | {"bm25": 0}, resamples=0)
            random = np.interp(DEPTH / 2, free.cost, free.random)
            shown = (half[["predictor", "predictor low", "predictor high"]] - means.bm25) / gain
            lead = (half[["lead", "lead low", "lead high"]] + half.random - random) / gain
            row = {"": name, "options": ", ".join(names), "gain": gain, "kept at half the cost": shown.iloc[0]}
            rows.append(
                row | {"random": (random - means.bm25) / gain, "lead": "{:.2f} ({:.2f} to {:.2f})".format(*lead)}
            )
    common.show("Selective reranking", rows)


def retrievers(options):
    rows = []
    for name in options.sets.split():
        results, outcomes = pipelines(options.data, name)
        for names in (["bm25", "rm3", "dense", "reranked"], ["bm25", "rm3", "dense"]):
            chosen = expected_out_of_fold(ppp.Select(dict.fromkeys(names)), results, outcomes, choose=True)
            true = outcomes.set_index("qid").loc[chosen.index, names]
            got, best = pd.Series([true.at[key] for key in chosen.items()], chosen.index), true.mean().idxmax()
            row = {"": name, "options": ", ".join(names), "best single": f"{best} {true[best].mean():.3f}"}
            rows.append(row | {"Select": got.mean(), "difference": with_bootstrap(np.mean, got - true[best])})
    common.show("Choosing a pipeline, nDCG@10", rows)


def promise(options):
    """Each trial learns on a third of RealTime QA's weeks, sets the threshold on another and is tested on the rest."""
    log, rows = data.rag(options.data, "realtimeqa"), []
    for seed in range(options.trials):
        part = assign_folds(groups(ppp.Queries(log)), 3, seed)
        predicted = ppp.AnswerQuality().fit(log[part == 0], log)(log)
        for limit in (0.2, 0.3, 0.4):
            route = ppp.Route(pt.Transformer.identity(), max_error=limit).fit(predicted[part == 1], log)
            kept = route(predicted[part == 2]).query("qroute == 'easy'")
            wrong = 1 - kept.label.mean()
            rows.append(
                {
                    "max_error": limit,
                    "a threshold": len(kept) > 0,
                    "answered": len(kept) / (part == 2).sum(),
                    "wrong": wrong,
                    "broken": wrong > limit,
                }
            )
    common.show(f"RealTime QA, {options.trials} splits", pd.DataFrame(rows).groupby("max_error").mean().reset_index())


def simulated_promise(options):
    """Each group's error rate is shifted by its own luck. A large sample gives the true rate above a threshold."""
    rng, rows = np.random.default_rng(0), []

    def sample(count, size):
        predicted = rng.random(count * size)
        chance = expit(logit(predicted) + rng.normal(0, 1, count).repeat(size))
        return predicted, (rng.random(count * size) > chance).astype(float), np.arange(count).repeat(size)

    predicted, errors, _ = sample(400_000, 1)
    for count, size in ((200, 1), (1000, 1), (20, 30), (100, 10)):
        kept = [predicted >= error_threshold(*sample(count, size), 0.2) for _ in range(500)]
        broken = np.mean([one.any() and errors[one].mean() > 0.2 for one in kept])
        rows.append({"groups": count, "of": size, "broken": broken, "answered": np.mean([one.mean() for one in kept])})
    common.show("Simulation, max_error=0.2", rows)


if __name__ == "__main__":
    with ppp.job(megabytes=4000):
        common.run(
            __doc__,
            [llms, reranking, retrievers, promise, simulated_promise],
            sets="squad scifact locomo bioasq nfcorpus",
            trials=50,
        )
