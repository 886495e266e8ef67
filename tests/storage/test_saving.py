"""Saved folders: faults, earlier formats, artifacts, and new processes."""

import functools
import json
import re
import resource
import shutil
import signal
import threading
import types
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from launch import in_two_processes, python

import pyterrier_ppp as ppp
from pyterrier_ppp.storage.manifest import FORMAT_VERSION, file_digest

HERE = Path(__file__).parents[1]
FRAME, QRELS, LABELS = tiny.planted(40)


@pytest.fixture
def saved(small, tmp_path):
    fitted = ppp.NNQPP(**small).fit(FRAME, QRELS)
    fitted.save(tmp_path / "saved")
    return tmp_path / "saved", fitted.predict(FRAME)


def test_loads_in_a_new_process_without_the_original_models(tmp_path):
    model = tiny.save_model(tmp_path / "model")
    predictors = [
        ppp.NNQPP(model=model),
        ppp.NNQPP(model=model, store_model=model).fit(FRAME, QRELS),
        ppp.VAP3.paper(model).fit(FRAME, LABELS),
    ]
    for i, predictor in enumerate(predictors):
        predictor.save(tmp_path / str(i))
    expected = [predictor.predict(FRAME) for predictor in predictors]
    shutil.rmtree(model)
    FRAME.to_json(tmp_path / "frame.json", double_precision=15)
    code = """import pandas; os.chdir(sys.argv[1])
print([ppp.load(i).predict(pandas.read_json('frame.json')).tolist() for i in '012'])"""
    np.testing.assert_allclose(json.loads(python(code, tmp_path).stdout), expected, atol=1e-6)


