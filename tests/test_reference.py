"""help() on every public name: its arguments, its result, its fitted attributes and its example."""

import dataclasses
import doctest
import inspect
import re

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest

import pyterrier_ppp as ppp

PUBLIC = {name: item for name in ppp.__all__ if callable(item := getattr(ppp, name))}
MAIN = ("NNQPP", "VAP3", "NQC", "Route", "Predictor", "Queries", "compare", "label_answers", "load", "true_quality")


def undocumented(item):
    text = inspect.getdoc(item) or ""
    names = [name for name in inspect.signature(item).parameters if name not in ("self", "args", "kwargs")]
    missing = [name for name in names if not re.search(rf"^ +\**{name}: \S", text, re.MULTILINE)]
    returns = not inspect.isclass(item) and inspect.signature(item).return_annotation is not None
    return missing + ["Returns"] * (returns and "Returns:" not in text)


@pytest.mark.parametrize("name", PUBLIC)
def test_arguments_and_results_are_documented(name):
    item = PUBLIC[name]
    assert item.__doc__ and undocumented(item) == []
    for method_name, method in inspect.getmembers(item, inspect.isroutine) if inspect.isclass(item) else []:
        if not method_name.startswith("_") and getattr(method, "__module__", "").startswith("pyterrier_ppp"):
            assert undocumented(method) == [], method_name


def test_fitted_attributes_are_documented(small, model, planted):
    tuned = ppp.VAP3(model, epochs=1, learning_rate=1e-3)
    for predictor in (
        ppp.NNQPP(**small),
        tuned,
        ppp.BERTPE(model=model),
        ppp.NeuralQPP(model=model),
        ppp.Ensemble([ppp.NQC()]),
    ):
        fitted = {name for name in vars(predictor.fit(*planted[:2])) if re.fullmatch(r"[a-z].*_", name)}
        assert fitted and {name for name in fitted if f"    {name}: " not in predictor.__doc__} == set()


@pytest.mark.parametrize("name", [name for name, item in PUBLIC.items() if name in MAIN or ">>>" in item.__doc__])
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"ppp": ppp, "pd": pd, "np": np, "pt": pt, "dataclass": dataclasses.dataclass, "__name__": __name__}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed
