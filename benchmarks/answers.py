"""How well the rightness of answers is predicted: from the passages, from the LLM's states, and from its confidence.

Fitted rows are in grouped 5-fold cross-validation. The LLMs' replies are cached, so a second run is quicker.
"""

import common
import data
import lists
import numpy as np
import pandas as pd
import runs
from sklearn.linear_model import LogisticRegression

import pyterrier_ppp as ppp
from pyterrier_ppp.neural import hub
from pyterrier_ppp.predictors.answers import evidence

#: Two worked examples, and a last message that each question takes the place of.
EXAMPLES = [
    {"role": "user", "content": "what is the capital of italy"},
    {"role": "assistant", "content": "Rome"},
    {"role": "user", "content": "who wrote the novel oliver twist"},
    {"role": "assistant", "content": "Charles Dickens"},
    {"role": "user", "content": ""},
]


def report(title, rows, frame, labels, baseline, **arguments):
    table = ppp.compare(rows, frame, labels, baseline=baseline, **arguments)[:-1]
    shown = [common.with_interval(row, "AUROC") for _, row in table.iterrows()]
    common.show(
        f"{title}: {table.queries[0]} questions, {labels.label.mean():.0%} right",
        {"": table.name, "AUROC": shown, f"p against {baseline}": table.get("AUROC p"), "ECE": table["ECE"]},
    )


def rule(options):
    """The weights of the unfitted AnswerQuality: whether BM25's top five hold a relevant document."""
    inputs, found = [], []
    for name in runs.ENGLISH:
        top = lists.judged(name, runs.results(options.data, name), 5)
        top = top.merge(runs.qrels(options.data, name), how="left", on=["qid", "docno"])
        for _, rows in top.groupby("qid"):
            inputs.append(evidence.rule_inputs(rows.logit.to_numpy()))
            found.append((rows.label >= (2 if name in runs.DL else 1)).any())
    model = LogisticRegression().fit(inputs, found)
    print("fitted:", np.r_[model.coef_[0], model.intercept_].round(3), "shipped:", evidence.RULE)


def passages(options):
    for name, strata in (("realtimeqa", None), ("multihop", "source")):
        frame = data.rag(options.data, name)
        labels = frame[["qid", "label"]]
        rows = {
            "AnswerQuality(), unfitted": ppp.AnswerQuality().predict(frame),
            "question alone": common.out_of_fold(ppp.VAP3(), frame, labels),
            "AnswerQuality()": common.out_of_fold(ppp.AnswerQuality(), frame, labels),
        }
        if (depth := int(frame.qcontext.map(len).max())) > 5:  # as many as the LLM read
            rows[f"AnswerQuality(depth={depth})"] = common.out_of_fold(ppp.AnswerQuality(depth=depth), frame, labels)
        report(name, rows, frame, labels, "question alone", strata=strata)
        for source, part in frame.groupby(strata) if strata else ():
            report(source, rows, part, part[["qid", "label"]], "question alone")


def nomiracl(options):
    """Its relevant passages tend to be listed first, which gives the label away. So they are also shuffled."""
    frame, rng = data.rag(options.data, "nomiracl"), np.random.default_rng(0)
    shuffled = frame.assign(qcontext=[list(rng.permutation(texts)) for texts in frame.qcontext])
    for model, part in ((hub.CROSS_ENCODER, frame.lang == "en"), (hub.MULTILINGUAL_CROSS_ENCODER, frame.lang != "en")):
        rows = {
            "AnswerQuality()": ppp.AnswerQuality(model).predict(frame[part]),
            "depth=10": ppp.AnswerQuality(model, depth=10).predict(frame[part]),
            "depth=10, shuffled": ppp.AnswerQuality(model, depth=10).predict(shuffled[part]),
            "GPT-4's verdict": "gpt4_says_yes",
        }
        report(model, rows, frame[part], frame[part][["qid", "label"]], "GPT-4's verdict", strata="lang")


def closed_book(options):
    llm = ppp.HuggingFaceLLM(options.llm, system="Answer each question in a few words.", max_new_tokens=12)
    answer, questions = ppp.Answer(llm, "{query}"), data.prompts(options.data, "evouna-answers")
    questions = questions.loc[questions["query"].str.split().map(len) <= 14, ["qid", "query", "gold_answer"]]
    variations = data.prompts(options.data, "evouna-paraphrased")[["qid", "qvariations"]]
    reworded = questions.merge(variations).sample(options.questions // 3, random_state=0)
    others = questions[~questions.qid.isin(reworded.qid)].sample(options.questions - len(reworded), random_state=0)
    frame = pd.concat([reworded.drop(columns="qvariations"), others], ignore_index=True)
    frame = answer(frame.assign(qmessages=[EXAMPLES] * len(frame)))
    # An answer that rambles past the limit counts as wrong, so that no question is left out.
    labels = ppp.label_answers(frame.drop(columns="qanswer_state"))
    rows = {
        "VAP3()": ppp.VAP3(),
        "VAP3(llm=)": ppp.VAP3(llm=answer),
        "Confidence": ppp.Confidence(llm),
        "both, in an Ensemble": ppp.Ensemble([ppp.VAP3(llm=answer), ppp.Confidence(llm)]),
    }
    rows = {name: common.out_of_fold(predictor, frame, labels) for name, predictor in rows.items()}
    report(options.llm, rows | {"Confidence, unfitted": ppp.Confidence(llm)}, frame, labels, "VAP3()")
    frame = frame.merge(reworded[["qid"]].assign(qvariations=reworded.qvariations.str[:3]))
    labels = labels[labels.qid.isin(frame.qid)]
    for name, predictor in (("VAP3(llm=)", ppp.VAP3(llm=answer)), ("Confidence", ppp.Confidence(llm))):
        rows = {
            "without": common.out_of_fold(predictor.clone(variations=False), frame, labels),
            "with three variations": common.out_of_fold(predictor, frame, labels),
        }
        if predictor.works_unfitted:
            rows |= {"unfitted, without": predictor.clone(variations=False), "unfitted, with": predictor}
        report(name, rows, frame, labels, "without")


def reading(options):
    """SQuAD's questions, answered from BM25's top two paragraphs."""
    llm = ppp.HuggingFaceLLM(options.reader, max_new_tokens=24, batch_size=8)
    results = common.sample_queries(data.squad_results(options.data)[0], 1200)
    answer = ppp.Answer(llm, depth=2)
    frame = answer(results[results["rank"] < 2]).merge(data.squad_answers(options.data))
    labels = ppp.label_answers(frame.drop(columns="qanswer_state"))
    rows = {
        "AnswerQuality": ppp.AnswerQuality(depth=2),
        "VAP3(llm=)": ppp.VAP3(llm=answer),
        "Confidence": ppp.Confidence(llm),
    }
    rows["everything"] = ppp.Ensemble(list(rows.values()))
    rows = {name: common.out_of_fold(predictor, frame, labels) for name, predictor in rows.items()}
    report(options.reader, rows, frame, labels, "everything")


if __name__ == "__main__":
    with ppp.job():
        common.run(
            __doc__,
            [rule, passages, nomiracl, closed_book, reading],
            llm="HuggingFaceTB/SmolLM2-360M-Instruct",
            reader="google/flan-t5-small",
            questions=1800,
        )
