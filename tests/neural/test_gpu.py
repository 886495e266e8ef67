"""The GPU code, on simulated devices and with no network."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from launch import TESTS, in_two_processes

from pyterrier_ppp.neural import devices

OFFLINE = {"HF_HUB_OFFLINE": "1"}
simulated = pytest.mark.skipif(
    torch.__version__ < "2.16" or torch.cuda.is_available(), reason="The simulation needs torch 2.16, and no real GPU."
)


def simulate(*arguments, **environment):
    command = [sys.executable, TESTS / "simulated_gpu.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | OFFLINE | environment, timeout=600)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout


@simulated
def test_every_neural_predictor_and_the_local_llm():
    checks = Path(__file__).with_name("on_simulated_gpu.py")
    assert " passed" in simulate(Path(pytest.__file__).with_name("__main__.py"), checks, "-q", "--tb=short")


@simulated
def test_two_ranks_resume_to_the_result_of_an_unbroken_fit(model, tmp_path, monkeypatch):
    code = f"""import json, simulated_gpu, tiny; simulated_gpu.install(); simulated_gpu.join_processes()
from pyterrier_ppp.neural.training import fine_tuning, loop
rank, (frame, _, labels), real, steps = os.environ["RANK"], tiny.planted(80, depth=2), fine_tuning._Whole.gradients, []
loop.CHECKPOINT_SECONDS = 0
def fit(stop=None, **arguments):
    def gradients(*a):
        if len(steps) == stop: raise KeyboardInterrupt
        steps.append(real(*a))
    steps.clear(); fine_tuning._Whole.gradients = gradients
    options = dict(store_model={model!r}, epochs=1, batch_size=6, device="cuda", precision="fp32", learning_rate=1e-3)
    return ppp.NNQPP({model!r}, **options, **arguments).fit(frame, labels)
unbroken = fit()
try: fit(11, checkpoint=sys.argv[1] + "/state", verbose=rank == "0")
except KeyboardInterrupt: resumed = fit(checkpoint=sys.argv[1] + "/state")
found = [unbroken.losses_ + resumed.losses_, len(steps), sorted(place for place, _ in simulated_gpu.products)]
json.dump(found, open(sys.argv[1] + "/" + rank, "w"))"""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for rank, (losses, steps, places) in enumerate(in_two_processes(code, tmp_path)):
        assert losses[0] == pytest.approx(losses[1], abs=1e-6) and (steps, places) == (12 - 11, [f"cuda:{rank}"])


@simulated
def test_the_gpu_benchmark_runs_from_the_repository_alone(tmp_path):
    output = simulate(TESTS.parent / "benchmarks" / "gpu.py", "--tiny", HF_HOME=str(tmp_path))
    assert "random weights" in output and "One epoch" in output and output.count("x sentence-transformers") >= 2


def test_apples_gpu_is_chosen_batched_and_seeded_as_cuda_is(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda: "earlier")
    for name in ("manual_seed", "set_rng_state"):
        monkeypatch.setattr(torch.mps, name, calls.append)
    with devices.seeded(7, device := devices.choose_device(None)):
        assert calls == [7]
    assert device.type == "mps" and calls == [7, "earlier"] and devices.Runtime(device, "auto", 256).on_gpu


def test_faiss_is_loaded_only_for_a_large_store_and_never_for_a_new_one_on_macos(small):
    code = f"""import sys, tiny, pyterrier_ppp as ppp; from pyterrier_ppp.predictors.nnqpp import index
frame, qrels, _ = tiny.planted(30); loaded = []
for index.MAX_EXACT, index.FAISS_IS_SAFE in ((6000, True), (10, False), (10, True)):
    ppp.NNQPP(**{small}).fit(frame, qrels).predict(frame); loaded.append(int("faiss" in sys.modules))
print(loaded)"""
    np.testing.assert_equal(json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=TESTS)), [0, 0, 1])
