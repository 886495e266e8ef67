"""What a command reads: its files, its data set and its predictors."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyterrier as pt

from ..core.queries import Queries
from ..core.targets import respellings
from ..files import readers
from ..storage.loading import load
from ..storage.manifest import MANIFEST
from .specs import build


def _together(reader: Callable[[str], pd.DataFrame], paths: list[str]) -> pd.DataFrame | None:
    return pd.concat(map(reader, paths), ignore_index=True) if paths else None


class Inputs:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.dataset: Any = None
        if options.dataset:
            self.dataset = pt.get_dataset(f"irds:{options.dataset.removeprefix('irds:')}")
        self.topics = _together(readers.read_topics, options.topics)
        if self.topics is None and self.dataset:
            fields = self.dataset.irds_ref().queries_cls()._fields
            self.topics = self.dataset.get_topics(next((f for f in ("text", "title") if f in fields), None))
        self.documents = _together(readers.read_documents, options.docs)
        if not options.run and self.topics is None:
            raise ValueError("Give --run, --topics or --dataset.")
        #: What the predictors get: each run by its file's name, or else the topics.
        self.frames = {path: self._joined(readers.read_run(path)) for path in options.run} or {"": self.topics}

    def _joined(self, run: pd.DataFrame) -> pd.DataFrame:
        if self.topics is not None:
            asked, keys = Queries(self.topics), Queries(run).keys
            asked.constant("query")
            spelling = respellings(asked.keys, keys)
            topics = asked.topics().assign(qid=[spelling.get(qid, qid) for qid in asked.keys])
            if len(unknown := keys.difference(topics["qid"])):
                raise ValueError(f"Query {unknown[0]!r} of the run is not among the topics ({len(unknown):,} in all).")
            run = run.merge(topics[["qid", *topics.columns.difference(run.columns)]], on="qid", how="left")
        if self.documents is not None and "docno" in run:
            fields = self.documents.columns.difference([*run.columns, "score", "rank", "label"])
            run = run.merge(self.documents[["docno", *fields]], on="docno", how="left", validate="many_to_one")
        return run

    def asked(self, runs: list[str]) -> pd.DataFrame | dict[str, pd.DataFrame] | None:
        """The topics that the runs were asked. Periods, which have no qrels, may each have a file of their own."""
        if len(self.options.topics) == len(runs) > 1 and not self.options.qrels:
            return dict(zip(runs, map(readers.read_topics, self.options.topics), strict=True))
        return self.topics

    def truth(self, frame: pd.DataFrame, measure: str | None) -> pd.DataFrame:
        if self.options.qrels:
            return _together(functools.partial(readers.read_truth, measure=measure), self.options.qrels)
        if self.dataset:
            return self.dataset.get_qrels()
        for table in (self.topics, frame):
            if table is not None and "label" in table and "docno" not in table:
                return table[["qid", "label"]]
        raise ValueError("Give --qrels, or a column 'label' in the topics.")

    @functools.cached_property
    def corpus(self) -> Any:
        from ..corpus.memory import MemoryCorpus

        if self.documents is None and not self.dataset:
            raise ValueError("This predictor needs corpus statistics. Give --docs or --dataset.")
        return MemoryCorpus(self.dataset.get_corpus_iter(verbose=False) if self.documents is None else self.documents)

    def predictor(self, spec: str, frame: pd.DataFrame, measure: str | None = None) -> Any:
        """A column of the frame, a saved predictor or a new one."""
        if spec in frame:
            return spec
        predictor: Any = load(spec) if Path(spec, MANIFEST).is_file() else build(spec, measure, lambda: self.corpus)
        if self.dataset and getattr(predictor, "text", "absent") is None:
            predictor.text = self.dataset
        return predictor
