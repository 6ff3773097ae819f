"""Advance the runs of one k: draw, choose, read, update. Only chosen cells leave the block.

Checks would cost more than a step, so a stretch of steps is taken unchecked and checked at its end.
The user's update is out of place, so a stretch that fails is simply taken again, a step at a time.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchbudget import own, philox
from torchbudget.engines.block import Block
from torchbudget.engines.own.recipe import Recipe

_DRAWS_IN_CACHE, _LONGEST_STRETCH = 2**18, 256


@dataclass
class Walk:
    """Some runs on their way through a block. No tensor given to it is changed in place."""

    recipe: Recipe
    block: Block  # with these runs' `stream` and `target`
    seed: Tensor
    parameters: dict[str, Tensor]
    state: dict[str, Tensor]
    may_be_infinite: set[str]  # the keys that start so
    examples_seen: Tensor
    affordable: Tensor  # the examples that each run can still pay for
    diverged: Tensor
    fault: Tensor
    traced: Tensor  # [runs, steps or 0, k], filled in place

    def advance(self) -> None:
        length = _DRAWS_IN_CACHE // (len(self.seed) * self.recipe.k)
        length = min(max(length, 1), _LONGEST_STRETCH)
        for start in range(0, self.block.n_steps, length):
            steps = range(start, min(start + length, self.block.n_steps))
            try:
                is_sound = len(steps) > 1 and self._take(steps)
            except Exception:  # perhaps only from going on with a state that is not finite
                is_sound = False
            for step in () if is_sound else steps:
                self._take(range(step, step + 1))

    def wanted(self) -> list[int]:
        """Return the next columns of the only run."""
        if self.diverged[0] or not self.affordable[0]:
            return []
        step = self.examples_seen[None] + 1
        given = {"step": step[0].double(), "uniform": _uniforms(self.seed, step, self.recipe.k)[0]}
        with own.blamed(self.recipe.cls, "choose"):
            chosen = self.recipe.choose(self.parameters | self.state | given)
        self._check_columns(chosen)
        return chosen[0].long().tolist()

    def _take(self, steps: range) -> bool:
        """Take these steps and return True, unless there are several and something went wrong."""
        rows = self.block.order[self.block.stream, steps.start : steps.stop].T.contiguous()
        offered = (rows >= 0) & ~self.diverged & (self.fault[:, 0] < 0)
        count = offered.cumsum(0)
        active = offered & (count <= self.affordable)
        if not active.any():
            return True
        state, columns, values = self._unchecked(
            rows.clamp_min(0), self.examples_seen + count, active
        )
        self._check_columns(columns[active] if not active.all() else columns)
        columns, broken, moves = columns.long(), ~values.isfinite(), active.any(0)
        faulty = broken.any(2).any(0)
        overflowed = moves & ~faulty & ~self._is_finite(state)
        if (faulty | overflowed).any():
            if len(steps) > 1:
                return False
            column = columns[0].gather(1, broken[0].byte().argmax(1, keepdim=True))
            self.fault = torch.cat([rows.T, column], 1).where(faulty[:, None], self.fault)
            self.diverged, moves = self.diverged | overflowed, moves & ~faulty & ~overflowed
        n_paid = active.sum(0) * ~faulty
        self.examples_seen, self.affordable = (
            self.examples_seen + n_paid * moves,
            self.affordable - n_paid,
        )
        self.state = state if moves.all() else _merged(moves, state, self.state)
        if self.traced.shape[1]:
            read = columns.where((active & ~faulty)[:, :, None], -1)
            self.traced[:, steps.start : steps.stop] = read.transpose(0, 1)
        return True

    def _unchecked(
        self, rows: Tensor, step: Tensor, active: Tensor
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return the new state, and the columns and values [steps, runs, k]."""
        recipe, x, state = self.recipe, self.block.x, self.state
        last_column, all_chosen, all_values = x.shape[1] - 1, [], []
        some_rest, some_pause = not active.all(), bool((active.any(0) & ~active.all(0)).any())
        inputs = (
            step.double(),
            _uniforms(self.seed, step, recipe.k),
            self.block.y[self.block.target, rows],
        )
        for t, uniform, y, first_cell, on in zip(
            *inputs, rows[:, :, None] * x.shape[1], active, strict=True
        ):
            given = {**self.parameters, **state, "step": t, "uniform": uniform}
            member = "choose"
            try:
                chosen = recipe.choose(given)
                columns = chosen.long().clamp(0, last_column)  # any other is refused later
                values = x.take(first_cell + columns).double()
                if some_rest:
                    values, y = values.where(on[:, None], 0), y.where(on, 0)
                member = "update"
                new = state | recipe.update(given | {"columns": columns, "values": values, "y": y})
            except Exception:
                with own.blamed(recipe.cls, member):
                    raise
            state = _merged(on, new, state) if some_pause else new
            all_chosen.append(chosen)
            all_values.append(values)
        return state, torch.stack(all_chosen), torch.stack(all_values)

    def _check_columns(self, chosen: Tensor) -> None:
        n_features = self.block.x.shape[1]
        if (strange := chosen != chosen.long().clamp(0, n_features - 1)).any():
            cause = f"returned column {chosen[strange][0].item():.10g}, out of range"
            cause += f": columns are whole numbers from 0 to {n_features - 1}."
            raise own.LearnerError(self.recipe.cls, "choose", cause)

    def _is_finite(self, state: dict[str, Tensor]) -> Tensor:
        finite = torch.ones_like(self.diverged)
        for key, values in state.items():
            if values.is_floating_point() and values.numel():
                peak = values.reshape(len(finite), -1).abs().amax(1)
                finite &= ~peak.isnan() if key in self.may_be_infinite else peak.isfinite()
        return finite


def _merged(chosen: Tensor, new: dict[str, Tensor], old: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        key: value
        if value is old[key]
        else value.where(chosen.view(-1, *[1] * (value.dim() - 1)), old[key])
        for key, value in new.items()
    }


def _uniforms(seed: Tensor, step: Tensor, k: int) -> Tensor:
    """Return [steps, runs, k] from each run's own stream."""
    if not seed.is_cpu:
        return philox.uniform(philox.words(seed, step, k))
    from torchbudget.engines.own.cpu import fill_uniforms

    out = step.new_empty(*step.shape, k, dtype=torch.float64)
    fill_uniforms(seed.contiguous().numpy(), step.contiguous().numpy(), out.numpy())
    return out
