"""The checks that run on the simulated GPUs. ``test_gpu.py`` starts them in a process of their own, offline."""

import numpy as np
import pytest
import simulated_gpu
import tiny
import torch

import pyterrier_ppp as ppp
from pyterrier_ppp.neural import batches, inference
from pyterrier_ppp.neural.devices import choose_device
from pyterrier_ppp.neural.encoder import Encoder
from pyterrier_ppp.neural.training import fine_tuning, heads
from pyterrier_ppp.predictors.nnqpp import default

SECOND = "cuda:1"
FRAME, QRELS, _ = tiny.planted(14, depth=3)
NEURAL = {
    "NNQPP": lambda m, **a: ppp.NNQPP(m, store_model=m, epochs=1, **a),
    "NNQPP.paper": lambda m, **a: ppp.NNQPP.paper(m, store_model=m, **a),
    "VAP3": lambda m, **a: ppp.VAP3(m, epochs=1, **a),
    "VAP3.paper": lambda m, **a: ppp.VAP3.paper(m, epochs=1, **a),
    "BERTPE": lambda m, **a: ppp.BERTPE(model=m, epochs=0, **a),
    "TextClassifier": lambda m, **a: ppp.TextClassifier(model=m, **a),
    "BERTQPP": lambda m, **a: ppp.BERTQPP(model=m, **a),
    "BERTQPP bi": lambda m, **a: ppp.BERTQPP(model=m, architecture="bi", **a),
    "NQAQPP": lambda m, **a: ppp.NQAQPP(model=m, depth=2, **a),
    "QppBERTPL": lambda m, **a: ppp.QppBERTPL(model=m, depth=2, chunk=2, batch_size=8, **a),
    "NeuralQPP": lambda m, **a: ppp.NeuralQPP(model=m, depth=2, **a),
    "AnswerQuality": lambda m, **a: ppp.AnswerQuality(m, question_model=m, **a),
    "QPPPRP": lambda m, **a: ppp.QPPPRP(model=m, **a),
    "RelevanceJudge": lambda m, **a: ppp.RelevanceJudge(m, threshold=-9, **a),
    "ReciprocalVolume": lambda m, **a: ppp.ReciprocalVolume(model=m, **a),
    "DiscountedMatryoshka": lambda m, **a: ppp.DiscountedMatryoshka(model=m, over="documents", **a),
    "PromptEntropy": lambda m, **a: ppp.PromptEntropy(model=m, **a),
}


@pytest.fixture
def waits_in_steps(monkeypatch):
    """For each training step, what it waited for between its start and the end of its optimiser's step."""
    steps, step = [], torch.optim.AdamW.step
    for work in (fine_tuning._Whole, heads._HeadOnly):
        monkeypatch.setattr(work, "gradients", lambda *a, real=work.gradients: simulated_gpu.waits.clear() or real(*a))
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self: step(self) or steps.append(simulated_gpu.waits[:]))
    monkeypatch.setattr(heads, "HEAD_PASSES", 2)
    monkeypatch.setattr(default, "clearly_positive", lambda *_, **__: True)  # keeps the fine-tuned encoder
    return steps


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", NEURAL)
def test_fits_predicts_and_loads_on_the_cpu(name, precision, model, waits_in_steps, tmp_path):
    simulated_gpu.products.clear()
    fitted = NEURAL[name](model, device=SECOND, precision=precision).fit(FRAME, QRELS)
    predicted = fitted.predict(FRAME)
    assert {place for place, _ in simulated_gpu.products} == {SECOND}
    assert ((SECOND, torch.bfloat16) in simulated_gpu.products) == (precision == "bf16")
    assert bool(waits_in_steps) == hasattr(fitted, "losses_") and not any(waits_in_steps)
    fitted.save(tmp_path)
    on_cpu = ppp.load(tmp_path, device="cpu", precision="fp32").predict(FRAME)
    np.testing.assert_allclose(on_cpu, predicted, atol=1e-4 if precision == "fp32" else 0.05)


