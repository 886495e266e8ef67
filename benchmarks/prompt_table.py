"""Table 2 of the VAP3 paper, in grouped 5-fold cross-validation.

--sets takes names in prompts/, name:label_column, or paths of PromptSET (.jsonl) or VAP3 (.json) files.
--skip takes the names of rows, with semicolons between them.
"""

import common
import data
import pandas as pd

import pyterrier_ppp as ppp
from pyterrier_ppp.core.splits import assign_folds, groups

RATES = (1e-5, 3e-5, 1e-4)


def load(root, name):
    if name.endswith((".jsonl", ".jsonl.gz", ".json", ".json.gz")):
        frame = (ppp.read_promptset if ".jsonl" in name else ppp.read_vap3)(name)
    else:
        name, _, column = name.partition(":")
        frame = data.prompts(root, name)
        frame["label"] = frame[column or "label"]
    return frame.drop(columns="label"), frame[["qid", "label"]]


def fine_tuned(options):
    """The rows that fine-tune, in two folds. Each fold tunes one learning rate, on the paper's network without
    variations, by the loss on validation prompts of its own training half."""
    for name in options.sets.split():
        frame, labels = load(options.data, name)
        model, fold = options.backbone, assign_folds(groups(ppp.Queries(frame)), 2, seed=0)
        rows = {
            "BERT classifier": ppp.TextClassifier(model=model, epochs=2),
            "BERTPE": ppp.BERTPE(model=model, epochs=2),
            "VAP3.paper()": ppp.VAP3.paper(model),
            "paper, no variations": ppp.VAP3.paper(model, variations=False),
            "paper, no FGSM": ppp.VAP3.paper(model, adversarial=0),
            "VAP3()": ppp.VAP3(),
        }
        found = {row: [] for row in rows}
        for train, test in ((frame[fold != k], frame[fold == k]) for k in range(2)):
            tried = [rows["paper, no variations"].clone(learning_rate=rate).fit(train, labels) for rate in RATES]
            best = min(tried, key=lambda fitted: fitted.validation_loss_)
            print(f"{name}: learning rate {best.learning_rate:g}", flush=True)
            for row, predictor in rows.items():
                tuned = predictor.clone(learning_rate=best.learning_rate)
                found[row].append((best if row == "paper, no variations" else tuned.fit(train, labels)).predict(test))
        found = {row: pd.concat(parts) for row, parts in found.items()}
        result = ppp.compare(found, frame.assign(fold=fold), labels, baseline="VAP3.paper()", strata="fold")[:-1]
        shown = [common.with_interval(row, "AUROC") for _, row in result.iterrows()]
        common.show(name, {"": result.name, "AUROC": shown, "p against VAP3.paper()": result["AUROC p"]})


def table(options):
    for name in options.sets.split():
        frame, labels = load(options.data, name)
        rows = {
            "Random": ppp.Random(),
            "Self-evaluation": ppp.SelfEvaluation(ppp.HuggingFaceLLM(options.llm, max_new_tokens=3)),
        }
        rows |= {metric: ppp.Specificity(metric) for metric in ("CC", "DC", "IEF", "PageRank")}
        if "qvariations" in frame:
            rows |= {
                kind.__name__: kind()
                for kind in (ppp.ReciprocalVolume, ppp.DiscountedMatryoshka, ppp.PromptClarity, ppp.PromptEntropy)
            }
            rows["VAP3(), no variations"] = ppp.VAP3(variations=False)
        rows["VAP3()"] = ppp.VAP3()
        rows = {row: source for row, source in rows.items() if row not in options.skip.split(";")}
        if "qoriginal" in frame or "source" in frame:  # these are scored on parts of the data
            rows = {k: v if isinstance(v, pd.Series) else common.out_of_fold(v, frame, labels) for k, v in rows.items()}
        if "qoriginal" in frame:  # as in the paper
            result = ppp.compare(rows, frame[frame.qoriginal], labels, baseline="VAP3()", threshold="mean")
        elif "source" in frame:
            learned = [name for name in rows if "VAP3" in name]
            rows = {k: v if k in learned else (v - v.mean()) / (4 * v.abs().max()) + 0.5 for k, v in rows.items()}
            result = ppp.compare(rows, frame, labels, baseline="VAP3()", strata="source")
            result.loc[~result.name.isin([*learned, "constant"]), "ECE"] = None
        else:
            result = ppp.compare(rows, frame, labels, baseline="VAP3()", folds=5)
        result["AUROC"] = [common.with_interval(row, "AUROC") for _, row in result.iterrows()]
        common.show(name, result[["name", "AUROC", "AUROC p", "accuracy", "F1", "recall", "precision", "ECE"]])


def default(options):
    """VAP3() on labels that played no part in its design, and whether choosing a phrasing helps."""
    for name in ("graphquestions:label_davinci3", "graphquestions:label_flan_t5_xxl", "evouna-answers"):
        frame, labels = load(options.data, name)
        row = ppp.compare({"VAP3()": ppp.VAP3()}, frame, labels, folds=5).iloc[0]
        print(name, "AUROC", common.with_interval(row, "AUROC"), f"ECE {row.ECE:.3f}", flush=True)
    frame, labels = load(options.data, "graphquestions")
    held = ppp.cross_validate(ppp.VAP3(), frame, labels).merge(frame[["qid", "qgroup"]])
    gains = []
    for _, test in held.groupby("fold"):
        inside = frame.qid.isin(test.qid)
        chosen = ppp.best_variation(ppp.VAP3().fit(frame[~inside], labels), frame[inside])
        truth = frame.merge(labels).groupby("query").label.mean()
        gains.append(chosen.assign(before=chosen["query_0"].map(truth), after=chosen["query"].map(truth)))
    gains = pd.concat(gains).groupby("qgroup")[["before", "after"]].mean()
    change = gains.after - gains.before
    print(
        f"best_variation: {gains.before.mean():.3f} to {gains.after.mean():.3f} correct, "
        f"{change.mean():+.3f} +/- {1.96 * change.sem():.3f}"
    )
    answers = data.prompts(options.data, "evouna-answers")
    for match in ("overlap", "contains", "exact", "f1"):
        agrees = (ppp.label_answers(answers, match).label >= 0.5) == answers.label
        print(f"match={match}: agrees with the annotators on {agrees.mean():.3f} (odd rows {agrees[1::2].mean():.3f})")


if __name__ == "__main__":
    with ppp.job(megabytes=8000):
        common.run(
            __doc__,
            [fine_tuned, table, default],
            sets="graphquestions evouna-paraphrased adarague",
            backbone=common.SENTENCE_ENCODER,
            skip="",
            llm="google/flan-t5-small",
        )
