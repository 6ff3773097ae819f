"""Learners that sum moments as they read, and solve for weights when someone asks."""

from typing import Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeBuyer, AttributeOptions
from torchbudget.core import memory
from torchbudget.core.saving import Identity
from torchbudget.core.settings import PerRun
from torchbudget.engines.moments.solvers import solve_if_stale


class SolvedLearner(AttributeBuyer):
    """Solves once after each change of the moments. The solution is a cache, and is not saved."""

    _card_lanes = 32  # much of its work is plain torch, which gains less from a card
    _solver: str
    _solver_reads: tuple[str, ...]  # the buffers that it takes, in order

    _solution: Tensor  # [runs, (classes,) features + 1]: the weights, then the intercept
    _solved_at: Tensor  # [runs]: examples_seen at the last solve

    def __init__(
        self, n_features: int, settings: dict[str, PerRun], /, **options: Unpack[AttributeOptions]
    ) -> None:
        super().__init__(n_features, settings, **options)
        self._add_solution()
        self._solver_options: list[int] = []
        # Known on the host, so that a solved learner's forward is a plain matrix product.
        self._is_solved = True

    @property
    def status(self) -> list[str]:
        """For each run "ok", or "diverged" if its sums or its solution overflowed."""
        with self._reading():
            failed = self.diverged | ~self._solve()
        return ["diverged" if flag else "ok" for flag in failed.tolist()]

    def _linear(self) -> tuple[Tensor, Tensor]:
        is_sound = self._solve().view(-1, *[1] * (self._solution.dim() - 1))
        solution = self._solution.where(is_sound, 0)
        return solution[..., :-1], solution[..., -1]

    def _solve(self) -> Tensor:
        """Bring the solution up to date, and return which runs have one."""
        if not self._is_solved:
            solve_if_stale(
                self._solver,
                [getattr(self, name) for name in self._solver_reads],
                self._solver_options,
                self.examples_seen,
                self._solution,
                self._solved_at,
            )
            # Tracing solves nothing: there the operator stays in the graph, and checks for itself.
            if not torch.compiler.is_compiling():
                self._is_solved = True
        return self._solution.flatten(1).abs().amax(1) <= torch.finfo(self.dtype).max

    def _add_solution(self, *heads: int) -> None:
        with memory.at_most(None):  # it is not saved, so the size of a file does not bound it
            self._add_state("_solution", *heads, self.n_features + 1)
        self._add_state("_solved_at", dtype=torch.int64)
        self._non_persistent_buffers_set |= {"_solution", "_solved_at"}

    def _forget_solution(self) -> None:
        """Call this after a change of the moments that ``examples_seen`` does not show."""
        self._solved_at.fill_(-1)

    def _state_changed(self) -> None:
        super()._state_changed()
        if self._is_solved:
            self._is_solved = False

    def _loaded(self, state: dict[str, Tensor], identity: Identity) -> None:
        super()._loaded(state, identity)
        self._forget_solution()
