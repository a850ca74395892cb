"""The user's own partition: a function that returns each row's client."""

import numpy as np

from fl_fair.core.component import Component
from fl_fair.core.errors import InputError
from fl_fair.data.columns import Coded
from fl_fair.data.partitions._dealing import Codes


def deal_by_plugin(
    partition: Component, groups: Codes, labels: Codes, rng: np.random.Generator
) -> Coded:
    # Copies, since a function that shuffles in place would part the rows from their labels.
    returned = partition.build(
        "fl_fair.data.partitions", groups=groups.copy(), labels=labels.copy(), rng=rng
    )
    owners = np.asarray(returned, dtype=object)
    problem = None
    if owners.shape != groups.shape:
        problem = f"a {type(returned).__name__} of shape {owners.shape}"
    elif not all(isinstance(owner, str) and owner for owner in owners) and not all(
        isinstance(owner, int | np.integer) and owner >= 0 for owner in owners
    ):
        problem = "other values"
    if problem:
        raise InputError(
            f"partition._target_={partition.target} must return exactly one client for each of "
            f"the {len(groups):,} rows, all as names or all as whole numbers from 0; got {problem}."
        )
    names, codes = np.unique(np.array(owners.tolist()), return_inverse=True)
    return Coded(codes, tuple(map(str, names.tolist())))
