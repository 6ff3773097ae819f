"""Learners that sum moments as they read, and solve for weights when someone asks."""

from typing import Any, ClassVar, Unpack

import torch
from torch import Tensor

from torchbudget.attributes.base import AttributeLearner, AttributeOptions
from torchbudget.engines.moments.solvers import solve_if_stale
from torchbudget.settings import PerRun


class SolvedLearner(AttributeLearner):
    """Solves once after each change of the moments. The solution is a cache, and is not saved."""

    _solver: ClassVar[str]
    _solver_reads: ClassVar[tuple[str, ...]]  # the buffers that it takes, in order

    _solution: Tensor  # [runs, features + 1]: the weights, then the intercept
    _solved_at: Tensor  # [runs]: examples_seen at the last solve

    def __init__(
        self, n_features: int, settings: dict[str, PerRun], /, **options: Unpack[AttributeOptions]
    ) -> None:
        super().__init__(n_features, settings, **options)
        self._add_state("_solution", self.n_features + 1)
        self._add_state("_solved_at", dtype=torch.int64)
        self._non_persistent_buffers_set |= {"_solution", "_solved_at"}
        self._solver_options: list[int] = []
        # Known on the host, so that a solved learner's forward is a plain matrix product.
        self._is_solved = True

    @property
    def status(self) -> list[str]:
        """For each run "ok", or "diverged" if its sums or its solution overflowed."""
        failed = self.diverged | ~self._solve()
        return ["diverged" if flag else "ok" for flag in failed.tolist()]

    def _linear(self) -> tuple[Tensor, Tensor]:
        solution = self._solution.where(self._solve()[:, None], 0)
        return solution[:, :-1], solution[:, -1]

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
        return self._solution.abs().amax(1) <= torch.finfo(self.dtype).max

    def _checked_call(self, *call: Any) -> Any:
        self._is_solved = False
        return super()._checked_call(*call)

    def tell(self, values: Any, y: float) -> None:
        if self._is_solved:
            self._is_solved = False
        super().tell(values, y)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._solved_at.fill_(-1)
        self._is_solved = False