@pytest.mark.parametrize("folder", sorted(HERE.glob("saved/*/*/")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_every_released_format_still_opens(folder):
    expected = json.loads((folder.parent / "expected.json").read_text())
    frame = pd.DataFrame(expected["frame"])
    loaded = ppp.load(folder)
    values = loaded.expected(frame) if isinstance(loaded, ppp.Select) else loaded.predict(frame)
    np.testing.assert_allclose(values, expected[folder.name], atol=1e-4)


def test_a_model_from_the_hub_can_be_saved_as_its_commit(small, tmp_path):
    fitted = ppp.VAP3().fit(FRAME, LABELS)
    fitted.save(tmp_path, pretrained=False)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 100_000
    loaded = ppp.load(tmp_path)
    assert loaded.predict(FRAME).equals(fitted.predict(FRAME))
    assert re.search(r'"revision": "[0-9a-f]{40}"', next(tmp_path.glob("state-*")).read_text())
    # A local model has no commit to be fetched by, so it is still included.
    ppp.NNQPP(**small).save(tmp_path, pretrained=False)
    assert '"weights"' in next(tmp_path.glob("state-*")).read_text()


def test_a_migrated_predictor_keeps_its_rule_when_saved_again(tmp_path):
    old, frame = ppp.load(HERE / "saved/v1/nnqpp-unfitted"), FRAME[:16]
    assert old.measure == "RR@10" and old.rule == "gain"
    for predictor in (old, ppp.load(HERE / "saved/v1/nnqpp")):
        predictor.save(tmp_path)
        assert ppp.load(tmp_path).predict(frame).equals(predictor.predict(frame))


def test_each_format_version_has_an_example():
    assert {path.name for path in HERE.glob("saved/*")} == {f"v{v + 1}" for v in range(FORMAT_VERSION)}


@pytest.mark.parametrize("moment", ["os.fsync", "pathlib.Path.replace"])
def test_kill_during_save_leaves_the_earlier_copy(saved, moment):
    code = f"""import pathlib; real = {moment}
def die(*a): real(*a); os.kill(os.getpid(), 9)
{moment} = die
ppp.NQC().save(sys.argv[1])"""
    assert python(code, saved[0]).returncode == -signal.SIGKILL
    np.testing.assert_allclose(ppp.load(saved[0]).predict(FRAME), saved[1], atol=1e-6)
    ppp.SMV().save(saved[0])
    assert isinstance(ppp.load(saved[0]), ppp.SMV)


def test_full_disk_leaves_the_earlier_copy(saved):
    fitted, limits = ppp.load(saved[0]), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="Could not save.*too large"):
            fitted.save(saved[0])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_allclose(ppp.load(saved[0]).predict(FRAME), saved[1], atol=1e-6)
    assert [path.name for path in saved[0].parent.iterdir()] == ["saved"]


@pytest.mark.parametrize("pattern", ["pt_meta.json", "state-*", "arrays-*"])
def test_a_damaged_folder_names_the_file(saved, pattern):
    [file] = saved[0].glob(pattern)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{file.name} is damaged"):
        ppp.load(saved[0])
    file.unlink()
    with pytest.raises(FileNotFoundError, match=file.name):
        ppp.load(saved[0])


def test_newer_format_is_neither_read_nor_overwritten(saved):
    manifest = saved[0] / "pt_meta.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    for action in (ppp.load, ppp.NQC().save):
        with pytest.raises((ValueError, FileExistsError), match="version 99.*Upgrade"):
            action(saved[0])


def test_save_keeps_other_peoples_files(tmp_path, saved):
    (saved[0] / "notes.txt").write_text("mine")
    for path in (tmp_path, saved[0] / "notes.txt"):
        with pytest.raises(FileExistsError, match="Will not overwrite"):
            ppp.NQC().save(path)
    ppp.NQC().save(saved[0])
    assert (saved[0] / "notes.txt").read_text() == "mine" and len(list(saved[0].iterdir())) == 4


def test_loading_runs_no_code_from_the_folder(saved):
    (saved[0] / "extra.py").write_text(f"open({str(saved[0] / 'ran')!r}, 'w')")
    [state], manifest = saved[0].glob("state-*"), saved[0] / "pt_meta.json"

    def rewrite(old, new):
        assert old in state.read_text()
        size = state.write_text(state.read_text().replace(old, new))
        listing = json.loads(manifest.read_text())
        manifest.write_text(
            json.dumps(
                listing
                | {
                    "files": listing["files"] | {state.name: size},
                    "sha256": listing["sha256"] | {state.name: file_digest(state)},
                }
            )
        )

    rewrite('"model_type"', '"auto_map": {"dict": {"AutoModel": "extra.Model"}}, "model_type"')
    np.testing.assert_allclose(ppp.load(saved[0]).predict(FRAME), saved[1], atol=1e-6)
    rewrite('"class": "NNQPP"', '"class": "extra.Model"')
    with pytest.raises(ValueError, match="unknown here"):
        ppp.load(saved[0])
    assert not (saved[0] / "ran").exists()


def test_a_language_model_is_pinned(tmp_path):
    name = "google/flan-t5-small"
    ppp.SelfEvaluation(ppp.HuggingFaceLLM(name)).save(tmp_path / "hub")
    assert (
        ppp.load(tmp_path / "hub").llm.revision
        == Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name
    )
    ppp.QPPPRP(model=tiny.save_family(tmp_path / "model", "t5", "generator")).save(tmp_path / "local")
    tiny.save_family(tmp_path / "model", "t5", "generator", d_ff=32)
    with pytest.raises(ValueError, match="changed since it was pinned"):
        ppp.load(tmp_path / "local")(FRAME)


def test_is_a_pyterrier_artifact(saved, tmp_path, monkeypatch):
    (saved[0] / "private.txt").write_text("mine")
    artifact = pt.Artifact.load(str(saved[0]))
    np.testing.assert_allclose((ppp.NQC() >> artifact)(FRAME).qpp, saved[1][FRAME.qid], atol=1e-6)
    assert "NNQPP" in pt.schematic.draw(artifact)
    with pytest.warns(UserWarning, match="(?=.*text and labels of 36 training queries).*vectors made from"):
        package = artifact.build_package(str(tmp_path / "qpp.tar.lz4"), verbose=False)
    monkeypatch.setenv("PYTERRIER_HOME", str(tmp_path / "home"))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        unpacked = pt.Artifact.from_url(f"http://127.0.0.1:{server.server_port}/{Path(package).name}")
        server.shutdown()
    np.testing.assert_allclose(unpacked.predict(FRAME), saved[1], atol=1e-6)
    assert not (unpacked.path / "private.txt").exists()


def test_nothing_is_published_by_default(saved, monkeypatch):
    created, uploaded, remote = [], [], types.SimpleNamespace(private=True)
    monkeypatch.setattr(huggingface_hub, "create_repo", lambda _, private=None, **__: created.append(private))
    monkeypatch.setattr(huggingface_hub, "create_branch", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "repo_info", lambda *_, **__: remote)
    monkeypatch.setattr(
        huggingface_hub,
        "upload_folder",
        lambda folder_path, **_: uploaded.append(Path(folder_path, "README.md").read_text()),
    )
    with pytest.warns(UserWarning, match="training queries"):
        pt.Artifact.load(str(saved[0])).to_hf("someone/qpp")
    assert created[0] is True and "36 training queries" in uploaded[0]
    remote.private = False
    with pytest.raises(ValueError, match="is public"):
        pt.Artifact.load(str(saved[0])).to_hf("someone/qpp")
    assert len(uploaded) == 1


def test_a_killed_fit_resumes_to_the_same_result(small, tmp_path, monkeypatch):
    from pyterrier_ppp.neural import network
    from pyterrier_ppp.neural.training import fine_tuning as training

    arguments = small | {"epochs": 2, "batch_size": 3, "learning_rate": 1e-3}
    code = f"""import tiny; from pyterrier_ppp.neural.training import fine_tuning as t, loop
loop.CHECKPOINT_SECONDS, real, steps = 0, t._Whole.gradients, iter(range(99))
t._Whole.gradients = lambda *a: os.kill(os.getpid(), 9) if next(steps) == 15 else real(*a)
frame, _, labels = tiny.planted(40); ppp.NNQPP(**{arguments}, checkpoint=sys.argv[1]).fit(frame, labels)"""
    assert python(code, tmp_path).returncode == -signal.SIGKILL
    unbroken, steps, real = ppp.NNQPP(**arguments).fit(FRAME, LABELS), [], training._Whole.gradients
    monkeypatch.setattr(training._Whole, "gradients", lambda *a: steps.append(1) or real(*a))
    read, apply = [], network.Network.apply
    monkeypatch.setattr(network.Network, "apply", lambda self, f, e, r: read.append(len(e)) or apply(self, f, e, r))
    resumed = ppp.NNQPP(**arguments, checkpoint=tmp_path).fit(FRAME, LABELS)
    assert set(read) == {4}  # the validation queries alone
    assert len(steps) == 24 - 11 and resumed.losses_ == pytest.approx(unbroken.losses_, abs=1e-5)
    ppp.NNQPP(**arguments, checkpoint=tmp_path).fit(FRAME, LABELS.assign(label=1 - LABELS.label))
    assert len(steps) == 13 + 24  # other labels pick up nothing


def test_two_processes_fit_the_default_as_one_does(model, tmp_path):
    arguments = {"store_model": model, "epochs": 1, "precision": "fp32", "learning_rate": 1e-3}
    code = f"""import json, tiny; frame, _, labels = tiny.planted(100)
fitted = ppp.NNQPP({model!r}, **{arguments}).fit(frame, labels)
json.dump([*fitted.losses_, *fitted.predict(frame)], open(sys.argv[1] + "/" + os.environ["RANK"], "w"))"""
    first, second = in_two_processes(code, tmp_path)
    frame, _, labels = tiny.planted(100)
    alone = ppp.NNQPP(model, **arguments).fit(frame, labels)
    assert first == second
    np.testing.assert_allclose(first, [*alone.losses_, *alone.predict(frame)], atol=1e-3)


def test_two_processes_share_the_work(model, tmp_path):
    arguments = {"dropout": 0.0, "precision": "fp32", "learning_rate": 1e-3}
    code = f"""import json, tiny; from pyterrier_ppp.neural import inference as i
frame, _, labels = tiny.planted(100); folder = sys.argv[1]
fitted = ppp.VAP3.paper({model!r}, **{arguments}).fit(frame, labels); fitted.save(folder + "/saved")
rows, real = [], i.run_rows
i.run_rows = lambda e, r, t: rows.append(len(r.lengths)) or real(e, r, t)
from pyterrier_ppp.core.processes import together
with together(): fitted.predict(frame)
i.run_rows = real
if os.environ["RANK"] == "0": fitted.predict(frame); fitted.save(folder + "/saved")  # and waits for no other
json.dump([fitted.predict(frame).tolist(), sum(rows)], open(folder + "/" + os.environ["RANK"], "w"))"""
    (first, first_rows), (second, second_rows) = in_two_processes(code, tmp_path)
    frame, _, labels = tiny.planted(100)
    assert first == second and (first_rows, second_rows) == (87, 88)
    np.testing.assert_allclose(first, ppp.VAP3.paper(model, **arguments).fit(frame, labels).predict(frame), atol=1e-3)
    np.testing.assert_allclose(first, ppp.load(tmp_path / "saved").predict(frame), atol=1e-5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1", "saved"]


def test_scores_and_evaluation_need_neither_torch_nor_java(tmp_path):
    FRAME.to_csv(tmp_path / "run.csv", index=False, columns=["qid", "query", "docno", "score"])
    QRELS.to_csv(tmp_path / "qrels.csv", index=False)
    code = """from pyterrier_ppp.cli import main; os.chdir(sys.argv[1])
ppp.NQC().save("n"); ppp.load("n"); ppp.Kendall(); ppp.Route; ppp.Ensemble
status = main("compare --run run.csv --qrels qrels.csv".split())
sys.exit(status or len({"torch", "jnius", "faiss"} & set(sys.modules)))"""
    done = python(code, tmp_path)
    assert done.returncode == 0 and "NSigma" in done.stdout, done.stderr
