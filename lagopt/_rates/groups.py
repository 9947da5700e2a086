"""Which group has which multipliers. A batch may lack a group, and a later one bring a new one."""

import torch
from torch import Tensor

FREE = torch.iinfo(torch.long).max


def places_for(ids: list[int], count: int) -> Tensor:
    """`count` places that begin with these groups, and one more that catches a group with none."""
    return torch.tensor([*ids, *[FREE] * (count + 1 - len(ids))])


def with_stray_group(places: Tensor, group: Tensor, member: Tensor) -> Tensor:
    """The same as `with_new_groups` where only the last place is free, in fewer operations."""
    stray = group.masked_fill(member.any(1), FREE).amin(0, keepdim=True)
    return torch.cat([places[:-1], torch.minimum(places[-1:], stray)])


def with_new_groups(places: Tensor, group: Tensor) -> Tensor:
    """The rows' new groups take the free places, in the order of their numbers. The device is not asked."""
    unknown = group.masked_fill((group[:, None] == places).any(1), FREE).sort().values
    is_first = (unknown != FREE) & (unknown.diff(prepend=unknown[:1] - 1) != 0)
    wanted = (places != FREE).sum() + is_first.cumsum(0) - 1
    nowhere = len(places)
    index = torch.where(is_first, wanted.clamp(max=nowhere), nowhere)
    return torch.cat([places, places[:1]]).scatter(0, index, unknown)[:-1]
