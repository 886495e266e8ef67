"""Corpus statistics from Terrier and from memory."""

import math

import data
import numpy as np
import pyterrier as pt
import pytest
from tiny import run, value

import pyterrier_ppp as ppp


def test_terrier_and_memory_statistics_agree_on_vaswani(real_data, tmp_path):
    docs, topics = data.vaswani(real_data)
    index = pt.terrier.TerrierIndex(tmp_path / "index")
    index.indexer(stemmer=None, stopwords=["the", "of"], tokeniser="whitespace").index(docs.to_dict("records"))
    terrier, memory = (
        ppp.TerrierCorpus(index, "whitespace"),
        ppp.MemoryCorpus(docs, stopwords=["the", "of"], stemmer=None, pattern=r"\S+"),
    )
    assert (terrier.num_documents, terrier.num_tokens) == (memory.num_documents, memory.num_tokens)
    results = ppp.QueryLikelihood(memory, 30)(topics[:20].assign(query=topics["query"].str.lower()))
    for kind in (ppp.IDF, ppp.ICTF, ppp.SCQ, ppp.SCS, ppp.VAR, ppp.Clarity, ppp.UEF, ppp.QF):
        every_term = {"terms": 10_000, "depth": 5} if kind in (ppp.Clarity, ppp.UEF, ppp.QF) else {}  # no ties at a cut
        np.testing.assert_allclose(
            *(kind(corpus, **every_term).predict(results) for corpus in (terrier, memory)), atol=1e-9
        )


@pytest.mark.parametrize("tokeniser", ["english", "utf"])
def test_terriers_own_analysis_and_awkward_questions(tokeniser, tmp_path):
    texts = ["the órgãos are running", "running 1/2 of x", "what else", ""]
    index = pt.terrier.TerrierIndex(tmp_path / "index")
    index.indexer(tokeniser=tokeniser).index([{"docno": f"d{i}", "text": text} for i, text in enumerate(texts)])
    assert [value(ppp.IDF(index), run([1], q)) for q in ("RUNS", "órgãos", "the")] == [math.log(2), math.log(4), 0]
    for query in ("what's 1/2 of {x}?", "órgãos", '"#syn(a b)^2 -x:'):
        assert value(ppp.QF(index, overlap=2), run([3, 2, 1, 0.5], query)) == 1
    with pytest.raises(ValueError, match="not in the corpus"):
        ppp.Clarity(index)(run([1] * 5))
