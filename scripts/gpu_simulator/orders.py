"""The orders that CUDA leaves open: of the terms in an atomic sum, and of ties."""

from typing import Any

import torch
from torch import Tensor

_EXACT_BELOW = {torch.float32: 2**12, torch.float64: 2**32}  # small whole numbers add exactly


def sum_depends_on_order(name: str, args: Any) -> bool:
    """Return whether some cell of an atomic sum has three terms that could round.

    Copies of one term are added alike in any order.
    """
    name = name.removesuffix("_")
    if name == "bincount" and len(args) > 1 and args[1] is not None:
        name, args = "index_add", (args[1].new_zeros(int(args[0].max()) + 1), 0, *args[:2])
    adds = name == "scatter_reduce" and args[4] in ("sum", "mean")
    if not adds and name not in ("scatter_add", "index_add"):
        return False
    target, dim, index, terms = args[:4]
    if type(target) is not Tensor or not terms.is_floating_point() or not terms.numel():
        return False
    every = torch.cat([target.flatten(), terms.flatten()]).nan_to_num(0, 0, 0)
    if every.frac().eq(0).all() and every.abs().max() < _EXACT_BELOW.get(terms.dtype, 0):
        return False
    if name == "index_add":
        shape = [-1 if axis == dim % terms.dim() else 1 for axis in range(terms.dim())]
        index = index.long().view(shape).expand_as(terms)
    n_terms = target.ne(0).long().scatter_add(dim, index, terms.ne(0).long())
    least, most = (
        target.scatter_reduce(dim, index, terms, end, include_self=False)
        for end in ("amin", "amax")
    )
    return bool(((n_terms > 2) & (least != most)).any())


def leaves_ties_open(op: Any, args: Any, kwargs: Any) -> bool:
    is_open = op in (torch.ops.aten.topk.default, torch.ops.aten.sort.default) or (
        op is torch.ops.aten.sort.stable and not kwargs.get("stable")
    )
    return is_open and type(args[0]) is Tensor and args[0].dim() > 0


def with_ties_reversed(op: Any, args: Any, kwargs: Any) -> tuple[Tensor, Tensor]:
    """Run ``topk`` or ``sort`` from the other end, which is as valid an order as the CPU's."""
    place = 2 if op is torch.ops.aten.topk.default else 1
    dim = args[place] if len(args) > place else kwargs.get("dim", -1)
    values, indices = op(args[0].flip(dim), *args[1:], **kwargs)
    return values, args[0].shape[dim] - 1 - indices
