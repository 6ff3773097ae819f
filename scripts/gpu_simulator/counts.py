"""What a card would be asked to do, and how often the host would stand waiting for it."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import torchbudget
from scripts.gpu_simulator import orders

_PACKAGE = f"{Path(torchbudget.__file__).parent}/"
# These return a Python value, have a shape that follows the values, or check a status.
_WAITS = {
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive", "_to_sparse", "_to_sparse_csr"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_lstsq"),
}
_NO_LAUNCH = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "promote_types"}
_PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv"}
_WIDEST_BATCHED_EIGH = 32  # CUDA takes wider matrices one at a time


class Counts:
    operations: Counter[str]  # torch's, by name; views are free
    kernels: Counter[str]  # Triton launches, or calls of an engine where numba stands in
    waits: Counter[str]  # by the line of torchbudget that waited
    unordered: Counter[str]  # sums whose rounding a card would leave to chance, by line
    product_flops: int  # in dense matrix products
    bytes_to_card: int
    bytes_to_host: int
    peak_bytes: int  # on the fullest card

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.operations, self.kernels, self.waits = Counter(), Counter(), Counter()
        self.unordered = Counter()
        self.product_flops = self.bytes_to_card = self.bytes_to_host = self.peak_bytes = 0

    def wait(self) -> None:
        self.waits[_line()] += 1

    def __str__(self) -> str:
        lines = []
        for name in ("operations", "kernels", "waits", "unordered"):
            counter = getattr(self, name)
            most = ", ".join(f"{key} {number:,}" for key, number in counter.most_common(6))
            lines.append(f"{counter.total():,} {name}: {most}")
        moved = f"{self.bytes_to_card:,} bytes to the card and {self.bytes_to_host:,} back"
        return "\n".join([*lines, f"{moved}; at most {self.peak_bytes:,} held"])


def _line() -> str:
    """Return the innermost line of torchbudget that is running."""
    frame = sys._getframe()
    while frame.f_back and not frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    path = frame.f_code.co_filename
    ours = path.startswith(_PACKAGE)
    return f"{path.removeprefix(_PACKAGE)}:{frame.f_lineno}" if ours else "caller"


class Counting(TorchDispatchMode):
    """Counts the operators that one call on a card comes down to."""

    def __init__(self, counts: Counts, reverses_ties: bool) -> None:
        super().__init__()
        self._counts, self._reverses_ties = counts, reverses_ties

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares the seconds that importing it takes

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, counts = op.overloadpacket.__name__, self._counts
        with _disable_current_modes():  # a trace must not take in this look at the values
            if orders.sum_depends_on_order(name, args):
                counts.unordered[_line()] += 1
        result: Any
        if self._reverses_ties and orders.leaves_ties_open(op, args, kwargs or {}):
            result = orders.with_ties_reversed(op, args, kwargs or {})
        else:
            result = op(*args, **kwargs or {})
        if name in _WAITS or (name == "repeat_interleave" and "output_size" not in (kwargs or {})):
            counts.wait()
        if name == "_linalg_eigh" and args[0].shape[-1] > _WIDEST_BATCHED_EIGH:
            counts.operations[name] += args[0].shape[:-2].numel()
        elif not (op.is_view or name in _NO_LAUNCH):
            counts.operations[name] += 1
        if name.removesuffix("_") in _PRODUCTS:
            left = args[-2]
            if not left.is_floating_point():
                raise NotImplementedError(f"{name} is not implemented on CUDA for {left.dtype}")
            if left.layout == args[-1].layout == torch.strided:
                counts.product_flops += 2 * result.numel() * left.shape[-1]
        return result
