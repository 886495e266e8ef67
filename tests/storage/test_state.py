"""State that must stay right: damaged and changing folders, copies, refits and changed arguments."""

import copy
import importlib
import pickle
import pkgutil
import shutil
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import numpy as np
import pyterrier as pt
import pytest
import safetensors.numpy
import tiny

import pyterrier_ppp as ppp
from pyterrier_ppp.core.saveable import Saveable
from pyterrier_ppp.storage import migrations, names, saving

SAVED = Path(__file__).parents[1] / "saved"
FRAME, QRELS, LABELS = tiny.planted(40)


@pytest.mark.parametrize("pattern", ["state-*", "arrays-*"])
def test_one_changed_byte_is_noticed(pattern, small, tmp_path):
    ppp.NNQPP(**small).save(tmp_path)
    [file] = tmp_path.glob(pattern)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.raises(ValueError, match=f"{file.name} is damaged"):
        ppp.load(tmp_path)


def test_impossible_weights_in_a_format_without_digests_are_noticed(tmp_path):
    [file] = shutil.copytree(SAVED / "v2" / "nnqpp", tmp_path / "old").glob("arrays-*")
    arrays = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file(
        {k: np.full_like(v, np.nan) if v.dtype == np.float32 else v for k, v in arrays.items()}, file
    )
    with pytest.raises(ValueError, match=f"{file.name} is damaged"):
        ppp.load(tmp_path / "old")


def test_loading_beside_two_savers_gives_an_old_or_a_new_predictor(tmp_path):
    corpus, done = ppp.MemoryCorpus(FRAME), threading.Event()
    ppp.IDF(corpus).save(tmp_path / "saved")

    def keep_saving(kind):
        while not done.is_set():
            kind(corpus).save(tmp_path / "saved")

    with ThreadPoolExecutor(2) as pool:
        savers = [pool.submit(keep_saving, kind) for kind in (ppp.IDF, ppp.SCQ)]
        try:
            assert {type(ppp.load(tmp_path / "saved")) for _ in range(300)} == {ppp.IDF, ppp.SCQ}
        finally:
            done.set()
    assert [saver.exception() for saver in savers] == [None, None]
    ppp.NQC().save(tmp_path / "saved")
    assert len(list((tmp_path / "saved").iterdir())) == 3


def test_a_save_clears_what_killed_saves_left_but_not_a_save_in_progress(tmp_path):
    folder = tmp_path / "saved"
    ppp.NQC().save(folder)
    left = [tmp_path / ".saved.0a.partial", folder / ".saved.0b.partial", tmp_path / ".other.0c.partial"]
    for draft in left:
        draft.mkdir()
        (draft / "arrays").touch()
    (folder / "arrays-0b.safetensors").touch()
    with saving._draft(folder) as (live, tag):
        (moved := folder / f"state-{tag}.json").touch()
        ppp.SMV().save(folder)
        assert live.exists() and moved.exists()
    assert [draft.exists() for draft in left] == [False, False, True] and not list(folder.glob("*-0b.*"))


def test_packed_weights_pickle_and_control_words_stay_text():
    frame, qpp = FRAME[:8].assign(text="a [SEP] b"), ppp.NNQPP(neighbours=0).fit(FRAME[:80], LABELS)
    expected = qpp.predict(frame)
    for twin in (pickle.loads(pickle.dumps(qpp)), copy.deepcopy(qpp)):
        assert twin.predict(frame).equals(expected)


def test_a_loaded_predictor_fits_again_without_its_models(tmp_path):
    model = tiny.save_model(tmp_path / "model")
    predictors = [ppp.NNQPP(model, store_model=model), ppp.VAP3(model), ppp.Ensemble([ppp.NQC(), ppp.VAP3(model)])]
    expected = [predictor.fit(FRAME, LABELS).predict(FRAME) for predictor in predictors]
    for i, predictor in enumerate(predictors):
        predictor.fit(FRAME[:160], LABELS).save(tmp_path / str(i))
    shutil.rmtree(model)
    np.testing.assert_allclose(
        [ppp.load(tmp_path / i).fit(FRAME, LABELS).predict(FRAME) for i in "012"], expected, atol=1e-5
    )
    assert len(ppp.cross_validate(ppp.load(tmp_path / "1"), FRAME, LABELS, folds=2)) == 40
    assert ppp.load(SAVED / "v2" / "nnqpp").fit(FRAME, LABELS).fitted


def test_changing_an_ensembles_members_asks_for_a_new_fit():
    for change in (
        lambda e: e.set_parameter("predictors", e.predictors[::-1]),
        lambda e: e.predictors[0].set_parameter("depth", 2),
    ):
        fitted = ppp.Ensemble([ppp.NQC(), ppp.Random()]).fit(FRAME, LABELS)
        change(fitted)
        with pytest.raises(RuntimeError, match="predictors= .* fit again"):
            fitted.predict(FRAME)


def test_searches_for_predictors_with_one_repr_stay_apart(tmp_path):
    first, second = (ppp.Ensemble([*(ppp.NQC(depth) for depth in range(2, 8)), ppp.Random(seed)]) for seed in (1, 2))
    assert repr(first) == repr(second)
    options = {"grid": {"folds": [2]}, "trials": 1, "storage": tmp_path / "search.db"}
    for predictor in (first, second):
        best = ppp.tune(predictor, FRAME, LABELS, **options)
        assert best.trials_[0]["loss"] == best.validation_loss_


def test_a_frozen_bi_encoder_gives_its_cosines(model):
    assert ppp.BERTQPP(model=model, architecture="bi", epochs=0).fit(FRAME, LABELS).predict(FRAME).nunique() == 40


def test_the_hubs_repository_is_created_once(tmp_path, monkeypatch):
    created, uploaded = [], []
    monkeypatch.setattr(huggingface_hub, "create_repo", lambda name, **_: created.append(name))
    monkeypatch.setattr(huggingface_hub, "create_branch", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "repo_info", lambda *_, **__: types.SimpleNamespace(private=True))
    monkeypatch.setattr(
        huggingface_hub,
        "upload_folder",
        lambda folder_path, revision, **_: uploaded.extend([revision, *(f.name for f in Path(folder_path).iterdir())]),
    )
    ppp.NQC().save(tmp_path)
    pt.Artifact.load(str(tmp_path)).to_hf("someone/qpp@next")
    assert created == ["someone/qpp"] and {"next", "artifact.tar.lz4", "README.md"} <= set(uploaded)


def test_a_cluster_variable_alone_starts_no_process_group(small, monkeypatch):
    expected = ppp.NNQPP(**small).fit(FRAME, LABELS).predict(FRAME)
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setattr("accelerate.PartialState", pytest.fail)
    assert ppp.NNQPP(**small).fit(FRAME, LABELS).predict(FRAME).equals(expected)


def test_a_migration_can_rename_a_class(tmp_path, monkeypatch):
    ppp.NQC(depth=3).save(tmp_path)
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, lambda node, arrays: node.update({"class": "SMV"})])
    assert repr(ppp.load(tmp_path)) == "SMV(depth=3)"


def test_every_class_that_can_be_saved_has_a_name():
    for module in pkgutil.walk_packages(ppp.__path__, "pyterrier_ppp."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    ours = [cls for name, cls in Saveable.subclasses.items() if name.startswith("pyterrier_ppp.")]
    for cls in ours:
        if not cls.__subclasses__():
            assert names.class_named(names.name_of(cls)) is cls
