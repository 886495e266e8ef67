"""NNQPP beside sentence-transformers' int8 back ends, each at its best batch size.

Needs sentence-transformers[onnx,openvino], in an environment of its own: that holds transformers below version 5.
It also needs torch 2.11, as OpenVINO converts models with torch.jit.trace, which 2.16 lacks.
"""

import functools
import tempfile
from unittest import mock

import common
import data
import pyterrier as pt
import runs

import pyterrier_ppp as ppp
from pyterrier_ppp.predictors import scales


@functools.cache
def rivals_for(root):
    import nncf
    import openvino
    from huggingface_hub import snapshot_download
    from sentence_transformers import CrossEncoder, export_dynamic_quantized_onnx_model

    source = snapshot_download(common.CROSS_ENCODER, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    calibration = common.pairs_of(data.msmarco_dev(root)[0][:100])
    with tempfile.TemporaryDirectory() as folder:
        exported = CrossEncoder(source, backend="onnx")
        exported.save_pretrained(folder)
        export_dynamic_quantized_onnx_model(exported, "avx512_vnni", folder)
        rivals = {
            "ONNX": CrossEncoder(
                folder, backend="onnx", model_kwargs={"file_name": "onnx/model_qint8_avx512_vnni.onnx"}
            )
        }
    rivals["OpenVINO"] = CrossEncoder(source, backend="openvino")
    wrapper = next(part.model for part in (rivals["OpenVINO"], *rivals["OpenVINO"]) if hasattr(part, "model"))
    samples = nncf.Dataset([dict(exported.tokenizer(*pair, return_tensors="np")) for pair in calibration])
    wrapper.model = nncf.quantize(wrapper.model, samples, model_type=nncf.ModelType.TRANSFORMER, subset_size=100)
    wrapper.request = openvino.Core().compile_model(wrapper.model, "CPU")
    return rivals


def race(title, ours, pairs, rivals):
    calls = {
        f"{name} int8, batches of {size}": functools.partial(rival.predict, pairs, batch_size=size)
        for name, rival in rivals.items()
        for size in (1, 8, 32)
    }
    times = common.race(2, ours=ours, **calls)
    for name in calls:
        common.ratio(title, name, times.ours, times[name])


def int8(options):
    frame = data.msmarco_dev(options.data)[0][-400:]
    race("NNQPP(depth=1)", lambda: ppp.NNQPP(depth=1).predict(frame), common.pairs_of(frame), rivals_for(options.data))


def abstracts(options):
    """The default against OpenVINO reading the same seven documents whole, and the same head on both sets of logits."""
    rival = rivals_for(options.data)["OpenVINO"]
    for name in ("nfcorpus", "scifact"):
        frame = common.sample_queries(runs.results(options.data, name), 200)
        few = common.sample_queries(frame, 30)
        pairs = common.pairs_of(few.iloc[ppp.Queries(few).ranking.top(7)[0]])
        race(f"NNQPP() on {name}", functools.partial(ppp.NNQPP().predict, few), pairs, {"OpenVINO": rival})
        whole = pt.apply.generic(lambda rows: rows.assign(score=rival.predict(common.pairs_of(rows), batch_size=8)))
        with mock.patch.object(scales, "line_for", return_value=[1.0, 0.0]):  # it is the default judge
            rows = {"ours": ppp.NNQPP(), "whole": ppp.NNQPP(whole)}
            table = ppp.compare(rows, frame, runs.qrels(options.data, name), topics=frame, baseline="whole")
        common.show(name, table[["name", "Kendall", "Kendall low", "Kendall high", "Kendall p"]][:-1])


if __name__ == "__main__":
    common.run(__doc__, [int8, abstracts])
