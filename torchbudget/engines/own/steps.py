"""Advance the runs of one k: draw, choose, read, update. Only chosen cells leave the block.

Checks would cost more than a step, so a stretch of steps is taken unchecked and checked at its end.
The user's update is out of place, so a stretch that fails is simply taken again, a step at a time.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchbudget.core import philox
from torchbudget.engines.block import Block
from torchbudget.engines.own.recipe import Recipe
from torchbudget.user_code import own

_DRAWS_IN_CACHE, _LONGEST_STRETCH = 2**17, 256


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
        length = max(min(length, _LONGEST_STRETCH, self.block.n_steps), 1)
        # Used again for each stretch, since fresh memory costs more than the steps do.
        shape = length, len(self.seed), self.recipe.k
        self._uniforms, self._values = self.block.y.new_empty(shape), self.block.x.new_empty(shape)
        self._chosen = self.seed.new_empty(shape, dtype=self.recipe.column_type)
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
        uniform = _fill_uniforms(self.block.y.new_empty(1, 1, self.recipe.k), self.seed, step)
        given = {"step": step[0].double(), "uniform": uniform[0]}
        with own.blamed(self.recipe.cls, "choose"):
            chosen = self.recipe.choose(self.parameters | self.state | given)
        self._check_columns(chosen)
        return chosen[0].long().tolist()

    def _take(self, steps: range) -> bool:
        """Take these steps and return True, unless there are several and something went wrong."""
        rows = self.block.order[:, steps.start : steps.stop].T.index_select(1, self.block.stream)
        offered = (rows >= 0).logical_and_(~self.diverged & (self.fault[:, 0] < 0))
        count = offered.cumsum(0)
        n_paid = torch.minimum(count[-1], self.affordable)
        if not n_paid.any():
            return True
        active = None if n_paid.min() == len(steps) else offered & (count <= self.affordable)
        chosen, values = self._chosen[: len(steps)], self._values[: len(steps)]
        state = self._unchecked(rows.clamp_min_(0), count.add_(self.examples_seen), active)
        self._check_columns(chosen)

        moves, faulty = n_paid > 0, torch.zeros_like(self.diverged)
        if not sum(part.sum() for part in (values, *state.values())).isfinite():  # type: ignore[union-attr]
            broken = ~values.isfinite()
            faulty = broken.any(2).any(0)
            overflowed = moves & ~faulty & ~self._is_finite(state)
            if len(steps) > 1 and (faulty | overflowed).any():
                return False
            column = chosen[0].gather(1, broken[0].byte().argmax(1, keepdim=True)).long()
            self.fault = torch.cat([rows[:1].T, column], 1).where(faulty[:, None], self.fault)
            self.diverged = self.diverged | overflowed
            n_paid, moves = n_paid * ~faulty, moves & ~faulty & ~overflowed
        self.examples_seen = self.examples_seen + n_paid * moves
        self.affordable = self.affordable - n_paid
        self.state = state if moves.all() else _merged(moves, state, self.state)
        if self.traced.shape[1]:
            was_read = ~faulty if active is None else active & ~faulty
            read = chosen.where(was_read[..., None], -1)
            self.traced[:, steps.start : steps.stop] = read.transpose(0, 1)
        return True

    def _unchecked(self, rows: Tensor, step: Tensor, active: Tensor | None) -> dict[str, Tensor]:
        """Return the new state. ``active`` is None if every run takes every step."""
        recipe, block, state = self.recipe, self.block, self.state
        some_pause = active is not None and bool((active.any(0) & ~active.all(0)).any())
        uniforms = _fill_uniforms(self._uniforms[: len(rows)], self.seed, step)
        targets = block.y.take(rows + block.target * block.y.shape[1])
        n_features = block.x.shape[1]
        shared_rows = rows[:, 0].tolist() if len(block.order) == 1 else None
        for at, (t, uniform, y) in enumerate(zip(step.double(), uniforms, targets, strict=True)):
            given, member = {**self.parameters, **state, "step": t, "uniform": uniform}, "choose"
            try:
                chosen = self._chosen[at].copy_(recipe.choose(given))
                columns = chosen.long().clamp(0, n_features - 1)  # any other is refused later
                if shared_rows:
                    cells, places = block.x[shared_rows[at]], columns
                else:
                    cells, places = (
                        block.x.view(-1),
                        columns.add(rows[at, :, None], alpha=n_features),
                    )
                values = self._values[at]
                torch.index_select(cells, 0, places.view(-1), out=values.view(-1))
                if active is not None:
                    resting = ~active[at]
                    for unpaid in (chosen, values, y[:, None]):
                        unpaid.masked_fill_(resting[:, None], 0)
                member = "update"
                given |= {"columns": columns, "values": values.double(), "y": y}
                new = state | recipe.update(given)
            except Exception:
                with own.blamed(recipe.cls, member):
                    raise
            state = _merged(active[at], new, state) if some_pause and active is not None else new
        # The next stretch writes over these, and the state may keep one.
        scratch = [part.untyped_storage().data_ptr() for part in (self._values, self._uniforms)]
        return {
            key: value.clone() if value.untyped_storage().data_ptr() in scratch else value
            for key, value in state.items()
        }

    def _check_columns(self, chosen: Tensor) -> None:
        last, (low, high) = self.block.x.shape[1] - 1, chosen.aminmax()
        if not ((low >= 0) & (high <= last)) or (
            chosen.is_floating_point() and chosen.frac().any()
        ):
            stray = chosen[chosen != chosen.long().clamp(0, last)][0].item()
            cause = f"returned column {stray:.10g}, out of range: columns are whole numbers"
            raise own.LearnerError(self.recipe.cls, "choose", f"{cause} from 0 to {last}.")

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


def _fill_uniforms(out: Tensor, seed: Tensor, step: Tensor) -> Tensor:
    """Fill [steps, runs, k] from each run's own stream."""
    if not seed.is_cpu:
        return out.copy_(philox.uniform(philox.words(seed, step, out.shape[2])))
    from torchbudget.engines.own.cpu import fill_uniforms

    fill_uniforms(seed.contiguous().numpy(), step.contiguous().numpy(), out.numpy())
    return out
