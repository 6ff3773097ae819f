"""Several classes from a user's learner: a copy of its state for each, on one set of reads."""

from typing import Any

import torch
from torch import Tensor

from torchbudget.engines.own.recipe import Recipe

_FINE_DIGITS = 2**20  # beyond these, a uniform draw says next to nothing about the columns chosen


class ClassRecipe(Recipe):
    """Each class learns +1 against −1. The state is [runs, classes, ...].

    One class, drawn by lot, chooses an example's columns. Every class that would have chosen the
    same ones learns from it, so ``update`` only ever gets what its own ``choose`` asked for.
    """

    def __init__(self, n_classes: int, keys: list[str], *recipe: Any) -> None:
        super().__init__(*recipe)
        self._n_classes, self._keys = n_classes, keys

    def prepare(
        self, members: tuple[str, ...], parameters: dict[str, Tensor], state: dict[str, Tensor]
    ) -> None:
        super().prepare(members, self._spread(parameters), self._spread(state))

    def choose(self, given: dict[str, Tensor]) -> Tensor:
        """Also note in ``given`` which classes agree, for ``update``."""
        choices = self._by_run(super().choose(self._spread(given)))
        lot = (given["uniform"][:, 0] * _FINE_DIGITS).frac() * self._n_classes
        chosen = choices.take_along_dim(lot.long()[:, None, None], 1)
        given["*agrees"] = (choices == chosen).all(2)
        return chosen[:, 0]

    def update(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        agrees, y = given.pop("*agrees"), given["y"]
        is_own = y[:, None] == torch.arange(self._n_classes, device=y.device)
        new = super().update(self._spread(given) | {"y": 2 * is_own.flatten().double() - 1})
        return {
            key: self._by_run(value).where(agrees[..., *[None] * (value.dim() - 1)], given[key])
            for key, value in new.items()
        }

    def linear(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        return tuple(map(self._by_run, super().linear(self._spread(given))))

    def _spread(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return everything as [runs·classes, ...]."""
        return {
            name: value.flatten(0, 1)
            if name in self._keys
            else value.repeat_interleave(self._n_classes, 0)
            for name, value in given.items()
        }

    def _by_run(self, value: Tensor) -> Tensor:
        return value.unflatten(0, (-1, self._n_classes))
