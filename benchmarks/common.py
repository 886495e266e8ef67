"""What the benchmarks share: arguments, timing, and a cache that makes a second run quick."""

import argparse
import hashlib
import os
import time
import warnings

import pandas as pd
import torch
import transformers
from data import CACHE

import pyterrier_ppp as ppp
from pyterrier_ppp.neural import devices
from pyterrier_ppp.neural.backends import kernels
from pyterrier_ppp.neural.hub import CROSS_ENCODER, SENTENCE_ENCODER  # noqa: F401


def quieten():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")


def options(description, sections, **more):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", help="the data folder")
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    for name, default in more.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", default=default, type=str if default is None else type(default)
        )
    quieten()
    if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":  # to stand in for an older processor
        devices.cpu_has = kernels.cpu_has = lambda feature: feature == "avx2"
    return parser.parse_args()


def run(description, sections, **more):
    chosen = options(description, {section.__name__: section for section in sections}, **more)
    for section in sections:
        if section.__name__ in chosen.only:
            section(chosen)


def show(title, table):
    table = pd.DataFrame(table)
    cells = table.map(lambda v: "-" if pd.isna(v) else f"{v:.3f}" if isinstance(v, float) else str(v))
    lines = [table.columns, ["---"] * table.shape[1], *cells.to_numpy()]
    print(f"\n{title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in lines), sep="\n", flush=True)


def with_interval(row, statistic):
    return f"{row[statistic]:.3f} ({row[f'{statistic} low']:.2f} to {row[f'{statistic} high']:.2f})"


def pairs_of(frame):
    return list(zip(frame["query"], frame.text, strict=True))


def ratio(work, against, ours, theirs):
    print(f"{work}: {theirs / ours:.2f}x {against} ({ours:.3f} s against {theirs:.3f} s)", flush=True)


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def race(rounds=5, **contestants):
    """Median seconds of each, after one warm-up. They take turns, so that a busy machine slows all alike."""
    times = [{name: timed(work)[0] for name, work in contestants.items()} for _ in range(rounds + 1)]
    return pd.DataFrame(times[1:]).median()


def stored(key, compute):
    """Predictions by qid, kept between runs. Delete the cache folder after changing the code."""
    path = CACHE / "predictions" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.csv"
    if not path.exists():
        values = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        values.rename("qpp").rename_axis("qid").to_csv(path)
    return pd.read_csv(path, dtype={"qid": str}, index_col="qid")["qpp"]


def out_of_fold(predictor, frame, truth, **arguments):
    return ppp.cross_validate(predictor, frame, truth, **arguments).set_index("qid")["qpp"]


def sample_queries(frame, count, seed=0):
    qids = frame.qid.drop_duplicates()
    return frame[frame.qid.isin(qids.sample(min(count, len(qids)), random_state=seed))]
