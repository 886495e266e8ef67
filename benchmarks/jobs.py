"""The time of whole jobs, against the time of one cold prediction for the same queries."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import common
import data
import nnqpp_quality
import runs

import pyterrier_ppp as ppp
from pyterrier_ppp.neural import inference


def counted(work):
    """The seconds that it takes, and the pairs that a judge reads."""
    read, run = [], inference.run_rows

    def counting(encoder, rows, runtime):
        read.append(len(rows.lengths) * (encoder.readout.task == "classifier"))
        return run(encoder, rows, runtime)

    with mock.patch.object(inference, "run_rows", counting):
        return common.timed(work)[0], sum(read)


def reuse(options):
    (frame, qrels), qpp = data.nfcorpus_results(options.data, "test"), ppp.NNQPP()
    qpp.clone().fit(common.sample_queries(frame, 20), qrels)
    several = {name: runs.results(options.data, "nfcorpus", name) for name in ("bm25", "ql", "rm3", "dense")}
    grid = {"neighbours": [0, 5, 20], "scores": [True, False], "depth": [5, 7]}
    jobs = {
        "predict": lambda: qpp.predict(frame),
        "compare, 2 folds by 30 repeats": lambda: ppp.compare([qpp], frame, qrels, topics=frame, folds=2, repeats=30),
        "compare, 4 retrievers by 3 measures": lambda: ppp.compare(
            [qpp], several, qrels, measure=["nDCG@10", "RR@10", "AP"]
        ),
        "tune, 12 trials": lambda: ppp.tune(qpp, frame, qrels, grid=grid, trials=12),
        "Ensemble": lambda: ppp.Ensemble([qpp, ppp.NQC()]).fit(frame, qrels),
    }
    found = {name: counted(work) for name, work in jobs.items()}
    tops = (run.iloc[ppp.Queries(run).ranking.top(7)[0]] for run in several.values())
    print("distinct pairs in the four runs:", len({pair for top in tops for pair in common.pairs_of(top)}))
    rows = [
        {"": name, "seconds": s, "predictions": s / found["predict"][0], "pairs": n} for name, (s, n) in found.items()
    ]
    common.show(f"NFCorpus, {frame.qid.nunique()} queries", rows)


def fitting(options):
    """The default fit on a CPU, against one with an epoch of fine-tuning, in seconds of processor time."""
    for name in nnqpp_quality.each_set(options):
        [(train, test)], labels, measure = nnqpp_quality.splits(options.data, name)
        train, test = common.sample_queries(train, 2300), common.sample_queries(test, 1000)
        predicted, seconds = {}, {}
        for row, epochs in (("default", None), ("epochs=1", 1)):
            qpp = ppp.NNQPP(measure=measure, epochs=epochs, device="cpu")
            start = time.process_time()
            qpp.fit(train, labels)
            seconds[row] = time.process_time() - start
            predicted[row] = qpp.predict(test)
        common.ratio(f"{name}, {train.qid.nunique():,} queries", "epochs=1", seconds["default"], seconds["epochs=1"])
        table = ppp.compare(predicted, test, labels, baseline="default")[:-1]
        common.show(
            f"Fine-tuning was kept: {qpp.fine_tuned_}",
            table[["name", "Kendall", "Kendall low", "Kendall high", "Kendall p"]],
        )


def saving(options):
    prompts = data.prompts(options.data, "evouna-paraphrased")[:100]
    vap3 = ppp.VAP3().fit(prompts, prompts)
    for pretrained in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            vap3.save(folder, pretrained=pretrained)
            print(
                f"VAP3(), pretrained={pretrained}: {sum(f.stat().st_size for f in Path(folder).iterdir()) / 1e6:.2f} MB"
            )


if __name__ == "__main__":
    common.run(__doc__, [reuse, fitting, saving], sets="nfcorpus squad")
