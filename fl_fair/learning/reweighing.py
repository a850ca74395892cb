"""Reweighing (Kamiran and Calders 2012; federated by Abay et al. 2020).

A row of group z and label y weighs P(z)·P(y) / P(z, y), which makes the two independent. Local
reweighing takes the probabilities from the client's own training rows, global from everyone's.
"""

import numpy as np
from numpy.typing import NDArray


def reweigh(cells: NDArray[np.int64]) -> NDArray[np.float64]:
    """Weights by `[group, label]`, from counts by `[group, label]`. An empty cell gets 1."""
    independent = np.outer(cells.sum(axis=1), cells.sum(axis=0)) / max(cells.sum(), 1)
    return np.divide(independent, cells, out=np.ones(cells.shape), where=cells > 0)
