"""The commands and their arguments."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
import pyterrier as pt

from ..core.frames import id_strings
from ..core.jobs import own_job
from ..core.predictor import Learned
from ..core.queries import Queries
from ..core.targets import DEFAULT_MEASURE
from ..evaluation.comparison import compare, stacked
from ..evaluation.estimation import estimate
from ..evaluation.latex import to_latex
from ..files import writers
from ..storage.saving import occupant
from .inputs import Inputs

_SCORE_BASED = ["NQC", "SMV", "SigmaMax", "RSD"]


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


class _Once(argparse.Action):
    """argparse would silently keep the last of two values."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if self.dest in (given := vars(namespace).setdefault("given", set())):
            parser.error(f"{option_string} was given twice")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pyterrier-ppp", description="Predict how well queries and prompts will do.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="fit and compare both methods on a built-in sample")
    predict = commands.add_parser("predict", help="print one prediction a query")
    fit = commands.add_parser("fit", help="fit a predictor and save it")
    compare = commands.add_parser("compare", help="compare predictors with the truth")
    estimate = commands.add_parser("estimate", help="estimate runs' means and differences from a few judged queries")
    many: dict[str, Any] = {"action": "append", "default": []}
    for command in (predict, fit, compare, estimate):
        add = command.add_argument
        add("--run", **many, help="a run, or a table of results (qid, docno, score, and perhaps query and text)")
        add("--topics", **many, help="TREC topics, qid<TAB>query lines, or a table of queries or prompts")
        add("--docs", **many, help="documents (docno, text), for predictors that read text or corpus statistics")
        add("--dataset", help="an ir_datasets name, which supplies the topics, qrels and documents not given")
        add(
            "-p",
            "--predictor",
            **many,
            required=command is not compare,
            help="such as NQC, 'NQC(depth=50)', NNQPP.paper, a saved folder, or a column of stored predictions",
        )
    for command in (fit, compare, estimate):
        command.add_argument(
            "--qrels", "--labels", **many, help="qrels, or one label a query; by default the column 'label'"
        )
        command.add_argument("--measure", **many, help=f"an ir_measures or trec_eval name (default: {DEFAULT_MEASURE})")
    for command in (predict, compare, estimate):
        command.add_argument("-o", "--output", help="a file, in place of standard output")
        command.add_argument("--format", choices=writers.FORMATS, help="by default from the output's suffix")
    fit.add_argument("-o", "--output", required=True, help="the folder to save in")
    fit.add_argument("--without-pretrained", action="store_true", help="save models from the Hub as their commits")
    compare.add_argument("--baseline", help="the predictor to test the others against")
    compare.add_argument("--folds", type=int, help="cross-validate")
    compare.add_argument("--repeats", type=int, default=1, help="how often to cross-validate")
    compare.add_argument("--resamples", type=int, default=1000, help="for the intervals and tests")
    compare.add_argument("--columns", nargs="+", help="the statistics to show, such as Kendall sMARE")
    estimate.add_argument("--confidence", type=float, default=0.95, help="the level of the intervals")
    return parser


def _stacked(tables: dict[tuple[str, str], pd.DataFrame]) -> pd.DataFrame:
    """The tables for each run and measure as one. Where there are several of either, a first column names it."""
    return stacked(
        tables,
        [name for name, keys in zip(("run", "measure"), zip(*tables, strict=True), strict=True) if len(set(keys)) > 1],
    )


def _predictions(specs: list[str], inputs: Inputs, frame: pd.DataFrame) -> pd.DataFrame:
    queries = Queries(frame)
    table = pd.DataFrame({"qid": id_strings(queries.qids)})
    if queries.has_text:
        table["query"] = queries.any_text
    for spec in specs:
        source = inputs.predictor(spec, frame)
        values = queries.predictions(source) if isinstance(source, str) else source.predict(frame)
        table["qpp" if len(specs) == 1 else spec] = values.to_numpy()
    return table


