"""A comparison as a table for a paper."""

from collections.abc import Sequence

import pandas as pd

from ..files.writers import latex_text
from .scoring import CONSTANT
from .statistics import BINARY, GRADED

_LOWER_IS_BETTER = ("sMARE", "MAE", "Brier", "ECE", "ms/query")


def _cells(rows: pd.DataFrame, statistic: str, digits: int, level: float) -> pd.Series:
    """One column. Values that print alike are all bold, if they are the best."""
    values = rows[statistic].round(digits) + 0.0  # which turns -0.0 into 0.0
    best = values.min() if statistic in _LOWER_IS_BETTER else values.max()
    texts = values.map(lambda value: f"{value:.{digits}f}".replace("-", "$-$"))
    texts = texts.mask(values == best, r"\textbf{" + texts + "}")
    if f"{statistic} p" in rows:
        texts = texts.mask(rows[f"{statistic} p"] < level, texts + r"$^\dagger$")
    return texts.where(values.notna())


def _headings(keys: list[tuple[str, ...]]) -> list[str]:
    """A line for each part of the columns' keys, with a rule under each heading that spans columns."""
    lines = []
    for depth in range(1, len(keys[0])):
        spans, first, cells, rules = pd.Series([key[:depth] for key in keys]).value_counts(sort=False), 2, [], []
        for key, span in spans.items():
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{latex_text(key[-1])}}}")
            rules.append(rf"\cmidrule(lr){{{first}-{(first := first + span) - 1}}}")
        lines += [" & ".join(["", *cells]) + r" \\", " ".join(rules)]
    return [*lines, " & ".join(["Predictor", *(latex_text(key[-1]) for key in keys)]) + r" \\"]


def to_latex(
    table: pd.DataFrame, columns: Sequence[str] | str | None = None, *, digits: int = 3, level: float = 0.05
) -> str:
    r"""Lay out what ``compare`` returned, with a row for each predictor and columns for each run and measure.

    The best of each column is bold. A dagger marks a significant difference from the baseline, if ``compare`` had one.
    The table needs ``\usepackage{booktabs}``.

    Args:
        table: The comparison, or some of its rows.
        columns: The statistics to show. By default they are Pearson, Kendall and Spearman, or AUROC, accuracy and F1.
        digits: The decimal places.
        level: The p-value below which a difference is marked.

    Returns:
        A ``tabular`` environment.

    Example:
        >>> frame = pd.DataFrame({"qid": range(4), "guess": [0.1, 0.4, 0.3, 0.9], "label": [0.0, 0.2, 0.5, 1.0]})
        >>> print(ppp.to_latex(ppp.compare(["guess"], frame, frame), ["Kendall"]).splitlines()[4])
        guess & \textbf{0.667} \\
    """
    usual = [name for name in (*list(GRADED)[:3], *list(BINARY)[:3]) if name in table]
    chosen = usual if columns is None else [columns] if isinstance(columns, str) else list(columns)
    numeric = list(table.select_dtypes("number").columns)
    if not chosen or not set(chosen) <= set(numeric):
        raise ValueError(f"columns= takes some of {numeric}, not {chosen}.")
    table = table[table["name"] != CONSTANT].set_index("name")
    splits = [name for name in ("run", "measure") if name in table]
    cells: dict[tuple[str, ...], pd.Series] = {}
    for key, rows in table.groupby(splits, sort=False) if splits else [((), table)]:
        cells |= {(*map(str, key), statistic): _cells(rows, statistic, digits, level) for statistic in chosen}
    cells = dict(sorted(cells.items(), key=lambda item: [key[0] for key in cells].index(item[0][0])))
    body = [
        " & ".join([latex_text(str(name)), *(column.dropna().get(name, "--") for column in cells.values())]) + r" \\"
        for name in table.index.unique()
    ]
    start = rf"\begin{{tabular}}{{l{'r' * len(cells)}}}"
    return "\n".join(
        [start, r"\toprule", *_headings(list(cells)), r"\midrule", *body, r"\bottomrule", "\\end{tabular}\n"]
    )
