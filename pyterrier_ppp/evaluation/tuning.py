"""A resumable search for a learned predictor's arguments, by validation loss."""

import dataclasses
import hashlib
import os
from typing import TypeVar

import pandas as pd

from ..core.arguments import in_full
from ..core.extras import require
from ..core.jobs import own_job
from ..core.predictor import Learned
from ..core.targets import Truth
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


@own_job()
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
    """Search for a learned predictor's best arguments by validation loss. It needs the ``tune`` extra.

    Args:
        predictor: The predictor. It is not changed.
        frame: As for ``fit``.
        truth: As for ``fit``.
        valid: As for ``fit``.
        valid_truth: As for ``fit``.
        grid: The values to try for each argument. By default it is what the predictor has of the VAP3 paper's grid.
        trials: The settings to try in all.
        storage: An SQLite file. A search with the same predictor, grid and data goes on there from where it stopped.

    Returns:
        A fitted copy with the best arguments found. Its ``trials_`` lists each setting that was tried, with its loss.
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
        study_name=hashlib.sha256(f"{in_full(predictor)} {in_full(list(space.items()))} {data}".encode()).hexdigest(),
        load_if_exists=True,
    )
    complete = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    losses = {tuple(trial.params[name] for name in space): trial.value for trial in complete}
    study.sampler = optuna.samplers.TPESampler(seed=predictor.seed + len(study.trials))
    fitted: dict[tuple[int, ...], L] = {}

    def setting(choice: tuple[int, ...]) -> dict[str, object]:
        return {name: space[name][i] for name, i in zip(space, choice, strict=True)}

    def fit(choice: tuple[int, ...]) -> L:
        return predictor.clone(**setting(choice)).fit(frame, truth, valid, valid_truth)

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
