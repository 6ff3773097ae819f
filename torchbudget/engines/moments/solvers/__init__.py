"""Turn summed moments into weights, behind one ``torch.library`` operator.

A solver takes a learner's buffers and returns [runs, features + 1]: the weights, then the
intercept. It leaves NaN in a run that it cannot solve.
"""

from importlib import import_module

import torch
from torch import Tensor

_CARD_BYTES_A_CELL = 2048  # an estimate holds some thirty temporaries, in an eighth of the card
_NAME = "torchbudget::solve_moments"
_SCHEMA = (
    "(str solver, Tensor[] moments, int[] options, Tensor examples_seen, "
    "Tensor(a!) solution, Tensor(b!) solved_at) -> ()"
)


def cells_a_batch(device: torch.device) -> int:
    """Return the size for a batch's temporaries: a CPU's cache, or enough to keep a card busy.

    The order of sums follows it, so it never depends on how much memory happens to be free.
    """
    if device.type != "cuda":
        return 2**17
    return min(2**23, torch.cuda.get_device_properties(device).total_memory // _CARD_BYTES_A_CELL)


def _solve_if_stale(
    solver: str,
    moments: list[Tensor],
    options: list[int],
    examples_seen: Tensor,
    solution: Tensor,
    solved_at: Tensor,
) -> None:
    """Renew ``solution`` with the solver "module:function", unless no example came since."""
    if not torch.equal(solved_at, examples_seen):
        module, function = solver.split(":")
        solve = getattr(import_module(f"{__name__}.{module}"), function)
        solution.copy_(solve(examples_seen, *moments, *options))
        solved_at.copy_(examples_seen)


# Not custom_op, whose first call spends seconds importing the compiler.
torch.library.define(_NAME, _SCHEMA)
torch.library.impl(_NAME, "default", _solve_if_stale)
torch.library.register_fake(_NAME, lambda *_: None)
solve_if_stale = torch.ops.torchbudget.solve_moments.default
