"""The value of FairTorch's `DemographicParityLoss(alpha=100)`, which the paper trains with.

It is 100 · groups · (mean score of the first group − mean score)². FairTorch looks at the first
group alone, however many there are, so prefer `statistical_parity` for more than two.
"""

from torch import Tensor

from fl_fair.learning.batches import Batch
from fl_fair.learning.regularizers import Penalty
from fl_fair.learning.regularizers._distance import SCALE, squared_distances


def build(groups: int) -> Penalty:
    def penalty(logits: Tensor, batch: Batch) -> Tensor:
        first = squared_distances(logits, batch.groups, batch.present, count=1).squeeze(-1)
        return SCALE * groups * first

    return penalty
