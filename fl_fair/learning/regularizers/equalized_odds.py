"""The statistical-parity penalty among the rows of each label, added over the labels."""

from torch import Tensor

from fl_fair.learning.batches import Batch
from fl_fair.learning.regularizers import Penalty
from fl_fair.learning.regularizers._distance import SCALE, squared_distances


def build(groups: int, classes: int) -> Penalty:
    def penalty(logits: Tensor, batch: Batch) -> Tensor:
        slices = (batch.present * (batch.labels == label) for label in range(classes))
        distances = [squared_distances(logits, batch.groups, rows, count=groups) for rows in slices]
        return SCALE * sum(distances[1:], distances[0]).sum(-1)

    return penalty
