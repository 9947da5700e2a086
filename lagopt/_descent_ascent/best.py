"""Keeping the best iterate, and going back to it."""

from typing import Any

import torch
from torch import Tensor

from .._layout import Layout
from .players import Players
from .ranking import Ranking
from .validator import Evaluation, Validator


class BestIterate:
    def __init__(self, players: Players, validator: Validator, ranking: Ranking, layout: Layout) -> None:
        self._players, self._validator, self._ranking, self._layout = players, validator, ranking, layout
        self.evaluation: Evaluation | None = None
        self._weights: list[Tensor] = []
        # No verdict is taken on a file's word: the terms or their audits may have changed since.
        self._is_from_file = False

    @property
    def is_untrained(self) -> bool:
        """Whether it is a model's initial weights. A start of plain variables is a fair candidate."""
        return self.evaluation is not None and not self.evaluation.step and not self._players.are_variables

    def offer(self, present: Evaluation) -> None:
        """Keep the present iterate if it is the best judged so far. Any trained one beats an untrained."""
        best = self.evaluation
        if present.judged and (best is None or self.is_untrained or not self._ranking.prefers(best, present)):
            self.evaluation, self._weights, self._is_from_file = present, self._players.snapshot(), False

    def restore(self, current_step: int | None) -> Evaluation:
        """Put its weights back. State outside them may have moved since, so they are evaluated again.

        An iterate of `current_step` is not evaluated again, as nothing can have changed since.
        """
        players, best = self._players, self.evaluation
        assert best is not None
        if best.step == current_step or not any(players.rests_on_adversaries):
            return self._restored(best, current_step)
        # Its own adversaries may have been too weak yet, so the latest ones get a try as well.
        trained = len(players.trained)
        players.restore(
            [*self._weights[:trained], *players.opposed, *self._weights[trained + len(players.opposed) :]]
        )
        later = self._validator.evaluate(best.step, best.multipliers).values
        best = self._restored(best, current_step)
        counts = self._layout.entries_of(players.rests_on_adversaries)
        worse = self._layout.worse(best.values, torch.where(counts & later.isfinite(), later, best.values))
        return best._replace(values=worse)

    def _restored(self, best: Evaluation, current_step: int | None) -> Evaluation:
        self._players.restore(self._weights)
        if best.step == current_step and not self._is_from_file:
            return best
        again = self._validator.evaluate(best.step, best.multipliers)
        if (
            self._is_from_file
            or best.before_audit is None
            or not torch.equal(again.values, best.before_audit)
        ):
            return self._validator.audit(again)
        return best._replace(offsets=again.offsets, sampling_margin=again.sampling_margin)

    def renew_sampling_margin(self) -> None:
        """One that was saved with no such margin would outrank every later iterate."""
        if (best := self.evaluation) is not None and best.sampling_margin is None:
            with self._players.kept():
                self._players.restore(self._weights)
                again = self._validator.evaluate(best.step, best.multipliers)
            self.evaluation = best._replace(offsets=again.offsets, sampling_margin=again.sampling_margin)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.evaluation, "best_weights": self._weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.evaluation = None if state["best"] is None else Evaluation(*state["best"])
        self._weights, self._is_from_file = state["best_weights"], True
