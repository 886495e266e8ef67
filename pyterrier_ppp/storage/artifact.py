"""Saved predictors as PyTerrier artifacts."""

import json
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyterrier as pt

from ..core.conversations import Prompt
from .loading import load
from .manifest import KIND, MANIFEST, read_manifest


class PredictorArtifact(pt.Artifact, pt.Transformer):
    """A saved predictor's folder, as ``pt.Artifact.load`` returns it. It can stand in a pipeline, and be shared.

    Args:
        path: The folder that ``save`` wrote.
        **arguments: As for ``ppp.load``.
    """

    ARTIFACT_TYPE = KIND["type"]
    ARTIFACT_FORMAT = KIND["format"]

    def __init__(self, path: str | os.PathLike[str], **arguments: Any) -> None:
        self._folder, self._given = Path(path), arguments
        super().__init__(self._folder)
        self.manifest = read_manifest(self._folder)

    @cached_property
    def predictor(self) -> Any:
        """The predictor itself, which is loaded on first use."""
        return load(self._folder, **self._given)

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Call the predictor's ``transform``.

        Args:
            inp: Queries or results.

        Returns:
            The same, with the predictions.
        """
        return self.predictor.transform(inp)

    def predict(self, frame: pd.DataFrame) -> pd.Series:
        """Call the predictor's ``predict``.

        Args:
            frame: Queries or results.

        Returns:
            The predictions, indexed by qid.
        """
        return self.predictor.predict(frame)

    def predict_one(
        self, question: Prompt, passages: Sequence[str] = (), scores: Sequence[float] | None = None
    ) -> float:
        """Call the predictor's ``predict_one``.

        Args:
            question: The query or prompt, or chat messages.
            passages: The texts that were retrieved for it, best first.
            scores: Their retrieval scores, if there are any.

        Returns:
            The prediction.
        """
        return self.predictor.predict_one(question, passages, scores)

    def __repr__(self) -> str:
        return f"PredictorArtifact({str(self._folder)!r})"

    def schematic(self, *, input_columns: list[str] | None) -> dict[str, Any]:
        """Describe the predictor for PyTerrier's pipeline diagrams.

        Args:
            input_columns: The columns that reach it.

        Returns:
            Its label and settings.
        """
        return self.predictor.schematic(input_columns=input_columns)

    def _package_files(self) -> Iterator[tuple[str, str]]:
        """Every way of sharing comes through here. Other files in the folder stay behind."""
        if contents := self.manifest["contents"]:
            warnings.warn(f"Whoever gets this package can read {' and '.join(contents)}.", stacklevel=3)
        for name in [MANIFEST, *self.manifest["files"]]:
            yield name, str(self._folder / name)

    def to_hf(
        self, repo: str, *, branch: str | None = None, pretty_name: str | None = None, private: bool | None = True
    ) -> None:
        """Upload to the Hugging Face Hub, in the form that ``pt.Artifact.from_hf`` reads.

        Args:
            repo: The repository, as "owner/name" or "owner/name@branch".
            branch: The branch, by default "main".
            pretty_name: The title of its page.
            private: Unless this is False, a new repository is private, and a public one is refused.
        """
        import huggingface_hub

        name, _, named_branch = repo.partition("@")
        if named_branch and branch is not None:
            raise ValueError("Name the branch either after @ or with branch=.")
        branch, private = named_branch or branch or "main", private is not False
        # PyTerrier's own upload always creates the repository, so nothing could be checked between that and the upload.
        huggingface_hub.create_repo(name, repo_type="dataset", private=private, exist_ok=True)
        if private and not huggingface_hub.repo_info(name, repo_type="dataset").private:
            raise ValueError(f"{name} exists and is public. Name another repository, or pass private=False to publish.")
        huggingface_hub.create_branch(name, repo_type="dataset", branch=branch, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            metadata: dict[str, Any] = {}
            self.build_package(os.path.join(folder, "artifact.tar.lz4"), metadata_out=metadata)
            page = self._hf_readme(repo=name, branch=branch, pretty_name=pretty_name, metadata=metadata)
            Path(folder, "README.md").write_text(page, encoding="utf-8")
            huggingface_hub.upload_folder(repo_id=name, folder_path=folder, repo_type="dataset", revision=branch)

    def _hf_readme(self, **options: Any) -> str:
        included = json.dumps(self.manifest["contents"] or ["none of its owner's text"])
        return f"{super()._hf_readme(**options)}\n## Included\n\nA {self.manifest['predictor']}, with {included}.\n"
