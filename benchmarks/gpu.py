"""Checks a GPU against the CPU, and times it beside sentence-transformers. It needs no data and no network.

Models that have been downloaded are used, and random weights of their shapes stand in for the others.
"""

import argparse
import importlib.util
import os
import tempfile
import types

os.environ["HF_HUB_OFFLINE"] = "1"

import common  # noqa: E402
import data  # noqa: E402
import rivals  # noqa: E402
import synthetic  # noqa: E402
import torch  # noqa: E402

import pyterrier_ppp as ppp  # noqa: E402
from pyterrier_ppp.neural import hub  # noqa: E402

#: The queries of the paper's epoch. A part of it is timed, so that a slow GPU finishes too.
EPOCH = 500_000
SIZES = {"checks": 800, "prediction": 20_000, "training": 4000, "epoch": 100_000}


def check(name, value, limit):
    print(f"{name}: {value:.1e} (limit {limit:.0e})", flush=True)
    if not value <= limit:
        raise SystemExit(f"FAILED: {name}")


def results(job, size):
    """One passage a query, and labels. With a data folder they are MS MARCO's, made distinct by a generated word."""
    frame, labels = synthetic.results(20 if job.tiny else SIZES[size])
    if job.data is None:
        return frame, labels
    real = data.msmarco_dev(job.data)[0].sample(len(frame), replace=True, random_state=0, ignore_index=True)
    extra = " " + synthetic.words()[: len(frame)]
    return frame.assign(query=real["query"] + extra, text=real.text + extra), labels


def correctness(job):
    frame, labels = results(job, "checks")
    for name, predictor in {
        "NNQPP": ppp.NNQPP(job.judge, store_model=job.store, epochs=1, precision="fp32"),
        "NNQPP.paper": ppp.NNQPP.paper(job.judge, store_model=job.store, precision="fp32"),
        "VAP3.paper": ppp.VAP3.paper(job.store, precision="fp32"),
    }.items():
        state = torch.cuda.default_generators[0].get_state()
        predicted = predictor.fit(frame, labels).predict(frame[:100])
        check(
            f"{name}: the caller's random state moved", 1 - state.equal(torch.cuda.default_generators[0].get_state()), 0
        )
        with tempfile.TemporaryDirectory() as folder:
            predictor.save(folder)
            on_cpu, halves = (
                ppp.load(folder, **how).predict(frame[:100]) for how in ({"device": "cpu"}, {"precision": "bf16"})
            )
        check(f"{name}: saved on the GPU, loaded on the CPU", (on_cpu - predicted).abs().max(), 1e-3)
        check(f"{name}: bf16 against fp32", (halves - predicted).abs().max(), 0.1)


def recovery(job):
    """Prediction and training in 0.7 GB."""
    (frame, labels), qpp = results(job, "training"), ppp.NNQPP(job.judge)
    whole = qpp.predict(frame)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 7e8) / torch.cuda.mem_get_info()[1])
    before = torch.cuda.memory_stats()["num_ooms"]
    check("prediction with little memory", (qpp.predict(frame) - whole).abs().max(), 0.03)
    check(
        "training with little memory",
        ppp.BERTQPP(model=job.judge, batch_size=256).fit(frame, labels).validation_loss_,
        2,
    )
    print(f"They recovered from {torch.cuda.memory_stats()['num_ooms'] - before} failures to allocate")
    torch.cuda.set_per_process_memory_fraction(1.0)


def prediction(job):
    frame, labels = results(job, "prediction")
    pairs = common.pairs_of(frame)
    for name, model in (("MiniLM", job.judge), ("bert-base", job.bert)):
        ours, rival = ppp.BERTQPP(model=model).fit(frame[:32], labels), rivals.cross_encoder(model)
        sized = {str(size): lambda size=size, rival=rival: rival.predict(pairs, batch_size=size) for size in (32, 256)}
        times = common.race(1, ours=lambda ours=ours: ours.predict(frame), **sized)
        common.ratio(
            f"Prediction, {name}", "sentence-transformers at its best batch", times.ours, times[list(sized)].min()
        )


def training(job):
    if importlib.util.find_spec("datasets") is None:
        return print("Training is not compared, as sentence-transformers' trainer needs: pip install datasets")
    frame, labels = results(job, "training")
    for name, model in (("MiniLM", job.judge), ("bert-base", job.bert)):
        for rows in (32, len(frame)):  # the first round warms both sides up
            ours, _ = common.timed(ppp.BERTQPP(model=model, batch_size=16).fit, frame[:rows], labels)
            pairs, targets = common.pairs_of(frame[:rows]), labels.label[:rows].tolist()
            # Our fit holds a tenth out and predicts it, so the rival trains on nine tenths.
            theirs, _ = common.timed(rivals.train_cross_encoder, model, pairs[rows // 10 :], targets[rows // 10 :], 16)
        common.ratio(f"Training in batches of 16, {name}", "sentence-transformers", ours, theirs)
    return None


def epoch(job):
    """The store is included."""
    frame, labels = results(job, "epoch")
    train, valid = frame[len(frame) // 100 + 4 :], frame[: len(frame) // 100 + 4]
    for name, predictor in {
        "NNQPP.paper()": ppp.NNQPP.paper(job.judge, store_model=job.store),
        "NNQPP.paper(batch_size=None)": ppp.NNQPP.paper(job.judge, store_model=job.store, batch_size=None),
    }.items():
        seconds, _ = common.timed(predictor.fit, train, labels, valid, labels)
        scaled = f"at that rate {seconds * EPOCH / len(train):.0f} s for {EPOCH:,}"
        print(f"One epoch of {name} with MiniLM: {seconds:.0f} s for {len(train):,} queries, {scaled}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="the data folder, for real text in place of generated text")
    parser.add_argument("--tiny", action="store_true", help="tiny models and few queries, for a simulated GPU")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device.")
    print(torch.cuda.get_device_name())
    common.quieten()
    if options.tiny:
        rivals.DEVICE = "cpu"
    with tempfile.TemporaryDirectory() as models:
        names = {"judge": hub.CROSS_ENCODER, "store": hub.SENTENCE_ENCODER, "bert": hub.BERT}
        job = types.SimpleNamespace(
            **vars(options), **{k: synthetic.model(v, models, options.tiny) for k, v in names.items()}
        )
        for section in (correctness, *[recovery] * (not options.tiny), prediction, training, epoch):
            section(job)
