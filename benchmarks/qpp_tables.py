"""Tables 1 and 2 of the NN-QPP paper, for the rows that each data set allows. Cells are Pearson / Kendall / Spearman.

--irds-train and --irds-test take ir_datasets names, such as msmarco-passage/train/judged and
msmarco-passage/trec-dl-2019/judged. Their corpus is indexed with Terrier, in --index.
"""

import functools
from pathlib import Path

import common
import data
import ir_measures
import pandas as pd
import pyterrier as pt
import runs

import pyterrier_ppp as ppp

#: Pearson and Kendall as published, on DL 2019, DL 2020 and DL-Hard.
PUBLISHED = {
    "Clarity": (".271/.229", ".360/.215", ".149/.099"),
    "WIG": (".310/.158", ".204/.117", ".331/.260"),
    "QF": (".295/.240", ".358/.266", ".210/.164"),
    "NeuralQPP": (".289/.159", ".248/.129", ".173/.111"),
    "n(sigma%)": (".371/.256", ".480/.329", ".195/.120"),
    "RSD": (".460/.262", ".426/.364", ".362/.322"),
    "SMV": (".495/.289", ".450/.391", ".375/.269"),
    "NQC": (".466/.267", ".464/.294", ".384/.288"),
    "UEF-NQC": (".507/.293", ".511/.347", ".359/.319"),
    "NQA-QPP": (".348/.164", ".507/.347", ".386/.297"),
    "BERT-QPP": (".491/.289", ".467/.364", ".404/.345"),
    "qppBERT-PL": (".432/.258", ".427/.280", ".330/.266"),
    "QPP-PRP": (".321/.181", ".189/.157", ".090/.061"),
    "NN-QPP": (".519/.318", ".462/.318", ".434/.412"),
    "NNQPP()": (None, None, None),
}
#: The queries that a learned predictor is trained on, validated on, and at most tested on.
TRAINING, VALIDATION, MAX_TEST = 2000, 20, 1000
FLAN = "Query: {}\n\nPassage A: {}\n\nPassage B: {}\n\nWhich passage is more relevant to the query, A or B?"


def predictors(options, corpus, text, measure, min_grade=1):
    rows = {"WIG": ppp.WIG(), "n(sigma%)": ppp.NSigma(), "RSD": ppp.RSD(), "SMV": ppp.SMV(), "NQC": ppp.NQC()}
    if corpus is not None:
        rows |= {"Clarity": ppp.Clarity(corpus), "QF": ppp.QF(corpus), "UEF-NQC": ppp.UEF(corpus)}
    if text is not False:
        shared = {"model": options.backbone, "measure": measure, "text": text}
        asking = {"template": FLAN, "answers": ("A", "B")} if "flan" in options.pairwise else {}
        rows |= {
            "NeuralQPP": ppp.NeuralQPP(corpus=corpus, text=text),
            "NQA-QPP": ppp.NQAQPP(**shared),
            "BERT-QPP": ppp.BERTQPP(**shared),
            "qppBERT-PL": ppp.QppBERTPL(**shared, min_grade=min_grade),
            "QPP-PRP": ppp.QPPPRP(model=options.pairwise, text=text, **asking),
            "NN-QPP": ppp.NNQPP.paper(**shared),
            "NNQPP()": ppp.NNQPP(measure=measure, text=text),
        }
    return {name: rows[name] for name in PUBLISHED if name in rows and name not in options.skip.split()}


def report(title, rows, train, test, qrels, measure, published=None):
    def predict(predictor):
        seconds, fitted = common.timed(predictor.fit, *train) if train else (0, predictor)
        print(f"{predictor!r}: fitted in {seconds:.0f} s", flush=True)
        return fitted.predict(test)

    found = {name: common.stored(f"{title} {p!r}", functools.partial(predict, p)) for name, p in rows.items()}
    table = ppp.compare(found, test, qrels, topics=test[["qid"]].drop_duplicates(), measure=measure)[:-1]
    cells = pd.DataFrame(
        {"": table.name, "ours": table.apply("{0.Pearson:.3f} / {0.Kendall:.3f} / {0.Spearman:.3f}".format, axis=1)}
    )
    cells["Kendall's interval"] = [
        f"{a:.2f} to {b:.2f}" for a, b in zip(table["Kendall low"], table["Kendall high"], strict=True)
    ]
    if published is not None:
        cells["published"] = [PUBLISHED[name][published] for name in table.name]
    common.show(title, cells)


def trec_dl(options):
    measure = ir_measures.nDCG @ 10
    for column, (year, other) in enumerate(((2019, 2020), (2020, 2019))):
        rows = predictors(options, None, None, measure, min_grade=2)
        train = data.trec_dl(options.data, other)
        report(f"DL {year}, fitted on {other}", rows, train, *data.trec_dl(options.data, year), measure, column)


