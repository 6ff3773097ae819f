"""Count the float64 operations that kernels make in Triton's interpreter, masked lanes included."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps

# Each takes the interpreter's result and operands. A multiply-add is two operations.
_COSTS: dict[tuple[type, str], Callable[..., int]] = {
    (InterpreterBuilder, "binary_op"): lambda result, *_: _reals(result),
    (InterpreterBuilder, "unary_op"): lambda result, *_: _reals(result),
    (InterpreterBuilder, "create_fma"): lambda result, *_: 2 * _reals(result),
    (InterpreterBuilder, "create_dot"): lambda result, a, *_: 2 * _reals(result) * a.data.shape[-1],
    (ReduceOps, "sum"): lambda _, terms: _reals(terms.handle),
}


def _reals(handle: Any) -> int:
    return handle.data.size if handle.data.dtype == np.float64 else 0


@contextmanager
def interpreted_operations() -> Iterator[Counter[str]]:
    operations: Counter[str] = Counter()

    def counted(method: Callable[..., Any], cost: Callable[..., int]) -> Callable[..., Any]:
        def call(owner: Any, *operands: Any) -> Any:
            result = method(owner, *operands)
            operations[method.__name__] += cost(result, *operands)
            return result

        return call

    with ExitStack() as stack:
        for (owner, name), cost in _COSTS.items():
            stack.enter_context(mock.patch.object(owner, name, counted(getattr(owner, name), cost)))
        yield operations
