"""Both methods beside what a user would otherwise run, in one process. It uses a GPU if there is one."""

import copy
import functools
import subprocess
import sys
import tempfile
from unittest import mock

import common
import data
import nnqpp_quality
import numpy as np
import pandas as pd
import pyterrier as pt
import rivals
import transformers
from common import pairs_of, ratio
from scipy.stats import spearmanr

import pyterrier_ppp as ppp
from pyterrier_ppp.core.predictor import log_loss
from pyterrier_ppp.core.queries import Queries
from pyterrier_ppp.neural import hub, inference
from pyterrier_ppp.neural.inference import encode
from pyterrier_ppp.neural.readouts import Judgment, SentenceVector
from pyterrier_ppp.predictors.nnqpp.index import MAX_EXACT

#: A GPU needs more work to be timed.
SCALE = 8 if rivals.DEVICE == "cuda" else 1


def bert_base(folder):
    """bert-base's shape with random weights, which take the same time."""
    transformers.BertForSequenceClassification(transformers.BertConfig(num_labels=1)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(common.CROSS_ENCODER).save_pretrained(folder)
    return folder


def changed(predictor, **arguments):
    twin = copy.copy(predictor)
    vars(twin).update(arguments)
    return twin


def agreement(options):
    """The default precision on this device against full precision on the CPU, unfitted and fitted on 500 queries."""
    for name in ("dl2019", "dl2020", "msmarco", "nfcorpus", "squad"):
        [(train, test), *_], labels, measure = nnqpp_quality.splits(options.data, name)
        frame, fitted = (
            common.sample_queries(test, 100),
            ppp.NNQPP(measure=measure).fit(common.sample_queries(train, 500), labels),
        )
        for state, qpp in (("unfitted", ppp.NNQPP(measure=measure)), ("fitted", fitted)):
            ours, full = qpp.predict(frame), changed(qpp, precision="fp32", device="cpu").predict(frame)
            alone = max(abs(qpp.predict(frame[frame.qid == qid]).iloc[0] - ours[qid]) for qid in ours.index[:20])
            line = f"Spearman {spearmanr(ours, full)[0]:.4f}, largest gap {(ours - full).abs().max():.4f}"
            if rivals.DEVICE == "cuda":
                line += f" ({(changed(qpp, precision='fp32').predict(frame) - full).abs().max():.1e} in fp32)"
            print(f"{name}, {state}: {line}; alone against in a batch {alone:.1e}", flush=True)


def prediction(options):
    rival = rivals.cross_encoder(common.CROSS_ENCODER)
    for size in (20, 500 * SCALE):
        frame = data.msmarco_dev(options.data)[0].tail(size)
        times = common.race(
            theirs=lambda frame=frame: rival.predict(pairs_of(frame)),
            auto=lambda frame=frame: ppp.NNQPP(depth=1).predict(frame),
            fp32=lambda frame=frame: ppp.NNQPP(depth=1, precision="fp32").predict(frame),
        )
        for precision in ("auto", "fp32"):
            ratio(f"NNQPP(depth=1, {precision}), {size} pairs", "CrossEncoder", times[precision], times.theirs)
    train, (frame, _) = data.trec_dl(options.data, 2019), data.trec_dl(options.data, 2020)
    if SCALE > 1:  # each run of five results stands for a query of its own
        frame = frame.assign(qid=frame.qid + "/" + (frame["rank"] // 5).astype(str))
    deep, shallow = (ppp.NNQPP(depth=depth).fit(*train) for depth in (None, 1))
    with tempfile.TemporaryDirectory() as folder:
        large, first = rivals.cross_encoder(bert_base(folder)), pairs_of(frame.drop_duplicates("qid"))
    times = common.race(
        theirs=lambda: large.predict(first), deep=lambda: deep.predict(frame), shallow=lambda: shallow.predict(frame)
    )
    ratio("NNQPP(), fitted", "bert-base on one pair", times.deep, times.theirs)
    ratio("NNQPP(depth=1), fitted", "bert-base on one pair", times.shallow, times.theirs)


def pretrained_head(options):
    """The default against the formula on five documents, for short passages and for abstracts."""
    for name, frame in (
        ("DL 2020", data.trec_dl(options.data, 2020)[0]),
        ("NFCorpus", data.nfcorpus_results(options.data, "test")[0]),
    ):
        frame = common.sample_queries(frame, 40)
        times = common.race(
            3, head=lambda f=frame: ppp.NNQPP().predict(f), gain=lambda f=frame: ppp.NNQPP(rule="gain").predict(f)
        )
        print(f"{name}: the pretrained head takes {times['head'] / times.gain:.2f} times as long as rule='gain'")


def nnqpp_training(options):
    frame, labels = data.msmarco_dev(options.data)
    train, valid = frame[: min(800 * SCALE, 4000)], frame[-500:]
    ppp.NNQPP.paper(common.CROSS_ENCODER).fit(train[:64], labels)
    ours, fitted = common.timed(lambda: ppp.NNQPP.paper(common.CROSS_ENCODER).fit(train, labels, valid[:100], labels))
    # The rival is handed its inputs ready made, so only we pay for the store.
    inputs = [
        [(f"{q} [SEP] {n}", f"{y} [SEP] {d}") for q, n, y, d in fitted._read(Queries(f))[1].flat()]
        for f in (train, valid)
    ]
    targets = [labels.set_index("qid").label[f.qid].to_numpy() for f in (train, valid)]
    rivals.train_cross_encoder(common.CROSS_ENCODER, inputs[0][:64], targets[0][:64].tolist(), 16)
    theirs, rival = common.timed(
        lambda: rivals.train_cross_encoder(common.CROSS_ENCODER, inputs[0], targets[0].tolist(), 16)
    )
    ratio(f"NNQPP.paper().fit, {len(train)} queries", "CrossEncoderTrainer", ours, theirs)
    for name, predicted in (("ours", fitted.predict(valid).to_numpy()), ("theirs", rival.predict(inputs[1]))):
        print(
            f"  {name}: validation loss {log_loss(predicted, targets[1]):.3f}, "
            f"Pearson {np.corrcoef(predicted, targets[1])[0, 1]:.3f}"
        )


def vap3(options):
    prompts = data.prompts(options.data, "evouna-paraphrased")
    train, valid, test = prompts[: min(160 * SCALE, 1200)], prompts[-20:], prompts[-300 * SCALE :]
    ppp.VAP3.paper(common.SENTENCE_ENCODER).fit(train[:16], prompts)
    rivals.TextbookVAP3(common.SENTENCE_ENCODER).fit(train[:16], valid)
    ours, fitted = common.timed(lambda: ppp.VAP3.paper(common.SENTENCE_ENCODER).fit(train, prompts, valid, prompts))
    theirs, rival = common.timed(lambda: rivals.TextbookVAP3(common.SENTENCE_ENCODER).fit(train, valid))
    ratio(f"VAP3.paper().fit, {len(train)} prompts", "a textbook loop", ours, theirs)
    times = common.race(3, theirs=lambda: rival.predict(test), ours=lambda: fitted.predict(test))
    ratio(f"VAP3.paper().predict, {len(test)} prompts", "a textbook loop", times.ours, times.theirs)


def other_backbones(options):
    """The tuned path beyond BERT: XLM-R as a judge, and MPNet in VAP3."""
    from sentence_transformers import SentenceTransformer

    frame, rival = data.msmarco_dev(options.data)[0].tail(300), rivals.cross_encoder(hub.MULTILINGUAL_CROSS_ENCODER)
    qpp = ppp.NNQPP(hub.MULTILINGUAL_CROSS_ENCODER, depth=1)
    times = common.race(3, theirs=lambda: rival.predict(pairs_of(frame)), ours=lambda: qpp.predict(frame))
    ratio("The multilingual judge, 300 pairs", "CrossEncoder", times.ours, times.theirs)
    prompts, encoder = data.prompts(options.data, "adarague"), SentenceTransformer(hub.PROMPT_ENCODER)
    vap3, test = ppp.VAP3().fit(prompts[::20], prompts), prompts.sample(500, random_state=0)
    times = common.race(3, theirs=lambda: encoder.encode(test["query"].tolist()), ours=lambda: vap3.predict(test))
    ratio("VAP3(), 500 prompts", "sentence-transformers' encode", times.ours, times.theirs)


class EncodersOnly(pt.Transformer):
    """Calls a predictor's encoders on ready-made inputs, and passes its frame on untouched."""

    def __init__(self, qpp, pairs):
        self.calls, self.runtime = (
            [(qpp.network_.encoder if qpp.fitted else qpp._encoder(qpp.model, Judgment()), pairs)],
            qpp._runtime(),
        )
        if qpp.fitted:
            self.calls.append((qpp._encoder(qpp.store_model, SentenceVector()), [pairs[0][:1]]))

    def transform(self, frame):
        for encoder, inputs in self.calls:
            encode(encoder, inputs, self.runtime)
        return frame


def one_query(options):
    """Our pipeline against the encoders alone: called after the search ("direct"), and as its last stage ("stage").

    The encoders empty the caches, so PyTerrier's own steps take longer around a stage. Only "direct" is spared that.
    """
    results = dict(list(data.trec_dl(options.data, 2020)[0].groupby("query")))
    bm25 = pt.apply.generic(lambda topics: results[topics["query"].iloc[0]])
    rival = rivals.cross_encoder(common.CROSS_ENCODER)
    train, truth = data.squad_results(options.data)
    fitted = ppp.NNQPP().fit(common.sample_queries(train, 600), truth)  # enough for a head of full size
    others = train[~train.qid.isin(fitted.store_.qids)]
    largest = copy.copy(fitted).add_queries(common.sample_queries(others, MAX_EXACT - 600), truth)

    def time_query(qpp, query):
        pairs = pairs_of(results[query][:7])
        bare = EncodersOnly(qpp, pairs)
        ours, stage = (functools.partial((bm25 >> last).search, query) for last in (qpp, bare))
        # Each race stands apart, and the rival too: whatever follows an encoder pays for emptied caches.
        first = common.race(9, ours=ours, direct=lambda: bare.transform(bm25.search(query)))
        second = common.race(9, ours=ours, stage=stage)
        return {
            "ours": first.ours,
            "over direct": first.ours - first.direct,
            "over stage": second.ours - second.stage,
            **common.race(1, rival=lambda: rival.predict(pairs)),
        }

    for name, qpp in (("unfitted", ppp.NNQPP()), ("fitted", fitted), ("with the largest exact store", largest)):
        times = pd.DataFrame(time_query(qpp, query) for query in list(results)[:30]).quantile([0.5, 0.95]) * 1000
        common.show(
            f"One query, {name}, ms (rival: CrossEncoder on the same seven pairs)", times.reset_index(names="quantile")
        )


def plain_call(options):
    """What predict_one adds to the time in its encoders."""
    frame, qrels = data.trec_dl(options.data, 2020)
    cases = [(query, rows.text[:7].tolist(), rows.score[:7].tolist()) for query, rows in frame.groupby("query")]
    labels, rows, inside = ppp.true_quality(frame, qrels), [], []
    predictors = {"NNQPP()": ppp.NNQPP(), "AnswerQuality()": ppp.AnswerQuality()}
    predictors |= {
        f"{kind.__name__}(), fitted": kind().fit(frame, labels) for kind in (ppp.NNQPP, ppp.AnswerQuality, ppp.VAP3)
    }

    def timed_encode(*arguments, encode=inference._encode):
        seconds, outputs = common.timed(encode, *arguments)
        inside.append(seconds)
        return outputs

    with mock.patch.object(inference, "_encode", timed_encode):
        for name, predictor in predictors.items():
            times = []
            for case in cases * 4:
                inside.clear()
                seconds = common.timed(predictor.predict_one, *case)[0]
                times.append([seconds * 1000, (seconds - sum(inside)) * 1000])
            (whole, added), (_, slow) = np.quantile(times[len(cases) :], [0.5, 0.95], axis=0)
            rows.append({"": name, "ms": whole, "beyond the encoders": added, "p95": slow})
    common.show("predict_one", rows)


def importing(options):
    code = "import pyterrier, time; t = time.perf_counter(); import pyterrier_ppp; {}; print(time.perf_counter() - t)"
    for then in ("pass", "pyterrier_ppp.NQC"):
        seconds = [float(subprocess.check_output([sys.executable, "-c", code.format(then)])) for _ in range(3)]
        print(f"import pyterrier_ppp; {then}: {np.median(seconds):.3f} s after import pyterrier")


if __name__ == "__main__":
    common.run(
        __doc__,
        [
            agreement,
            prediction,
            pretrained_head,
            nnqpp_training,
            vap3,
            other_backbones,
            one_query,
            plain_call,
            importing,
        ],
    )
