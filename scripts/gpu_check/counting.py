"""Count what a piece of work would launch on a GPU, and how often the host would wait for it."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from scripts.gpu_check.compiling import pretend_card
from torchbudget.engines import gpu
from torchbudget.engines.engine import Engine

_READS = {"tolist", "item", "nonzero", "unique", "__bool__", "__int__", "__float__", "__index__"}


class Counts(NamedTuple):
    kernels: int  # these two are within the engines
    operations: int
    waits: int  # all of them around the engines


def count(work: Callable[[], object]) -> Counts:
    """Run ``work``. Its engines get tensors with no values, so that a wait in one raises."""
    tally: Counter[str] = Counter()

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            tally["operations"] += not (op.is_view or "empty" in op.__name__ or "view" in str(op))
            return op(*args, **kwargs or {})

    class Waits(TorchFunctionMode):
        def __torch_function__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            tally["waits"] += op.__name__ in _READS
            return op(*args, **kwargs or {})

    def without_values(engine: Engine, backend: str, *parts: Any) -> None:
        parts = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), parts)
        with Operations():
            engine._function("triton")(*parts)

    with (
        mock.patch.object(gpu, "launch") as launch,
        mock.patch.object(Engine, "__call__", without_values),
        mock.patch.object(Engine, "choose", return_value="triton"),
        pretend_card(90),
        Waits(),
    ):
        work()
    return Counts(launch.call_count, tally["operations"], tally["waits"])
