"""100 · Σ_z (mean score of z − mean score)², over the groups in the batch."""

from torch import Tensor

from fl_fair.learning.batches import Batch
from fl_fair.learning.regularizers import Penalty
from fl_fair.learning.regularizers._distance import SCALE, squared_distances


def build(groups: int) -> Penalty:
    def penalty(logits: Tensor, batch: Batch) -> Tensor:
        return SCALE * squared_distances(logits, batch.groups, batch.present, count=groups).sum(-1)

    return penalty
