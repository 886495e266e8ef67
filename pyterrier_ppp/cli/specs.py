"""Predictors as they are written on the command line."""

import ast
import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

from ..core.predictor import Predictor
from ..core.targets import as_measure


def build(spec: str, measure: str | None, corpus: Callable[[], Any]) -> Predictor:
    """A predictor from a class's name, perhaps with ``.paper`` and plain arguments. Nothing is evaluated."""
    package = importlib.import_module(__name__.partition(".")[0])
    head, bracket, rest = spec.partition("(")
    name, _, preset = head.strip().partition(".")
    cls = getattr(package, {n.lower(): n for n in package.__all__}.get(name.lower(), ""), None)
    if not (
        isinstance(cls, type)
        and issubclass(cls, Predictor)
        and (not preset or hasattr(cls, "paper") and preset == "paper")
    ):
        raise ValueError(f"{spec!r} is not a predictor's name, a saved predictor's folder or a column of the input.")
    try:
        call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        values = [ast.literal_eval(value) for value in call.args]
        arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(f"The arguments in {spec!r} must be plain values, as in NQC(depth=50).") from None
    defaults = {field.name: field.default for field in dataclasses.fields(cls)}
    if defaults.get("corpus") is dataclasses.MISSING or arguments.get("corpus_score") == "ql":
        arguments["corpus"] = corpus()
    if isinstance(arguments.get("llm"), str):
        arguments["llm"] = package.HuggingFaceLLM(arguments["llm"])
    if "measure" in defaults and measure:
        arguments.setdefault("measure", as_measure(measure))
    return (getattr(cls, preset) if preset else cls)(*values, **arguments)
