"""Saved predictors as PyTerrier artifacts."""

import json
import os
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyterrier as pt

from . import saving


class PredictorArtifact(pt.Artifact, pt.Transformer):
    """A saved predictor's folder, as ``pt.Artifact.load`` returns it. It can stand in a pipeline, and be shared."""

    ARTIFACT_TYPE = saving.KIND["type"]
    ARTIFACT_FORMAT = saving.KIND["format"]

    def __init__(self, path: str | os.PathLike[str], **arguments: Any) -> None:
        self._folder, self._given = Path(path), arguments
        super().__init__(self._folder)
        self.manifest = saving.read_manifest(self._folder)

    @cached_property
    def predictor(self) -> Any:
        return saving.load(self._folder, **self._given)

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        return self.predictor.transform(inp)

    def predict(self, frame: pd.DataFrame) -> pd.Series:
        return self.predictor.predict(frame)

    def __repr__(self) -> str:
        return f"PredictorArtifact({str(self._folder)!r})"

    def schematic(self, *, input_columns: list[str] | None) -> dict[str, Any]:
        return self.predictor.schematic(input_columns=input_columns)

    def _package_files(self) -> Iterator[tuple[str, str]]:
        """Every way of sharing comes through here. Other files in the folder stay behind."""
        if contents := self.manifest["contents"]:
            warnings.warn(f"Whoever gets this package can read {' and '.join(contents)}.", stacklevel=3)
        for name in [saving.MANIFEST, *self.manifest["files"]]:
            yield name, str(self._folder / name)

    def to_hf(
        self, repo: str, *, branch: str | None = None, pretty_name: str | None = None, private: bool | None = True
    ) -> None:
        """Upload to the Hugging Face Hub, to a private repository unless ``private=False``."""
        import huggingface_hub

        name, private = repo.partition("@")[0], private is not False
        huggingface_hub.create_repo(name, repo_type="dataset", private=private, exist_ok=True)
        if private and not huggingface_hub.repo_info(name, repo_type="dataset").private:
            raise ValueError(f"{name} exists and is public. Name another repository, or pass private=False to publish.")
        super().to_hf(repo, branch=branch, pretty_name=pretty_name)

    def _hf_readme(self, **options: Any) -> str:
        included = json.dumps(self.manifest["contents"] or ["none of its owner's text"])
        return f"{super()._hf_readme(**options)}\n## Included\n\nA {self.manifest['predictor']}, with {included}.\n"
