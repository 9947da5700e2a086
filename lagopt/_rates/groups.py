"""Which group has which multipliers. A batch may lack a group, and a later one bring a new one."""

import torch
from torch import Tensor

FREE = torch.iinfo(torch.long).max


def slots_for(ids: list[int], count: int) -> Tensor:
    """`count` slots that begin with these groups, and one more that catches a group with no slot."""
    return torch.tensor([*ids, *[FREE] * (count + 1 - len(ids))])


def with_stray_group(slots: Tensor, group: Tensor, member: Tensor) -> Tensor:
    """The same as `with_new_groups` where only the last slot is free, in fewer operations."""
    stray = group.masked_fill(member.any(1), FREE).amin(0, keepdim=True)
    return torch.cat([slots[:-1], torch.minimum(slots[-1:], stray)])


def with_new_groups(slots: Tensor, group: Tensor) -> Tensor:
    """The rows' new groups take the free slots, in the order of their numbers. The device is not asked."""
    unknown = group.masked_fill((group[:, None] == slots).any(1), FREE).sort().values
    is_first = (unknown != FREE) & (unknown.diff(prepend=unknown[:1] - 1) != 0)
    wanted = (slots != FREE).sum() + is_first.cumsum(0) - 1
    nowhere = len(slots)
    index = torch.where(is_first, wanted.clamp(max=nowhere), nowhere)
    return torch.cat([slots, slots[:1]]).scatter(0, index, unknown)[:-1]
