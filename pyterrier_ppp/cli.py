"""The command line: ``pyterrier-ppp`` or ``python -m pyterrier_ppp``."""

import argparse
import ast
import dataclasses
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
import pyterrier as pt

from .core.base import Learned, Predictor
from .core.frames import Queries, id_strings
from .core.targets import DEFAULT_MEASURE, as_measure
from .files import readers, writers
from .storage import saving

_SCORE_BASED = ["NQC", "SMV", "SigmaMax", "RSD"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pyterrier-ppp", description="Predict how well queries and prompts will do.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="fit and compare both methods on a built-in sample")
    predict = commands.add_parser("predict", help="print one prediction a query")
    fit = commands.add_parser("fit", help="fit a predictor and save it")
    compare = commands.add_parser("compare", help="compare predictors with the truth")
    for command in (predict, fit, compare):
        add = command.add_argument
        add("--run", help="a TREC run, or a table of results (qid, docno, score, and perhaps query and text)")
        add("--topics", help="TREC topics, qid<TAB>query lines, or a table of queries or prompts")
        add("--docs", help="a table of documents (docno, text), for predictors that read text or corpus statistics")
        add("--dataset", help="an ir_datasets name, which supplies the topics, qrels and documents not given")
        add(
            "-p",
            "--predictor",
            action="append",
            default=[],
            required=command is not compare,
            help="such as NQC, 'NQC(depth=50)', NNQPP.paper, a saved folder, or a column of stored predictions",
        )
    for command in (fit, compare):
        command.add_argument("--qrels", "--labels", help="qrels, or one label a query; by default the column 'label'")
        command.add_argument("--measure", help=f"an ir_measures name (default: {DEFAULT_MEASURE})")
    for command in (predict, compare):
        command.add_argument("-o", "--output", help="a file, in place of standard output")
        command.add_argument("--format", choices=writers.FORMATS, help="by default from the output's suffix")
    fit.add_argument("-o", "--output", required=True, help="the folder to save in")
    compare.add_argument("--baseline", help="the predictor to test the others against")
    compare.add_argument("--folds", type=int, help="cross-validate")
    compare.add_argument("--repeats", type=int, default=1)
    compare.add_argument("--resamples", type=int, default=1000)
    return parser


