"""Three ways to call a function of one run for many: a loop, vmap, and vmap traced once."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

OneRun: TypeAlias = Callable[..., tuple[Tensor, ...]]  # takes one tensor or more

_FACTORIES = {torch.zeros, torch.ones, torch.empty, torch.full, torch.eye, torch.arange}
_FACTORIES |= {torch.linspace, torch.logspace, torch.tensor, torch.as_tensor, torch.where}
_RESHAPES = {torch.ops.aten.view.default, torch.ops.aten.expand.default}
_RESHAPES |= {torch.ops.aten._unsafe_view.default}


class UserCode(TorchFunctionMode):
    """Makes a user's new reals float64, on the learner's device, like those that it is given.

    It also swaps two operations that vmap batches badly.
    """

    def __init__(self, device: torch.device, columns: Tensor | None = None) -> None:
        super().__init__()
        self._device, self._columns = device, columns

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        name, named = getattr(function, "__name__", ""), named or {}
        if name in ("index_add", "index_add_") and len(given) == 4:
            scatter = getattr(given[0], name.replace("index", "scatter"))
            return scatter(*_as_scatter(*given[1:], **named))
        if name == "__getitem__" and given[0].dim() == 1 and given[1] is self._columns is not None:
            return given[0].gather(0, given[1])  # batched, indexing takes three times as long
        if name == "float":
            return given[0].double()
        result = function(*given, **named)
        if function not in _FACTORIES or not isinstance(result, Tensor):
            return result
        if result.dtype != torch.float32:
            return result.to(self._device)
        if function is torch.where:  # of two Python numbers
            return function(given[0], *(self._real(value) for value in given[1:]), **named)
        return function(*given, **named | {"dtype": torch.float64}).to(self._device)

    def _real(self, value: Any) -> Tensor:
        return torch.as_tensor(value, dtype=torch.float64, device=self._device)


def _as_scatter(dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> tuple[Any, ...]:
    """vmap's own rule for ``index_add`` loops over the runs."""
    shape = [-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())]
    return dim, index.long().view(shape).expand_as(source), alpha * source


def looped(function: OneRun) -> OneRun:
    """This takes anything, such as a Python branch on a value."""

    def each(*batches: Tensor) -> tuple[Tensor, ...]:
        runs = zip(*(batch.clone() for batch in batches), strict=True)
        return tuple(map(torch.stack, zip(*(function(*run) for run in runs), strict=True)))

    return each


def vectorised(function: OneRun, mutated: list[bool]) -> OneRun:
    """``mutated`` says which arguments the function changes in place."""

    def on_copies(*values: Tensor) -> tuple[Tensor, ...]:
        pairs = zip(values, mutated, strict=True)
        return function(*(value.clone() if changes else value for value, changes in pairs))

    return torch.vmap(torch.func.functionalize(on_copies), randomness="different")


def traced(batched: OneRun, examples: list[Tensor]) -> OneRun:
    """Return the same operations for tensors like these, without vmap's cost at each call."""
    from torch.fx.experimental.proxy_tensor import make_fx

    # make_fx counts a function's named arguments, and takes one tensor given twice for one input.
    graph = make_fx(lambda given: batched(*given))([example.clone() for example in examples])
    for node in graph.graph.nodes:  # vmap leaves many that change nothing, and each costs a call
        if node.target in _RESHAPES and node.meta["val"].shape == node.args[0].meta["val"].shape:
            node.replace_all_uses_with(node.args[0])
    graph.graph.eliminate_dead_code()
    graph.graph.set_codegen(torch.fx.CodeGen())  # flat arguments, with no pytree to walk
    graph.recompile()
    return graph.forward
