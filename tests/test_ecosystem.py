"""Real retrievers, and PyTerrier's operators and extensions."""

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
from ir_measures import nDCG

import pyterrier_ppp as ppp
from pyterrier_ppp.neural.hub import CROSS_ENCODER, SENTENCE_ENCODER

pytestmark = pytest.mark.filterwarnings("ignore:There are shared")


def text_of(documents):
    texts = documents.set_index("docno").text
    return pt.apply.generic(lambda rows: rows.assign(text=rows.docno.map(texts)))


@pytest.fixture(params=["terrier", "pisa", "dense"])
def retriever(request, elements, tmp_path):
    documents = elements[0]
    if request.param == "terrier":
        index = request.getfixturevalue("terrier_index")
        return index.bm25() >> index.text_loader()
    if request.param == "pisa":
        index = pytest.importorskip("pyterrier_pisa").PisaIndex(str(tmp_path / "pisa"), text_field="text")
        index.index(documents.to_dict("records"))
        return index.bm25(num_results=20) >> text_of(documents)
    dr = pytest.importorskip("pyterrier_dr")
    model, index = dr.SBertBiEncoder(SENTENCE_ENCODER), dr.FlexIndex(str(tmp_path / "flex"), verbose=False)
    (model >> index).index(documents.to_dict("records"))
    return model >> index.np_retriever(num_results=20) >> text_of(documents)


def test_fit_and_experiment(retriever, elements):
    _, topics, qrels = elements
    qpp = ppp.NNQPP(measure=nDCG @ 10, depth=3)
    (retriever >> qpp).fit(topics[:120], qrels)
    systems, measures = [retriever >> ppp.NQC(), retriever >> qpp], [nDCG @ 10, ppp.Pearson(nDCG @ 10)]
    table = pt.Experiment(systems, topics[120:], qrels, measures, validate="error")
    assert table["nDCG@10"].nunique() == 1 and table["Pearson(nDCG@10)"][1] > 0.5
    assert np.isfinite((retriever >> ppp.Clarity(ppp.MemoryCorpus(elements[0])))(topics[:3]).qpp).all()


def test_after_operators(terrier_index, elements, small):
    topics, bm25, qpp = elements[1][:6], terrier_index.bm25(), ppp.NNQPP(**small, text=terrier_index)
    loaded = bm25 >> terrier_index.text_loader() >> ppp.NNQPP(**small)
    assert qpp.predict(bm25(topics)).tolist() == loaded(topics).groupby("qid", sort=False).qpp.first().tolist()
    summed = ((bm25 % 2) + (terrier_index.tf() % 9))(topics)
    filled = summed.drop(columns="query").merge(topics)
    for predictor in (qpp, ppp.WIG(), ppp.UEF(terrier_index)):
        np.testing.assert_allclose(predictor.predict(summed), predictor.predict(filled))
    cut_after, whole = (bm25 >> ppp.NQC()) % 2, ppp.NQC().predict(bm25(topics))
    np.testing.assert_allclose(cut_after.compile()(topics).groupby("qid").qpp.first()[whole.index], whole)
    assert "NNQPP" in pt.schematic.draw(ppp.NQC() >> qpp >> ppp.Route(ppp.SMV(), threshold=0.4))


def test_after_a_reranker_and_as_its_judge(terrier_index, elements):
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(CROSS_ENCODER)
    reranker = pt.apply.doc_score(
        lambda rows: model.predict(list(zip(rows["query"], rows.text, strict=True))), batch_size=64
    )
    results = (terrier_index.bm25() % 8 >> terrier_index.text_loader())(elements[1][:6])
    assert ppp.RelevanceJudge(reranker).predict(results).equals(ppp.RelevanceJudge(precision="fp32").predict(results))
    assert (reranker >> ppp.SMV())(results).qpp.nunique() == 6


def test_with_pyterrier_caching(terrier_index, elements, tmp_path):
    caching, topics = pytest.importorskip("pyterrier_caching"), elements[1][:5]
    pipeline = terrier_index.bm25() >> ppp.NQC()
    expected = pipeline(topics).groupby("qid").qpp.first()
    around = caching.RetrieverCache(str(tmp_path / "around"), pipeline)
    before = caching.RetrieverCache(str(tmp_path / "before"), terrier_index.bm25()) >> ppp.NQC()
    for cached in (around, around, before, before):
        pd.testing.assert_series_equal(cached(topics).groupby("qid").qpp.first(), expected)