class _Inputs:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.dataset: Any = None
        if options.dataset:
            self.dataset = pt.get_dataset(f"irds:{options.dataset.removeprefix('irds:')}")
        self.topics = readers.read_topics(options.topics) if options.topics else None
        if self.topics is None and self.dataset:
            fields = self.dataset.irds_ref().queries_cls()._fields
            self.topics = self.dataset.get_topics(next((f for f in ("text", "title") if f in fields), None))
        self.documents = readers.read_documents(options.docs) if options.docs else None
        self._corpus: Any = None
        if options.run:
            self.frame = self._joined(readers.read_run(options.run))
        elif self.topics is not None:
            self.frame = self.topics
        else:
            raise ValueError("Give --run, --topics or --dataset.")

    def _joined(self, run: pd.DataFrame) -> pd.DataFrame:
        if self.topics is not None:
            asked = Queries(self.topics)
            asked.constant("query")
            topics = asked.topics().assign(qid=asked.keys)
            if len(unknown := Queries(run).keys.difference(asked.keys)):
                raise ValueError(f"Query {unknown[0]!r} of the run is not among the topics ({len(unknown):,} in all).")
            run = run.merge(topics[["qid", *topics.columns.difference(run.columns)]], on="qid", how="left")
        if self.documents is not None and "text" not in run:
            run = run.assign(text=run["docno"].map(self.documents.set_index("docno")["text"]))
        return run

    def truth(self) -> pd.DataFrame:
        if self.options.qrels:
            return readers.read_truth(self.options.qrels)
        if self.dataset:
            return self.dataset.get_qrels()
        for table in (self.topics, self.frame):
            if table is not None and "label" in table and "docno" not in table:
                return table[["qid", "label"]]
        raise ValueError("Give --qrels, or a column 'label' in the topics.")

    def corpus(self) -> Any:
        from .corpus.memory import MemoryCorpus

        if self.documents is None and not self.dataset:
            raise ValueError("This predictor needs corpus statistics. Give --docs or --dataset.")
        if self._corpus is None:
            source = self.dataset.get_corpus_iter(verbose=False) if self.documents is None else self.documents
            self._corpus = MemoryCorpus(source)
        return self._corpus

    def predictor(self, spec: str) -> Any:
        if spec in self.frame:
            return spec
        predictor: Any = saving.load(spec) if Path(spec, saving.MANIFEST).is_file() else self._build(spec)
        if self.dataset and getattr(predictor, "text", "absent") is None:
            predictor.text = self.dataset
        return predictor

    def _build(self, spec: str) -> Predictor:
        """A class's name, perhaps with a preset and literal arguments. Nothing is evaluated."""
        package = importlib.import_module(str(__package__))
        head, bracket, rest = spec.partition("(")
        name, _, preset = head.strip().partition(".")
        cls = getattr(package, {n.lower(): n for n in package.__all__}.get(name.lower(), ""), None)
        if not (
            isinstance(cls, type)
            and issubclass(cls, Predictor)
            and (not preset or hasattr(cls, "paper") and preset == "paper")
        ):
            raise ValueError(
                f"{spec!r} is not a predictor's name, a saved predictor's folder or a column of the input."
            )
        try:
            call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
            values = [ast.literal_eval(value) for value in call.args]
            arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        except (SyntaxError, ValueError, AttributeError):
            raise ValueError(f"The arguments in {spec!r} must be plain values, as in NQC(depth=50).") from None
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        if defaults.get("corpus") is dataclasses.MISSING or arguments.get("corpus_score") == "ql":
            arguments["corpus"] = self.corpus()
        if isinstance(arguments.get("llm"), str):
            arguments["llm"] = package.HuggingFaceLLM(arguments["llm"])
        if "measure" in defaults and getattr(self.options, "measure", None):
            arguments.setdefault("measure", as_measure(self.options.measure))
        return (getattr(cls, preset) if preset else cls)(*values, **arguments)


def _predict(options: argparse.Namespace, inputs: _Inputs) -> None:
    queries = Queries(inputs.frame)
    table = pd.DataFrame({"qid": id_strings(queries.qids)})
    if "query" in inputs.frame:
        table["query"] = queries.text
    for spec in options.predictor:
        source = inputs.predictor(spec)
        values = queries.predictions(source) if isinstance(source, str) else source.predict(inputs.frame)
        table["qpp" if len(options.predictor) == 1 else spec] = values.to_numpy()
    writers.write(table, options.output, options.format)


def _fit(options: argparse.Namespace, inputs: _Inputs) -> None:
    predictor = inputs.predictor(options.predictor[0])
    if len(options.predictor) > 1 or not isinstance(predictor, Learned):
        raise ValueError("fit takes one predictor that learns, such as NNQPP or VAP3.")
    saving.occupant(Path(options.output))  # refused now, not after the training
    predictor.fit(inputs.frame, inputs.truth()).save(options.output)
    print(f"Saved {predictor!r} in {options.output}. Its validation loss is {predictor.validation_loss_:.4f}.")


def _compare(options: argparse.Namespace, inputs: _Inputs) -> None:
    from .evaluation.comparison import compare

    specs = options.predictor or _SCORE_BASED + ["WIG", "NSigma"] * ("query" in inputs.frame)
    table = compare(
        {spec: inputs.predictor(spec) for spec in specs},
        inputs.frame,
        inputs.truth(),
        topics=inputs.topics if options.topics else None,
        measure=options.measure or DEFAULT_MEASURE,
        **{name: getattr(options, name) for name in ("baseline", "folds", "repeats", "resamples")},
    )
    if options.format == "table" or not (options.format or options.output):
        lead = table.columns[2] if "Kendall" in table else table.columns[1]  # a terminal has room for one interval
        table = table[[c for c in table if not c.endswith((" low", " high", " p")) or c.startswith(lead)]]
    writers.write(table, options.output, options.format)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            if options.command == "demo":
                from .demo import run

                run()
            else:
                {"predict": _predict, "fit": _fit, "compare": _compare}[options.command](options, _Inputs(options))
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
