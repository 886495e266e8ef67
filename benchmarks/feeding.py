"""What it costs to keep a GPU fed, and what a GPU's larger batch does to quality. Both run on a CPU."""

import tempfile
import time
from unittest import mock

import common
import data
import nnqpp_quality
import numpy as np
import synthetic
import torch

import pyterrier_ppp as ppp
from pyterrier_ppp.neural.devices import Runtime
from pyterrier_ppp.neural.heads import LogitHead
from pyterrier_ppp.neural.network import Examples, Network
from pyterrier_ppp.neural.training import fine_tuning, loop, step


def host(options):
    """One epoch with the model stubbed: choosing the text, tokenising, building padded batches, and the loop."""
    with tempfile.TemporaryDirectory() as folder:
        model = synthetic.model(common.CROSS_ENCODER, folder, tiny=True)
        for name, qpp in (("NNQPP.paper()", ppp.NNQPP.paper(model)), ("NNQPP()", ppp.NNQPP(model))):
            frame, labels = synthetic.results(options.queries, qpp._documents_read)
            with (
                mock.patch.object(Runtime, "on_gpu", True),
                mock.patch.object(step.Step, "__call__"),
                mock.patch.object(fine_tuning._Whole, "validation_loss", return_value=0.0),
                mock.patch.object(loop, "_optimiser", lambda _: torch.optim.AdamW([torch.zeros(1)])),
                mock.patch.object(torch.Tensor, "zero_", lambda flat: flat),
                mock.patch.object(torch.Tensor, "mul_", lambda flat, _: flat),
                mock.patch.object(torch.Tensor, "dot", lambda *_: torch.ones(())),
            ):
                start, schedule = time.perf_counter(), qpp._schedule(options.queries, epochs=1)
                rows = qpp._pairs(qpp._reader(), ppp.Queries(frame), qpp._documents_read)
                if qpp.layout == "joint":  # the query before it stands in for the neighbour
                    rows = [[(q, rows[i - 1][0][0], "0.2500", text)] for i, [(q, text)] in enumerate(rows)]
                training = loop.Data(Examples.of(rows), labels.label.to_numpy())
                network = Network(qpp._start(), LogitHead(1, frozen=False))
                fine_tuning.fine_tune(network, training, training, schedule, qpp._runtime())
            seconds, steps = time.perf_counter() - start, -(-options.queries // schedule.batch_size)
            print(f"{name}: {seconds:.0f} s for {steps:,} steps of {schedule.batch_size}, {seconds / steps:.4f} s each")


def batches(options):
    """SQuAD's first passages, where fine-tuning helps, with the batch of a CPU and that of a GPU."""
    frame, qrels = data.squad_results(options.data)
    labels, first = nnqpp_quality.labelled(frame, qrels, "RR@10"), frame[frame["rank"] == frame["rank"].min()]
    testing = first.qgroup.isin(np.sort(first.qgroup.unique())[::4])
    predicted = {}
    for name in ("not fine-tuned", "a CPU's batch", "a GPU's batch"):
        qpp = ppp.NNQPP(depth=1, neighbours=0, epochs=int(name != "not fine-tuned"))
        schedule = qpp._schedule(int(0.9 * (~testing).sum()), epochs=1)
        schedule = schedule.widened(int(0.9 * (~testing).sum())) if name == "a GPU's batch" else schedule
        qpp = qpp.clone(batch_size=schedule.batch_size, learning_rate=schedule.learning_rate)
        with mock.patch("pyterrier_ppp.predictors.nnqpp.default._does_better", return_value=True):
            predicted[f"{name} ({schedule.batch_size})"] = qpp.fit(first[~testing], labels).predict(first[testing])
    table = ppp.compare(predicted, first[testing], labels, baseline="a CPU's batch (16)")[:-1]
    shown = {s: [common.with_interval(row, s) for _, row in table.iterrows()] for s in ("Pearson", "Kendall")}
    common.show(f"{(~testing).sum():,} training queries", {"": table.name, **shown, "p": table["Kendall p"]})


if __name__ == "__main__":
    with ppp.job(megabytes=8000):
        common.run(__doc__, [host, batches], queries=500_000)
