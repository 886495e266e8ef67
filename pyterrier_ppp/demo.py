"""A tour on a built-in sample: facts about chemical elements, put into sentences and questions by this project."""

import warnings

import pandas as pd
import pyterrier as pt
from ir_measures import nDCG

from .corpus.memory import MemoryCorpus
from .corpus.retrieval import QueryLikelihood
from .evaluation.comparison import compare
from .evaluation.measures import Kendall, Pearson
from .predictors.baselines.scores import NQC
from .predictors.nnqpp.predictor import NNQPP
from .predictors.vap3.predictor import VAP3

_ELEMENTS = """hydrogen H, helium He, lithium Li, beryllium Be, boron B, carbon C, nitrogen N, oxygen O,
fluorine F, neon Ne, sodium Na, magnesium Mg, aluminium Al, silicon Si, phosphorus P, sulfur S, chlorine Cl,
argon Ar, potassium K, calcium Ca,
scandium Sc, titanium Ti, vanadium V, chromium Cr, manganese Mn, iron Fe, cobalt Co, nickel Ni, copper Cu, zinc Zn,
gallium Ga, germanium Ge, arsenic As, selenium Se, bromine Br, krypton Kr"""
#: Each fact's sentence, then questions about it. Some use the sentence's words, and some mislead a word matcher.
_FACTS = {
    "symbol": (
        "The chemical symbol of {name} is {symbol}.",
        ["what is the chemical symbol of {name}", "how is {name} abbreviated in the periodic table"],
    ),
    "number": (
        "An atom of {name} has {number} protons, which is its atomic number.",
        ["how many protons does {name} have", "what is the nuclear charge of the chemical {name}"],
    ),
    "period": (
        "In the periodic table, {name} stands in period {period}.",
        ["which period is {name} in", "how many electron shells does an atom of {name} have"],
    ),
}


def sample() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Documents, topics (grouped by element) and qrels."""
    documents, questions = [], []
    for number, element in enumerate(_ELEMENTS.split(","), 1):
        name, symbol = element.split()
        values = {"name": name, "symbol": symbol, "number": number, "period": 1 + sum(number > n for n in (2, 10, 18))}
        for fact, (sentence, wordings) in _FACTS.items():
            documents.append({"docno": f"{name}-{fact}", "text": sentence.format(**values)})
            asked = [wording.format(**values) for wording in wordings]
            questions += [
                (f"{name}-{fact}-{i}", q, name, [asked[1 - i]], f"{name}-{fact}", 1) for i, q in enumerate(asked)
            ]
    table = pd.DataFrame(questions, columns=["qid", "query", "qgroup", "qvariations", "docno", "label"])
    return pd.DataFrame(documents), table[["qid", "query", "qgroup", "qvariations"]], table[["qid", "docno", "label"]]


def run() -> None:
    documents, topics, qrels = sample()
    print(f"{len(documents)} sentences and {len(topics)} questions about chemical elements, made from templates.")
    print("This shows the workflow. The figures say nothing about real data.\n")
    texts = dict(zip(documents["docno"], documents["text"], strict=True))
    retriever = QueryLikelihood(MemoryCorpus(documents), 20) >> pt.apply.text(lambda row: texts[row["docno"]])
    is_test = topics["qgroup"].isin(topics["qgroup"].unique()[::3])
    train, test = topics[~is_test], topics[is_test]

    qpp = NNQPP(measure=nDCG @ 10)
    qpp.fit(retriever(train), qrels)
    systems = {"NQC": NQC(), "NNQPP, unfitted": NNQPP(), "NNQPP, fitted": qpp}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTerrier's advice on sharing the retriever
        table = pt.Experiment(
            [retriever >> predictor for predictor in systems.values()],
            test,
            qrels,
            [nDCG @ 10, Pearson(nDCG @ 10), Kendall(nDCG @ 10)],
            names=list(systems),
            round=3,
        )
    print("Predicting retrieval quality on held-out elements:", table.to_string(index=False), sep="\n", end="\n\n")

    # No LLM is run. The system whose success VAP3 learns answers with the first sentence retrieved.
    first = (retriever % 1).transform(topics)[["qid", "docno"]]
    labels = first.merge(qrels, how="left").fillna({"label": 0})[["qid", "label"]]
    vap3 = VAP3().fit(train, labels)
    table = compare({"VAP3": vap3}, test, labels)[["name", "AUROC", "accuracy", "Brier"]]
    print("Predicting from the question alone whether the first sentence answers it:")
    print(table.round(3).to_string(index=False), end="\n\n")
    print(vap3.transform(test.head(6)).merge(labels)[["query", "qpp", "label"]].round(3).to_string(index=False))
