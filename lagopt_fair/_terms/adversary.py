"""The adversary that guesses the group from z, and the limits that train against it."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeGuard, cast

import torch
from torch import Tensor, nn

from lagopt import Adversary, Measurement

from .._features import membership
from .._networks import Detector, Network, build, one_hot
from .base import Limit
from .encoded import Encoded
from .known_gradient import KnownGradient
from .strata import Given, Strata

_NAME_IN_CHECKPOINTS = "guesser"  # A part of their format.


class GroupAdversary(nn.Module):
    """The adversary p(u | z, stratum).

    The network gives the logits' departure from p(u | stratum). An untrained one so reports about no leakage,
    and a label that depends on the group adds no constant that the encoder cannot remove.
    """

    _last: tuple[Encoded, KnownGradient] | None = None

    def __init__(self, strata: Strata, dimensions: int, network: Network, steps: int) -> None:
        super().__init__()
        self.strata, self.steps = strata, steps
        n_strata, n_groups = strata.counts.shape
        n_inputs = dimensions + (n_strata if n_strata > 1 else 0)
        self.network = build(network, n_inputs, (), n_groups, "adversary")

    def logits(self, z: Tensor, stratum: Tensor) -> Tensor:
        if len(self.strata.counts) > 1:
            z = torch.cat([z, one_hot(stratum, len(self.strata.counts))], dim=1)
        logits: Tensor = self.network(z) + self.strata.log_shares[stratum]
        return logits

    def log_ratios(self, z: Tensor, stratum: Tensor) -> Tensor:
        """log p(u | z, stratum) - log p(u | stratum), rows by groups."""
        return self.logits(z, stratum).log_softmax(1) - self.strata.log_shares[stratum]

    def information(self, output: Encoded) -> Measurement:
        """The mean log ratio of each row's own group."""
        z, parameters = output.z, list(self.network.parameters())
        self._last = None
        is_trained = torch.is_grad_enabled() and all(each.requires_grad for each in (z, *parameters))
        if not (is_trained and isinstance(self.network, Detector)) or torch.is_autocast_enabled(
            z.device.type
        ):
            return self._information(z, output)
        # The encoder goes down this figure and the adversary up it, so one pass gives both their gradients.
        detached = z.detach().requires_grad_()
        value, _, rows = self._information(detached, output)
        gradients = torch.autograd.grad(value, [detached, *parameters])
        self._last = output, KnownGradient(value.detach(), parameters, gradients[1:])
        return Measurement(KnownGradient(value.detach(), [z], gradients[:1]).attached(), rows=rows)

    def loss(self, output: Encoded, /) -> Tensor:
        last, self._last = self._last, None  # A step follows, which outdates it.
        if last is not None and last[0] is output:
            return -last[1].attached()
        return -self._information(output.z, output).value

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_last": None}  # type: ignore[no-untyped-call]

    def _information(self, z: Tensor, output: Encoded) -> Measurement:
        group, stratum, counted = self.strata.place(output)
        own = membership.own(self.log_ratios(z, stratum), group, self.strata.lean(output))
        return mean_of_counted(own, counted)


def mean_of_counted(values: Tensor, counted: Tensor | None) -> Measurement:
    if counted is None:
        return Measurement(values.mean(), rows=len(values))
    return Measurement((values * counted).sum() / counted.sum().clamp(min=1), rows=counted.sum())


class GroupLimit(Limit):
    """A limit on what z tells of the groups, trained against an adversary."""

    given: ClassVar[Given] = "nothing"

    def __init__(
        self,
        limit: float,
        *,
        of: str | Sequence[str] = (),
        adversary: Network | None = None,
        steps: int = 1,
        confidence: float = 0.95,
        name: str | None = None,
    ) -> None:
        columns = (of,) if isinstance(of, str) else tuple(of)
        usual_name = f"{self.registered_as}:{'+'.join(columns)}" if columns else None
        super().__init__(limit, confidence=confidence, name=name or usual_name)
        self.of, self.steps = columns, steps
        self._given = [adversary]
        self.has_own_adversary = adversary is not None or steps != 1

    @property
    def group_adversary(self) -> GroupAdversary:
        return cast(GroupAdversary, self.get_submodule(_NAME_IN_CHECKPOINTS))

    @property
    def strata(self) -> Strata:
        return self.group_adversary.strata

    @property
    def is_prepared(self) -> bool:
        return not self._given

    def prepare(self, output: Encoded) -> None:
        if not self.is_prepared:
            strata = Strata(output.task, self.of, self.given, self.name)
            given = self._given.pop()
            adversary = GroupAdversary(
                strata, output.z.shape[1], Detector if given is None else given, self.steps
            )
            self.add_module(_NAME_IN_CHECKPOINTS, adversary)

    def adversaries(self) -> list[Adversary[Encoded]]:
        return [self.group_adversary]


def is_built_in(limit: object) -> TypeGuard[GroupLimit]:
    return isinstance(limit, GroupLimit) and limit.is_built_in
