"""A resumable search for a learned predictor's arguments, by validation loss."""

import dataclasses
import os
from typing import TypeVar

import pandas as pd

from ..core.base import Learned, Truth
from ..core.extras import require
from .validation import Grid

L = TypeVar("L", bound=Learned)

#: Section 3.3 of the VAP3 paper.
PAPER_GRID: Grid = {
    "epochs": [1, 2, 3, 4, 5],
    "epsilon": [1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3],
    "adversarial": [0.1, 0.3, 0.5, 0.7, 0.9],
    "learning_rate": [1e-6, 1e-5, 1e-4],
    "batch_size": [8, 16, 32],
    "dropout": [0.1, 0.2, 0.3],
}


def tune(
    predictor: L,
    frame: pd.DataFrame,
    truth: Truth,
    valid: pd.DataFrame | None = None,
    valid_truth: Truth | None = None,
    *,
    grid: Grid | None = None,
    trials: int = 20,
    storage: str | os.PathLike[str] | None = None,
) -> L:
    """A fitted copy of ``predictor`` with the best arguments found, and ``trials_``, the record of the search.

    ``grid`` defaults to the part of the VAP3 paper's grid that the predictor has. With ``storage``, an SQLite file,
    a search on the same data goes on where it stopped, until ``trials`` are complete in all.
    """
    optuna = require("optuna", "tune")
    arguments = {field.name for field in dataclasses.fields(predictor)}
    space = {name: values for name, values in PAPER_GRID.items() if name in arguments} if grid is None else grid
    if not isinstance(predictor, Learned) or not space or not arguments.issuperset(space):
        raise ValueError(
            f"tune needs a learned predictor and a grid of its arguments, not {predictor!r} and {list(space)}."
        )
    if trials < 1:
        raise ValueError("trials= must be at least 1.")
    tables = [t for t in (frame, truth, valid, valid_truth) if t is not None]
    data = [int(pd.util.hash_pandas_object(pd.DataFrame(table).astype(str)).sum()) for table in tables]
    study = optuna.create_study(
        storage=storage and f"sqlite:///{os.fspath(storage)}",
        study_name=f"{predictor!r} {space} {data}",
        load_if_exists=True,
    )
    complete = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    losses = {tuple(trial.params[name] for name in space): trial.value for trial in complete}
    study.sampler = optuna.samplers.TPESampler(seed=predictor.seed + len(study.trials))
    fitted: dict[tuple[int, ...], L] = {}

    def setting(choice: tuple[int, ...]) -> dict[str, object]:
        return {name: space[name][i] for name, i in zip(space, choice, strict=True)}

    def fit(choice: tuple[int, ...]) -> L:
        return dataclasses.replace(predictor, **setting(choice)).fit(frame, truth, valid, valid_truth)  # type: ignore[arg-type]

    for _ in range(trials - len(complete)):
        trial = study.ask()
        choice = tuple(trial.suggest_categorical(name, range(len(values))) for name, values in space.items())
        if choice not in losses:
            candidate = fit(choice)
            if all(candidate.validation_loss_ < loss for loss in losses.values()):
                fitted = {choice: candidate}
            losses[choice] = candidate.validation_loss_
        study.tell(trial, losses[choice])
    choice = min(losses, key=losses.__getitem__)
    best = fitted.get(choice) or fit(choice)
    vars(best)["trials_"] = [setting(tried) | {"loss": loss} for tried, loss in losses.items()]
    return best
