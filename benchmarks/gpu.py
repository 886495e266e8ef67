"""Checks a GPU against the CPU, trains both methods on it, and prints the speed ratios."""

import tempfile

import common
import data
import numpy as np
import pandas as pd
import speed
import torch

import pyterrier_ppp as ppp


def check(name, value, limit):
    print(f"{name}: {value:.1e} (limit {limit:.0e})", flush=True)
    if not value <= limit:
        raise SystemExit(f"FAILED: {name}")


def correctness(options):
    frame, labels = data.msmarco_dev(options.data)
    prompts = data.prompts(options.data, "evouna-paraphrased")[:400]
    cases = {
        "NNQPP": (lambda **a: ppp.NNQPP(epochs=1, **a), frame[:800], labels),
        "NNQPP.paper": (lambda **a: ppp.NNQPP.paper(common.CROSS_ENCODER, **a), frame[:800], labels),
        "VAP3": (lambda **a: ppp.VAP3.paper(common.SENTENCE_ENCODER, **a), prompts, prompts),
    }
    for name, (make, rows, truth) in cases.items():
        state = torch.cuda.get_rng_state()
        fitted = make(precision="fp32").fit(rows, truth)
        check(f"{name}: the caller's random state moved", float(not torch.equal(state, torch.cuda.get_rng_state())), 0)
        with tempfile.TemporaryDirectory() as folder:
            fitted.save(folder)
            on_cpu = ppp.load(folder, device="cpu").predict(rows[:100])
        check(f"{name}: saved on the GPU, loaded on the CPU", (on_cpu - fitted.predict(rows[:100])).abs().max(), 1e-4)
    del fitted
    whole = ppp.NNQPP().predict(frame)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 7e8) / torch.cuda.mem_get_info()[1])
    for name, work in {
        "prediction": lambda: (ppp.NNQPP().predict(frame) - whole).abs().max(),
        "training": lambda: (
            ppp.BERTQPP(model=common.CROSS_ENCODER, batch_size=256).fit(frame[:1500], labels).validation_loss_
        ),
    }.items():
        before = torch.cuda.memory_stats()["num_ooms"]
        value = work()
        print(
            f"{name} in 0.7 GB ran out of memory {torch.cuda.memory_stats()['num_ooms'] - before} times and recovered"
        )
        check(f"{name} after that", value, 0.03 if name == "prediction" else np.log(2))
    torch.cuda.set_per_process_memory_fraction(1.0)


def epoch(options):
    """The paper's epoch, store included. Queries and passages are MS MARCO's, recombined and made distinct."""
    frame, labels = data.msmarco_dev(options.data)
    rng, n = np.random.default_rng(0), options.queries
    words = np.array(" ".join(frame["query"]).split(), dtype=object)
    large = frame.merge(labels).sample(n, replace=True, random_state=0).reset_index(drop=True)
    large = large.assign(qid=large.index.astype(str), query=large["query"] + " " + rng.choice(words, n))
    large["text"] += " " + pd.Series(rng.choice(words, n))
    with tempfile.TemporaryDirectory() as folder:
        model = speed.bert_base(folder) if options.backbone == "bert-base" else options.backbone
        predictor, truth = ppp.NNQPP.paper(model, batch_size=options.batch_size), large[["qid", "label"]]
        seconds, _ = common.timed(lambda: predictor.fit(large[1000:], truth, large[:1000], truth))
    print(f"One epoch of {n:,} queries, {options.backbone}, batches of {options.batch_size}: {seconds:.0f} s")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device.")
    print(torch.cuda.get_device_name())
    sections = [correctness, speed.agreement, speed.prediction, speed.nnqpp_training, speed.vap3, epoch]
    common.run(__doc__, sections, queries=500_000, backbone=common.CROSS_ENCODER, batch_size=16)
