"""What long documents and shared preambles cost in accuracy, and whether a query rewriter changes a prediction."""

import tempfile

import common
import data
import numpy as np
import pyterrier as pt
import runs

import pyterrier_ppp as ppp


def hidden(frame, other_words, count=800, seed=0):
    """Each of the top passages at a random place among ``count`` words of other passages."""
    rng, top = np.random.default_rng(seed), frame[frame.groupby("qid").score.rank(ascending=False, method="min") <= 10]
    texts = []
    for text in top.text:
        start, before = rng.integers(len(other_words) - count), rng.integers(count + 1)
        around = other_words[start : start + count]
        texts.append(" ".join([*around[:before], text, *around[before:]]))
    return frame.assign(text=top.assign(text=texts).text.combine_first(frame.text))


def documents(options):
    other_words = " ".join(data.msmarco_dev(options.data)[0].text).split()
    for name in runs.DL:
        frame, qrels = runs.results(options.data, name), runs.qrels(options.data, name)
        rows = {"plain": frame, "among 800 words": hidden(frame, other_words)}
        table = ppp.compare({k: ppp.NNQPP().predict(v) for k, v in rows.items()}, frame, qrels)[:-1]
        common.show(
            name, {"passages": table.name, "Kendall": [common.with_interval(r, "Kendall") for _, r in table.iterrows()]}
        )


def preambles(options):
    """The preamble is 1,000 words of MS MARCO's passages, which have questions among them."""
    prompts = data.prompts(options.data, "adarague")
    preamble = " ".join(" ".join(data.msmarco_dev(options.data)[0].text[:40]).split()[:1000])
    forms = {"plain": "{1}", "preamble first": "{0}\n\n{1}", "preamble last": "{1}\n\n{0}"}
    predicted = {
        name: common.out_of_fold(
            ppp.VAP3(), prompts.assign(query=[form.format(preamble, q) for q in prompts["query"]]), prompts
        )
        for name, form in forms.items()
    }
    table = ppp.compare(predicted, prompts, prompts, strata="source")[:-1]
    common.show(
        "adarague", {"prompts": table.name, "AUROC": [common.with_interval(r, "AUROC") for _, r in table.iterrows()]}
    )


def rewriting(options):
    docs, topics, _ = data.collection(options.data, "nfcorpus")
    topics = topics.assign(query=topics["query"].str.replace(":", " "))  # Terrier would take it for a field
    with tempfile.TemporaryDirectory() as folder:
        index = pt.terrier.TerrierIndex(f"{folder}/index")
        index.indexer(meta={"docno": 20, "text": 8192}).index(docs.to_dict("records"))
        results = (index.bm25() >> index.rm3() >> index.bm25() % 100 >> index.text_loader())(topics)
    restored = results.drop(columns=[name for name in results if name.startswith("query")]).merge(topics)
    gaps = (ppp.NNQPP().predict(results) - ppp.NNQPP().predict(restored)).abs()
    print(f"After RM3 on NFCorpus, against the query restored: the largest gap of {len(gaps)} is {gaps.max():.1e}")


if __name__ == "__main__":
    with ppp.job(megabytes=8000):
        common.run(__doc__, [documents, preambles, rewriting])
