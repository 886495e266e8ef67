"""NNQPP(depth=1) beside sentence-transformers' int8 back ends, each at its best batch size.

Needs sentence-transformers[onnx,openvino], in an environment of its own: that holds transformers below version 5.
It also needs torch 2.11, as OpenVINO converts models with torch.jit.trace, which 2.16 lacks.
"""

import functools
import tempfile

import common
import data

import pyterrier_ppp as ppp


def int8(options):
    import nncf
    import openvino
    from huggingface_hub import snapshot_download
    from sentence_transformers import CrossEncoder, export_dynamic_quantized_onnx_model

    source = snapshot_download(common.CROSS_ENCODER, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    everything = data.msmarco_dev(options.data)[0]
    frame, calibration = everything[-400:], common.pairs_of(everything[:100])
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
    runs = {
        f"{name} int8, batches of {size}": functools.partial(rival.predict, common.pairs_of(frame), batch_size=size)
        for name, rival in rivals.items()
        for size in (8, 32)
    }
    times = common.race(3, ours=lambda: ppp.NNQPP(depth=1).predict(frame), **runs)
    for name in runs:
        common.ratio("NNQPP(depth=1)", name, times.ours, times[name])


if __name__ == "__main__":
    common.run(__doc__, [int8])
