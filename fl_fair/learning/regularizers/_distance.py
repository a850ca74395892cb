"""How far each group's mean score is from everyone's."""

import torch
from torch import Tensor

from fl_fair.learning.scores import scores

# FairTorch's `alpha` in the paper. With it, β means the same here as there.
SCALE = 100.0


def squared_distances(logits: Tensor, groups: Tensor, among: Tensor, *, count: int) -> Tensor:
    """(mean score of z − mean score)² for each of `count` groups, over the rows marked in `among`.

    A group with no such rows gets 0. With more than two classes, their distances are added.
    """
    numbers = torch.arange(count, device=groups.device).unsqueeze(-1)
    members = (groups.unsqueeze(-2) == numbers) * among.unsqueeze(-2)  # [group, row]
    sizes = members.sum(-1, keepdim=True)
    contrast = members / sizes.clamp(min=1) - (sizes > 0) * (
        among / among.sum(-1, keepdim=True).clamp(min=1)
    ).unsqueeze(-2)
    return (contrast @ scores(logits)).square().sum(-1)
