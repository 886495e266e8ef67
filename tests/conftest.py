import os
from pathlib import Path

import pytest
import tiny
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_reply_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setenv("HF_HOME", constants.HF_HOME)  # child processes keep the downloaded models
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def small(model):
    """Arguments for an NNQPP on tiny models."""
    return {"model": model, "store_model": model}


@pytest.fixture
def rows_read(monkeypatch):
    """The number of inputs in each run of an encoder."""
    from pyterrier_ppp.neural import inference

    counts, run = [], inference.run_rows
    monkeypatch.setattr(inference, "run_rows", lambda e, rows, r: counts.append(len(rows.lengths)) or run(e, rows, r))
    return counts


@pytest.fixture
def planted():
    return tiny.planted()


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("PPP_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if "PPP_DATA" not in os.environ and not folder.is_dir():
        pytest.skip("The research data is not distributed with the project. Set PPP_DATA to its folder.")
    return folder


@pytest.fixture(scope="session")
def elements():
    from pyterrier_ppp.demo import sample

    documents, topics, qrels = sample()
    return documents, topics[["qid", "query"]], qrels


@pytest.fixture(scope="session")
def terrier_index(elements, tmp_path_factory):
    import pyterrier as pt

    index = pt.terrier.TerrierIndex(tmp_path_factory.mktemp("terrier") / "index")
    index.indexer(meta={"docno": 32, "text": 256}).index(elements[0].to_dict("records"))
    return index