def test_a_gpu_tries_fine_tuning_on_enough_queries(model, monkeypatch):
    monkeypatch.setattr(default, "MIN_TO_FINE_TUNE", 10)
    assert ppp.NNQPP(model, neighbours=0, device=SECOND).fit(FRAME, QRELS).losses_


@pytest.mark.parametrize("family", ["xlm-roberta", "electra", "mpnet", "deberta", "llama"])
def test_other_backbones_train(family, waits_in_steps, tmp_path):
    folder = tiny.save_family(tmp_path, family)
    assert ppp.NNQPP.paper(folder, store_model=folder, device=SECOND).fit(FRAME, QRELS).predict(FRAME).nunique() > 1
    assert family in ("deberta", "llama") or not any(waits_in_steps)


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_the_local_llm(family, tmp_path):
    folder, prompts = tiny.save_family(tmp_path, family, "generator"), ["cat dog", "a river in the garden"]
    on_gpu, on_cpu = (ppp.HuggingFaceLLM(folder, max_new_tokens=3, device=d, cache=False) for d in (SECOND, "cpu"))
    assert on_gpu.generate(prompts) == on_cpu.generate(prompts)
    if family == "t5":
        np.testing.assert_allclose(*(llm.preference(prompts, "cat", "dog") for llm in (on_gpu, on_cpu)), atol=1e-5)
    halves = tiny.save_family(tmp_path / "bf16", family, "generator", dtype=torch.bfloat16)
    simulated_gpu.products.clear()
    assert len(ppp.HuggingFaceLLM(halves, max_new_tokens=3, device=SECOND, cache=False).generate(prompts)) == 2
    assert (SECOND, torch.bfloat16) in simulated_gpu.products


def test_a_tensor_on_the_wrong_device_and_a_wait_are_caught(model, waits_in_steps, monkeypatch):
    forward, make = Encoder.forward, lambda: ppp.TextClassifier(model=model, device=SECOND).fit(FRAME, QRELS)
    monkeypatch.setattr(
        Encoder, "forward", lambda self, batch, *rest: int(batch.ids[0]) and forward(self, batch, *rest)
    )
    make()
    assert all(waits_in_steps)
    monkeypatch.setattr(Encoder, "forward", forward)
    for wrong in ("cpu", "cuda:0"):
        monkeypatch.setattr(batches, "to_device", lambda array, _, wrong=wrong: torch.from_numpy(array).to(wrong))
        with pytest.raises(RuntimeError, match="same device"):
            make()


def test_cuda_means_the_current_device():
    assert choose_device(None) == choose_device("cuda") == torch.device("cuda", 0)
    torch.cuda.set_device(1)
    try:
        assert choose_device(None) == choose_device("cuda") == torch.device(SECOND)
    finally:
        torch.cuda.set_device(0)


def test_short_rows_stay_within_the_budget(model, monkeypatch):
    sizes, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, b, *rest: sizes.append(len(b.ids)) or forward(self, b, *rest))
    monkeypatch.setattr(inference, "GPU_BUDGET", 64)
    monkeypatch.setattr(fine_tuning, "GPU_BUDGET", 64)
    frame, _, labels = tiny.planted(60, depth=1)
    frame["query"] = [f"{a} {b}" for a in tiny.GOOD for b in tiny.FILLER[:15]]
    ppp.TextClassifier(model=model, device=SECOND, batch_size=32).fit(frame, labels)
    assert max(sizes) == 64


def test_the_defaults_batch_grows_with_the_data_and_the_papers_does_not(model):
    for device, queries, batch in (
        (SECOND, 1000, 16),
        (SECOND, 5000, 64),
        (SECOND, 500_000, 256),
        ("cpu", 500_000, 16),
    ):
        schedule = ppp.NNQPP(device=device)._schedule(queries, epochs=1)
        assert (schedule.batch_size, schedule.learning_rate) == (batch, pytest.approx(1e-4 * (batch / 16) ** 0.5))
    for fixed in (ppp.NNQPP.paper(device=SECOND), ppp.NNQPP(device=SECOND, batch_size=16)):
        assert (fixed._schedule(500_000).batch_size, fixed._schedule(500_000).learning_rate) == (
            16,
            fixed.learning_rate,
        )
