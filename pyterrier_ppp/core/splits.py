"""Splits that keep related queries together."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .frames import same_text
from .queries import Queries


def groups(queries: Queries) -> np.ndarray:
    """A group number for each query. A shared ``qgroup`` or a repeated text joins two queries.

    The numbers follow the sorted qids, so that no split depends on the order of the rows.
    """
    n = len(queries)
    place = np.argsort(np.argsort(queries.keys))
    ties = [place]
    if "qgroup" in queries.frame:
        ties.append(pd.factorize(queries.constant("qgroup"))[0])
    if queries.has_text:
        ties.append(pd.factorize(np.array([same_text(text) for text in queries.any_text], dtype=object))[0])
    # A graph links each query to one node for its qgroup and one for its text. Its components are the groups.
    ends = np.concatenate([np.where(tie < 0, place, tie + i * n) for i, tie in enumerate(ties)])
    links = coo_array((np.ones(len(ends)), (np.tile(place, len(ties)), ends)), shape=(len(ends), len(ends)))
    return connected_components(links, directed=False)[1][place]


def assign_folds(group: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """A fold for each query, with whole groups dealt out at random."""
    distinct, inverse = np.unique(group, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[inverse] % folds


def shares_a_group(queries: Queries, others: Queries) -> np.ndarray:
    """Which of ``queries`` have the ``qgroup`` or the text of one of ``others``."""
    shared = np.zeros(len(queries), dtype=bool)
    if "qgroup" in queries.frame and "qgroup" in others.frame:
        shared |= pd.Series(queries.constant("qgroup")).isin(others.frame["qgroup"].dropna()).to_numpy()
    if queries.has_text and others.has_text:
        texts = set(map(same_text, others.any_text))
        shared |= np.array([same_text(text) in texts for text in queries.any_text])
    return shared