def dl_hard(options):
    folder = Path(options.data, "dl-hard")
    run = ppp.read_run(folder / "bm25.run.gz").merge(ppp.read_topics(folder / "topics.tsv"))
    rows = predictors(options, None, False, None)
    report("DL-Hard", rows, None, run, ppp.read_truth(folder / "qrels.txt"), ir_measures.nDCG @ 10, 2)


def large_split(root, name):
    """BM25's results for training and for testing, and the qrels. SQuAD is split by article."""
    if name == "nfcorpus":
        (train, judged), (test, qrels) = (data.nfcorpus_results(root, split) for split in ("train", "test"))
        return train, test, pd.concat([judged, qrels])
    docs, topics, qrels = data.collection(root, name)
    frame = data.bm25_results(name, docs, topics)
    if name == "squad":
        training = frame.qgroup.isin(sorted(frame.qgroup.unique())[::2])
    else:
        training = frame.qid.isin(common.sample_queries(frame, TRAINING + VALIDATION).qid)
    return frame[training], common.sample_queries(frame[~training], MAX_TEST), qrels


def learned(options):
    """Each learned predictor, trained on 2,000 queries for one epoch, with three or four documents."""
    for name in options.sets.split():
        train, test, qrels = large_split(options.data, name)
        train = common.sample_queries(train, TRAINING + VALIDATION)
        held = train.qid.isin(common.sample_queries(train, VALIDATION).qid)
        shared = {"model": options.backbone, "measure": "nDCG@10"}
        rows = {
            "NQC": ppp.NQC(),
            "BERT-QPP": ppp.BERTQPP(**shared),
            "NQA-QPP": ppp.NQAQPP(**shared, depth=3),
            "qppBERT-PL": ppp.QppBERTPL(**shared, depth=4, batch_size=4),
            "NN-QPP": ppp.NNQPP.paper(**shared),
            "NeuralQPP": ppp.NeuralQPP(corpus=ppp.MemoryCorpus(data.collection(options.data, name)[0])),
        }
        rows = {row: predictor for row, predictor in rows.items() if row not in options.skip.split()}
        report(f"{name}, fitted on {TRAINING}", rows, (train[~held], qrels, train[held]), test, qrels, "nDCG@10")


def unsupervised(options):
    """The geometric predictors on retrieved documents, and QPP-PRP with a cross-encoder's preferences."""
    rows = {
        "ReciprocalVolume": ppp.ReciprocalVolume(over="documents"),
        "DiscountedMatryoshka": ppp.DiscountedMatryoshka(over="documents"),
        "QPP-PRP": ppp.QPPPRP(model=common.CROSS_ENCODER),
    }
    table = []
    for name in ("dl2019", "dl2020", "vaswani", "cranfield", "nfcorpus", "squad", "locomo", "bioasq"):
        run = {
            retriever: runs.results(options.data, name, retriever)
            for retriever in ("bm25", "tasb" if name in runs.DL else "dense")
        }
        run = {retriever: common.sample_queries(frame, 200) for retriever, frame in run.items()}
        found = ppp.compare(
            rows, run, runs.qrels(options.data, name), topics={k: v[["qid"]].drop_duplicates() for k, v in run.items()}
        )
        for retriever, part in found[found.name != "constant"].groupby("run"):
            table.append(
                {"": name, "after": retriever}
                | {row["name"]: common.with_interval(row, "Kendall") for _, row in part.iterrows()}
            )
    common.show("Kendall against nDCG@10", table)


def irds(options):
    if not (options.irds_train and options.irds_test):
        return
    train, test = (pt.get_dataset(f"irds:{name}") for name in (options.irds_train, options.irds_test))
    index = pt.terrier.TerrierIndex(options.index or data.CACHE / options.irds_train.replace("/", "-"))
    if not index.built():
        documents = ({"docno": doc["docno"], "text": doc["text"]} for doc in train.get_corpus_iter())
        index.indexer(meta={"docno": 32}).index(documents)
    bm25 = pt.terrier.rewrite.tokenise() >> index.bm25(num_results=100) >> pt.rewrite.reset()
    measure = ir_measures.parse_measure(options.measure)
    topics = common.sample_queries(train.get_topics("text"), options.sample)
    rows, fitting = predictors(options, index, train, measure), (bm25(topics), train.get_qrels())
    title = f"{options.irds_test}, {measure}, fitted on {len(topics)} of {options.irds_train}"
    report(title, rows, fitting, bm25(test.get_topics("text")), test.get_qrels(), measure)


if __name__ == "__main__":
    common.run(
        __doc__,
        [trec_dl, dl_hard, learned, unsupervised, irds],
        sets="bioasq squad nfcorpus",
        backbone=common.CROSS_ENCODER,
        pairwise=common.CROSS_ENCODER,
        sample=1000,
        skip="",
        measure="nDCG@10",
        irds_train=None,
        irds_test=None,
        index=None,
    )