def _predict(options: argparse.Namespace, inputs: Inputs) -> None:
    tables = {(run, ""): _predictions(options.predictor, inputs, frame) for run, frame in inputs.frames.items()}
    writers.write(_stacked(tables), options.output, options.format)


def _fit(options: argparse.Namespace, inputs: Inputs) -> None:
    frame, measure = pd.concat(inputs.frames.values(), ignore_index=True), next(iter(options.measure), None)
    if len(Queries(frame)) < sum(len(Queries(run)) for run in inputs.frames.values()):
        raise ValueError("fit learns from one ranking a query, and some query is in two of the runs.")
    predictor = inputs.predictor(options.predictor[0], frame, measure)
    if len(options.predictor) > 1 or len(options.measure) > 1 or not isinstance(predictor, Learned):
        raise ValueError("fit takes one measure, and one predictor that learns, such as NNQPP or VAP3.")
    occupant(Path(options.output))  # refused now, not after the training
    predictor.fit(frame, inputs.truth(frame, measure)).save(options.output, pretrained=not options.without_pretrained)
    print(f"Saved {predictor!r} in {options.output}. Its validation loss is {predictor.validation_loss_:.4f}.")


def _comparison(options: argparse.Namespace, inputs: Inputs, frame: pd.DataFrame, measure: str | None) -> pd.DataFrame:
    specs = options.predictor or _SCORE_BASED + ["WIG", "NSigma"] * ("query" in frame)
    return compare(
        {spec: inputs.predictor(spec, frame, measure) for spec in specs},
        frame,
        inputs.truth(frame, measure),
        topics=inputs.topics if options.topics else None,
        measure=measure or DEFAULT_MEASURE,
        **{name: getattr(options, name) for name in ("baseline", "folds", "repeats", "resamples")},
    )


def _compare(options: argparse.Namespace, inputs: Inputs) -> None:
    tables = {
        (run, measure or ""): _comparison(options, inputs, frame, measure)
        for run, frame in inputs.frames.items()
        for measure in options.measure or [None]
    }
    table, form, shown = _stacked(tables), writers.format_of(options.output, options.format), options.columns
    if form == "latex":
        writers.write_text(to_latex(table, shown), options.output)
        return
    if unknown := set(shown or ()).difference(table):
        raise ValueError(f"--columns has {unknown.pop()!r}, which is not among {list(table)}.")
    details = (" low", " high", " p")
    if shown:
        table = table[
            [c for c in table if c in ("run", "measure", "name", *shown, *(s + d for s in shown for d in details))]
        ]
    elif options.format == "table" or not (options.format or options.output):
        lead = "Kendall" if "Kendall" in table else "AUROC"  # a terminal has room for one interval
        table = table[[c for c in table if not c.endswith(details) or c.startswith(lead)]]
    writers.write(table, options.output, form)


def _estimate(options: argparse.Namespace, inputs: Inputs) -> None:
    if len(options.predictor) > 1:
        raise ValueError("estimate takes one predictor.")
    frames, tables = {run or "topics": frame for run, frame in inputs.frames.items()}, {}
    first = next(iter(frames.values()))
    for measure in options.measure or [None]:
        tables["", measure or ""] = estimate(
            frames,
            inputs.truth(first, measure) if options.qrels or options.dataset else None,
            predictor=inputs.predictor(options.predictor[0], first, measure),
            topics=inputs.asked(list(frames)),
            measure=measure or DEFAULT_MEASURE,
            confidence=options.confidence,
        )
    writers.write(_stacked(tables), options.output, options.format)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            if options.command == "demo":
                from ..demo import run

                run()
            else:
                commands = {
                    "predict": _predict,
                    "fit": _fit,
                    "compare": own_job()(_compare),
                    "estimate": own_job()(_estimate),
                }
                commands[options.command](options, Inputs(options))
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        message = str(error)
        if isinstance(error, pt.validate.InputValidationError):
            needs = error.args[0].partition(". ")[0]
            message = f"{needs}. --run gives docno and score, --topics the query, and --docs or --dataset the text."
        print("error:", " ".join(message.split()) or type(error).__name__, file=sys.stderr)
        return 1
    return 0
