"""Writes the tiny examples of a new format version into saved/. Those of released versions are never written again."""

import json
import tempfile
from pathlib import Path

import tiny

import pyterrier_ppp as ppp
from pyterrier_ppp.storage.manifest import FORMAT_VERSION

folder = Path(__file__).parent / "saved" / f"v{FORMAT_VERSION}"
folder.mkdir(parents=True)
with tempfile.TemporaryDirectory() as models:
    tiny.save_model(models, width=4, layers=1)
    Path("tiny-model").symlink_to(models)  # the examples record this name
    model, (frame, qrels, _) = "tiny-model", tiny.planted(12, depth=4)
    frame["query"] = " ".join(tiny.FILLER[:14]) + " " + frame["query"]  # a preamble
    corpus, shared = ppp.MemoryCorpus(frame), {"model": "tiny-model", "precision": "fp32"}
    members = [
        ppp.UEF(corpus),
        ppp.BERTQPP(**shared, architecture="bi"),
        ppp.NQAQPP(**shared, depth=2),
        ppp.QppBERTPL(**shared, depth=4, count="expected"),
        ppp.NeuralQPP(**shared, depth=3),
    ]
    predictors = {
        "nnqpp": ppp.NNQPP(**shared, store_model=model),
        "nnqpp-unfitted": ppp.NNQPP(**shared, measure="RR@10"),
        "nnqpp-paper": ppp.NNQPP.paper(**shared, store_model=model),
        "nnqpp-gain": ppp.NNQPP(**shared, store_model=model, rule="gain", neighbours=0),
        "vap3": ppp.VAP3(**shared),
        "vap3-paper": ppp.VAP3.paper(**shared),
        "answer-quality": ppp.AnswerQuality(**shared, question_model=model),
        "ensemble": ppp.Ensemble(members),
    }
    expected = {"frame": frame[:16].to_dict("list")}
    for name, predictor in predictors.items():
        (predictor if name.endswith("unfitted") else predictor.fit(frame, qrels)).save(folder / name)
        expected[name] = predictor.predict(frame[:16]).tolist()
    select = ppp.Select({"as it is": None, "reranked": ppp.Reranker(**shared)}, predictor=predictors["vap3"])
    select.fit(frame, qrels).save(folder / "select")
    expected["select"] = select.expected(frame[:16]).to_numpy().tolist()
    Path(model).unlink()
(folder / "expected.json").write_text(json.dumps(expected))
